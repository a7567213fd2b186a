"""Scores clean and saved images with MMRotate's own dataset, pipeline and metric.

python benchmarks/mmrotate_predictor.py CONFIG CHECKPOINT DATA [DIRECTORY_OF_SAVED_IMAGES ...]

DATA is RBox-SSDD. The clean images are its ``test_quarter``. Corners come from the XML files.
"""

import argparse
import tempfile
from pathlib import Path

from lxml import etree
from mmengine.config import Config
from mmengine.runner import Runner

import mmdet_sar_adv  # noqa: F401  (the operators, if mmcv has none)


def write_dota_labels(data: Path, names: list[str], directory: Path) -> None:
    for name in names:
        shapes = etree.parse(data / f'Annotations/{name}.xml').iter('rotated_bndbox')
        rows = ([shape.findtext(axis + n) for n in '1234' for axis in 'xy'] for shape in shapes)
        (directory / f'{name}.txt').write_text(''.join(' '.join(r) + ' ship 0\n' for r in rows))


def evaluate_images(cfg: Config, checkpoint: str, labels: Path, images: Path, suffix: str) -> dict:
    meta_keys = 'img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'instances'
    pipeline = [
        dict(type='mmdet.LoadImageFromFile'),
        dict(cfg.test_dataloader.dataset.pipeline[1], type='mmdet.Resize'),
        dict(type='mmdet.LoadAnnotations', box_type='qbox'),
        dict(type='ConvertBoxType', box_type_mapping=dict(gt_bboxes='rbox')),
        dict(type='mmdet.PackDetInputs', meta_keys=meta_keys),
    ]
    dataset = dict(type='DOTADataset', ann_file=str(labels), metainfo=dict(classes=('ship',)))
    dataset |= dict(data_prefix=dict(img_path=str(images)), img_suffix=suffix, pipeline=pipeline)
    dataset['serialize_data'] = False
    settings = Config(
        dict(
            default_scope='mmrotate',
            model=cfg.model,
            load_from=checkpoint,
            test_dataloader=dict(sampler=dict(type='DefaultSampler'), dataset=dataset),
            test_evaluator=dict(type='RotatedCocoMetric'),
            test_cfg={},
            work_dir=str(labels / 'run'),
            log_level='ERROR',
        )
    )
    runner = Runner.from_cfg(settings)
    for info in runner.test_dataloader.dataset.data_list:
        info['img_id'] = int(info['img_id'])  # RotatedCocoMetric needs numeric ids
    return runner.test()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('data', type=Path)
    parser.add_argument('directories', nargs='*', type=Path)
    args = parser.parse_args()
    test_names = sorted((args.data / 'ImageSets/Main/test.txt').read_text().split())[::4]
    sources = [(args.data / 'JPEGImages', 'jpg', test_names)]
    sources += [(d, 'png', [path.stem for path in d.glob('*.png')]) for d in args.directories]
    for images, suffix, names in sources:
        with tempfile.TemporaryDirectory() as labels:
            write_dota_labels(args.data, names, Path(labels))
            cfg = Config.fromfile(args.config)
            metrics = evaluate_images(cfg, args.checkpoint, Path(labels), images, suffix)
            print(images, {k: round(v, 4) for k, v in metrics.items() if k.endswith(('AP', '50'))})


if __name__ == '__main__':
    main()
