"""Trains a small torchvision FCOS on SSDD, and scores it with pycocotools and with ``benchmark``.

python benchmarks/torchvision_predictor.py DATA TRAIN_JSON TEST_JSON OUTPUT_DIRECTORY

DATA is SSDD. The JSON files have its training images and its ``test_quarter`` in COCO's format.
"""

import argparse
from itertools import chain, islice, repeat
from pathlib import Path

import timm
import torch
from pycocotools.cocoeval import COCOeval
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import box_convert
from torchvision.transforms.functional import to_tensor

from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.victims import Victim


def build_model() -> FCOS:
    resnet = timm.create_model('resnet18.a1_in1k', pretrained=True, num_classes=0)
    layers = {'layer2': '0', 'layer3': '1', 'layer4': '2'}
    backbone = BackboneWithFPN(resnet, layers, [128, 256, 512], 64)
    anchors = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
    return FCOS(backbone, 2, min_size=256, max_size=352, anchor_generator=anchors)


def train_model(model: FCOS, dataset: CocoDetection, iteration_count: int) -> None:
    loader = torch.utils.data.DataLoader(
        wrap_dataset_for_transforms_v2(dataset, ('boxes',)), 4, shuffle=True, collate_fn=list
    )
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, iteration_count)
    for batch in islice(chain.from_iterable(repeat(loader)), iteration_count):
        targets = [dict(t, labels=torch.ones(len(t['boxes']), dtype=torch.long)) for _, t in batch]
        optimizer.zero_grad()
        sum(model([to_tensor(image) for image, _ in batch], targets).values()).backward()
        optimizer.step()
        scheduler.step()


@torch.no_grad()
def evaluate_model(model: FCOS, dataset: CocoDetection) -> tuple[float, float]:
    """Return AP50 and AP as torchvision's reference scripts compute them."""
    (category_id,), rows = dataset.coco.getCatIds(), []
    for image_id, (image, _) in zip(dataset.ids, dataset, strict=True):
        (output,) = model([to_tensor(image)])
        is_ship = output['labels'] == 1
        boxes = box_convert(output['boxes'][is_ship], 'xyxy', 'xywh').tolist()
        for box, score in zip(boxes, output['scores'][is_ship].tolist(), strict=True):
            rows.append(dict(image_id=image_id, category_id=category_id, bbox=box, score=score))
    evaluator = COCOeval(dataset.coco, dataset.coco.loadRes(rows), 'bbox')
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[1], evaluator.stats[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ('data', 'train_json', 'test_json', 'output_directory'):
        parser.add_argument(name, type=Path)
    parser.add_argument('--iterations', type=int, default=400)
    args = parser.parse_args()
    torch.manual_seed(0)
    model, images = build_model(), args.data / 'JPEGImages'
    train_model(model, CocoDetection(images, args.train_json), args.iterations)
    ap50, ap = evaluate_model(model.eval(), CocoDetection(images, args.test_json))
    print(f'pycocotools: AP50 {ap50:.4f}, AP {ap:.4f}')
    results = benchmark(
        Victim(model, classes=['ship']),
        out=args.output_directory,
        data=args.data,
        split='test_quarter',
        attacks=[dict(type=name, eps=4) for name in ('pgd', 'rank')],
        checks=False,
    )
    for row in results['rows']:
        print(f'{row["attack"]}: AP50 {row["ap50"]:.4f}, AP {row["ap"]:.4f}')


if __name__ == '__main__':
    main()
