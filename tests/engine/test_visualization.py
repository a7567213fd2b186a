"""``--show-dir``, ``--tta``, and the images that the hooks send to the visualizer."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import build_train_config
from raster_helpers import write_with_gdal

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.errors import InputError

EVAL = dict(type='AdversarialEvalHook', attack=dict(type='FGSM', eps=8))


def build_test_config(model_files, directory, *hooks, image_count=2, **options):
    cfg = build_train_config(model_files, directory, *hooks, **options)
    cfg.test_dataloader.dataset.indices = image_count
    return cfg


def list_images(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob('*.png'))


def test_show_dir_draws_clean_and_attacked_rasters_under_tta(tiny_detector, tmp_path):
    content = json.loads(Path(tiny_detector.data, 'annotations/test.json').read_text())
    content['images'] = [dict(content['images'][0], file_name='scene0.tif')]
    content['annotations'] = [a for a in content['annotations'] if a['image_id'] == 1]
    (data := tmp_path / 'data').mkdir()
    (data / 'test.json').write_text(json.dumps(content))
    pixels = cv2.imread(f'{tiny_detector.data}/images/scene0.png', 0)
    write_with_gdal(data / 'scene0.tif', pixels.astype(np.float32))
    build_train_config(tiny_detector, tmp_path / 'run', EVAL).dump(tmp_path / 'config.py')
    files = [str(tmp_path / 'config.py'), tiny_detector.checkpoint, '--data', str(data)]
    assert main(['test', *files, '--show-dir', 'drawn', '--tta']) == 0
    (directory,) = tmp_path.glob('run/*/drawn')
    assert list_images(directory) == ['adv/scene0.png', 'scene0.png']
    attacked, clean = (cv2.imread(str(directory / name)) for name in list_images(directory))
    assert clean.shape == attacked.shape == (96, 192, 3)
    assert np.median(np.abs(attacked.astype(int) - clean)) == 8
    assert main(['test', *files, '--show-dir', str(data)]) == 2


def test_show_dir_draws_chips_by_class(classifier, tmp_path):
    cfg = build_test_config(classifier, tmp_path / 'run', EVAL, image_count=1)
    runs.test(cfg, classifier.checkpoint, show_dir=str(tmp_path / 'drawn'))
    names = list_images(tmp_path / 'drawn')
    assert len(names) == 2 and f'adv/{min(names, key=len)}' in names
    with pytest.raises(InputError, match='--tta needs a detector'):
        runs.test(cfg, classifier.checkpoint, tta=True)


@pytest.mark.parametrize('has_pipeline', [False, True])
def test_attacked_images_are_scored_under_tta(tiny_detector, tmp_path, has_pipeline):
    unchanged = dict(EVAL, attack=dict(type='Noise', eps=0), prefix='unchanged')
    cfg = build_test_config(tiny_detector, tmp_path, EVAL, unchanged, image_count=4)
    if has_pipeline:  # the layout of MMDetection's retinanet_tta.py
        loader, resize, annotations, packing = cfg.test_dataloader.dataset.pipeline
        packing = dict(packing, meta_keys=(*packing['meta_keys'], 'flip', 'flip_direction'))
        flips = [dict(type='RandomFlip', prob=prob) for prob in (1.0, 0.0)]
        views = [[resize, dict(resize, scale=(128, 128))], flips, [annotations], [packing]]
        cfg.tta_pipeline = [loader, dict(type='TestTimeAug', transforms=views)]
    metrics = runs.test(cfg, tiny_detector.checkpoint, tta=True)
    assert cfg.model.type == 'DetTTAModel' and metrics['coco/bbox_mAP_50'] > 0.8
    assert metrics['unchanged/coco/bbox_mAP'] == metrics['coco/bbox_mAP']
    assert metrics['adv/coco/bbox_mAP'] < metrics['coco/bbox_mAP'] - 0.1


def test_hooks_send_attacked_images_to_the_back_ends(tiny_detector, tmp_path):
    hook = dict(type='AdversarialTrainingHook', attack=EVAL['attack'], replays=2)
    cfg = build_train_config(tiny_detector, tmp_path, hook, EVAL, iterations=3, validate=True)
    cfg.train_dataloader.batch_size, cfg.val_dataloader.dataset.indices = 2, 3
    cfg.default_hooks.visualization.update(draw=True, interval=2)
    cfg.visualizer.name = tmp_path.name  # a visualizer is a global instance
    runs.train(cfg)
    names = sorted(path.stem for path in tmp_path.glob('*/vis_data/vis_image/adv_*'))
    assert names == ['adv_train_img_0', 'adv_train_img_2', 'adv_val_img_3', 'adv_val_img_5']
