"""Small Ultralytics and torchvision detectors with seeded random weights."""

import copy
import functools
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.ssd import SSD
from torchvision.ops import MultiScaleRoIAlign

from mmdet_sar_adv.compat.ultralytics import import_ultralytics
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.victims import Victim

YOLO_DETECTORS = {'yolov8': {}, 'yolo26': dict(nms=False), 'yolov8-obb': {}}
TORCHVISION_DETECTORS = [f'torchvision-{name}' for name in ('faster', 'retinanet', 'fcos', 'ssd')]
FRAMEWORK_DETECTORS = [*YOLO_DETECTORS, *TORCHVISION_DETECTORS]
CLASSES = ('ship', 'buoy')


def _calibrate_batch_norm(model, channel_count=3):
    """With the initial statistics, the output hardly depends on the image."""
    scenes = [generate_synthetic_scene(seed) for seed in range(50, 56)]
    images = torch.stack([torch.from_numpy(scene.to_chw()[:1]) for scene in scenes])
    images = images * (0.4 + 0.6 * torch.rand(len(images), channel_count, 1, 1))
    images[:2, :, :20] = images[2:4, :, :, -20:] = 114  # the padding of the letterbox
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            # With a weight of 1, a deep random network is chaotic.
            nn.init.constant_(module.weight, 0.3)
    with torch.no_grad():
        model.train()(images / 255)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_var *= 1.2  # or attention layers diverge on an image of another size


@functools.cache
def _build_yolo(name, channel_count):
    pytest.importorskip('ultralytics')
    import_ultralytics()
    from ultralytics.nn.tasks import DetectionModel, OBBModel, yaml_model_load

    torch.manual_seed(0)
    generation, *task = name.partition('-')
    cfg, model_class = yaml_model_load(f'{generation}n{"".join(task)}.yaml'), DetectionModel
    if name.endswith('obb'):  # half the width
        cfg['scales']['n'][1], model_class = 0.125, OBBModel
    model = model_class(cfg, ch=channel_count, nc=len(CLASSES), verbose=False)
    model.names, model.args = dict(enumerate(CLASSES)), dict(imgsz=96)
    _calibrate_batch_norm(model, channel_count)
    for key, parameter in model.model[-1].named_parameters():
        if 'cv3' in key and key.endswith('.2.bias'):
            nn.init.constant_(parameter, -2)
    return model.eval()


def build_yolo(name, channel_count=3):
    return copy.deepcopy(_build_yolo(name, channel_count))


def save_yolo(path, model):
    """Write a checkpoint as the trainer does at its end."""
    settings = dict(imgsz=96, task='obb' if type(model).__name__ == 'OBBModel' else 'detect')
    torch.save(dict(model=copy.deepcopy(model).half(), ema=None, train_args=settings), path)
    return str(path)


class TwoLevelBackbone(nn.Module):
    out_channels = 32

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, 32, size, size), nn.BatchNorm2d(32), nn.SiLU())
            for width, size in ((3, 8), (32, 2))
        )

    def forward(self, inputs):
        first = self.stages[0](inputs)
        return OrderedDict([('0', first), ('1', self.stages[1](first))])


def build_torchvision_detector(name, label_count=3):
    torch.manual_seed(0)
    backbone, name = TwoLevelBackbone(), name.removeprefix('torchvision-')
    anchors = AnchorGenerator(((16,), (32,)), ((1.0,),) * 2)
    sizes = dict(min_size=100, max_size=120)
    if name == 'faster':
        model = detection.FasterRCNN(
            backbone,
            rpn_anchor_generator=anchors,
            box_roi_pool=MultiScaleRoIAlign(['0', '1'], 3, 2, canonical_scale=24),
            box_head=TwoMLPHead(32 * 9, 32),
            box_predictor=FastRCNNPredictor(32, label_count),
            **sizes,
        )
    elif name == 'ssd':
        backbone.out_channels = [32, 32]
        model = SSD(backbone, DefaultBoxGenerator([[2], [2]]), (96, 96), label_count)
    else:
        model_class = dict(retinanet=detection.RetinaNet, fcos=detection.FCOS)[name]
        model = model_class(backbone, label_count, anchor_generator=anchors, **sizes)
        model.score_thresh = 0.001
        for module in model.head.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.06)
        if name == 'fcos':  # its distances pass a ReLU
            nn.init.constant_(model.head.regression_head.bbox_reg.bias, 2)
    return model.eval()


def build_framework_victim(name, precision='auto', device='cpu'):
    model = build_yolo(name) if name in YOLO_DETECTORS else build_torchvision_detector(name)
    return Victim(model.to(device), precision=precision, **YOLO_DETECTORS.get(name, {}))
