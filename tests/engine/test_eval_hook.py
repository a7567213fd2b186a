import json
import math

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    FAST,
    build_train_config,
    compute_metrics,
    get_attacked_scenes,
)
from mmdet.models import ResNet
from mmdet.registry import MODELS

from mmdet_sar_adv.attacks import Attack, AttackExecutor, build_attack
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.corruptions import Corruption, corrupt_scenes
from mmdet_sar_adv.engine import AdversarialEvalHook, runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.registry import ATTACKS
from mmdet_sar_adv.victims import Victim, load_victim

PGD = dict(type='PGD', eps=8, steps=3)
EVAL = dict(type='AdversarialEvalHook', attack=PGD)


class Blackout(Attack):
    def search(self, search):
        budget = search.budget
        return budget.step(budget.clean, -torch.ones_like(budget.clean), 1)


@MODELS.register_module(force=True)
class ZeroGradientResNet(ResNet):
    def forward(self, x):
        return super().forward(x.detach() + 0 * x)


@pytest.mark.parametrize('order', ['boxes last', 'boxes first', 'no boxes'])
def test_metrics_equal_those_of_attacked_stored_images(tiny_detector, scenes, tmp_path, order):
    cfg = build_train_config(tiny_detector, tmp_path, EVAL)
    pipeline = cfg.test_dataloader.dataset.pipeline
    pipeline[1].scale = (128, 128)
    annotation_loader = pipeline.pop(2)
    if order != 'no boxes':
        pipeline.insert(1 + (order == 'boxes last'), annotation_loader)
    metrics = runs.test(cfg, tiny_detector.checkpoint)
    victim = load_victim(cfg, tiny_detector.checkpoint)
    results = AttackExecutor(build_attack(dict(PGD, batch_size=1)), victim).run(scenes)
    expected = compute_metrics(victim, get_attacked_scenes(results))
    assert metrics['coco/bbox_mAP'] == pytest.approx(
        compute_metrics(victim, scenes)['ap'], abs=1e-3
    )
    assert metrics['adv/coco/bbox_mAP'] == pytest.approx(expected['ap'], abs=1e-3)
    assert metrics['adv/coco/bbox_mAP_50'] < metrics['coco/bbox_mAP_50'] - 0.1


def test_coco_metric_is_zero_without_detections(tiny_detector, tmp_path, monkeypatch):
    monkeypatch.setitem(ATTACKS.module_dict, 'Blackout', Blackout)
    cfg = build_train_config(
        tiny_detector, tmp_path, dict(EVAL, attack=dict(type='Blackout', eps=255))
    )
    cfg.test_evaluator = dict(type='CocoMetric')
    cfg.model.test_cfg.score_thr = 0.6
    metrics = runs.test(cfg, tiny_detector.checkpoint)
    assert metrics['coco/bbox_mAP_50'] > 0.8
    assert metrics['adv/coco/bbox_mAP_50'] == 0
    assert metrics['adv/coco/bbox_mAP_l'] == -1


def test_ema_weights_are_attacked_evaluated_and_saved_as_best(tiny_detector, tmp_path):
    cfg = build_train_config(
        tiny_detector,
        tmp_path,
        dict(type='EMAHook', momentum=0.2, update_buffers=True, strict_load=False),
        FAST,
        EVAL,
        iterations=6,
        validate=True,
    )
    cfg.default_hooks.checkpoint.update(save_best='adv/coco/bbox_mAP', rule='greater')
    logged = runs.train(cfg).message_hub.get_scalar('val/adv/coco/bbox_mAP').current()
    (best,) = tmp_path.glob('best_adv_coco_bbox_mAP_iter_6.pth')
    assert runs.test(build_train_config(tiny_detector, tmp_path / 'test', EVAL), str(best))[
        'adv/coco/bbox_mAP'
    ] == pytest.approx(logged)


def test_duplicate_prefixes_are_refused(tiny_detector, tmp_path):
    with pytest.raises(InputError, match='change one'):
        runs.test(build_train_config(tiny_detector, tmp_path, EVAL, EVAL), tiny_detector.checkpoint)
    assert AdversarialEvalHook(PGD, 'other').prefix == 'other'


def write_mosaic_dataset(directory, scenes, column_count):
    """Write one image that holds ``scenes`` in a row, as a COCO test split."""
    size = scenes[0].size[1]
    image = np.full((size, size * column_count, 3), 35, np.uint8)
    image[:, : size * len(scenes)] = np.hstack([scene.image for scene in scenes])
    boxes = [
        [x1 + size * index, y1, x2 - x1, y2 - y1]
        for index, scene in enumerate(scenes)
        for x1, y1, x2, y2 in scene.boxes.tolist()
    ]
    content = dict(
        images=[dict(id=1, file_name='mosaic.png', height=size, width=image.shape[1])],
        annotations=[
            dict(id=index + 1, image_id=1, category_id=1, bbox=box, area=box[2] * box[3])
            for index, box in enumerate(boxes)
        ],
        categories=[dict(id=1, name='ship')],
    )
    directory.mkdir()
    cv2.imwrite(str(directory / 'mosaic.png'), image)
    (directory / 'test.json').write_text(json.dumps(content))


@pytest.mark.parametrize(('tile', 'column_count'), [(None, 17), (96, 4)])
def test_large_scenes_are_tiled_as_in_benchmark(
    tiny_detector, scenes, tmp_path, tile, column_count
):
    write_mosaic_dataset(tmp_path / 'data', scenes[:4], column_count)
    attack = dict(type='FGSM', eps=8)
    hooks = [dict(EVAL, attack=attack, tile=tile, prefix=prefix) for prefix in ('adv', 'other')]
    cfg = build_train_config(tiny_detector, tmp_path / 'run', *hooks)
    runs.override_data_root(cfg, tmp_path / 'data')
    settings = dict(attacks=[attack], tile=tile, checks=False)
    clean, row = benchmark(cfg, tiny_detector.checkpoint, tmp_path / 'out', **settings)['rows']
    metrics = runs.test(cfg, tiny_detector.checkpoint)
    assert clean['ap50'] > 0.7
    assert metrics['coco/bbox_mAP'] == pytest.approx(clean['ap'], abs=1e-3)
    assert metrics['adv/coco/bbox_mAP'] == pytest.approx(row['ap'], abs=1e-3)
    assert metrics['other/coco/bbox_mAP'] == metrics['adv/coco/bbox_mAP'] < clean['ap'] - 0.1


def test_zero_gradient_makes_attacked_metrics_inconclusive(tiny_detector, tmp_path, capsys):
    cfg = build_train_config(tiny_detector, tmp_path, EVAL, iterations=1, validate=True)
    cfg.model.backbone.type = 'ZeroGradientResNet'
    cfg.val_dataloader.dataset.indices = cfg.test_dataloader.dataset.indices = 3
    cfg.default_hooks.checkpoint.update(save_best='adv/coco/bbox_mAP', rule='greater')
    cfg.dump(config := str(tmp_path / 'config.py'))
    assert main(['test', config, tiny_detector.checkpoint]) == 4
    assert 'inconclusive: zero or NaN gradients (adv/dead_gradients=3)' in capsys.readouterr().err
    get_scalar = runs.train(cfg).message_hub.get_scalar
    assert get_scalar('val/coco/bbox_mAP_50').current() > 0.8
    assert math.isnan(get_scalar('val/adv/coco/bbox_mAP_50').current())
    assert not [*tmp_path.glob('best*')]


def test_corruption_metrics_do_not_replace_validation_under_attack(tiny_detector, scenes, tmp_path):
    hook = dict(type='AdversarialEvalHook', corruption='defocus', severity=5)
    cfg = build_train_config(tiny_detector, tmp_path, hook, FAST, iterations=1, validate=True)
    cfg.train_dataloader.batch_size = 2
    runner = runs.train(cfg)
    trained = Victim(runner.model.eval(), cfg.test_dataloader.dataset.pipeline)
    expected = compute_metrics(trained, corrupt_scenes(scenes, Corruption('defocus', 5)))['ap']
    actual = runner.message_hub.get_scalar('val/corrupted/coco/bbox_mAP').current()
    assert actual == pytest.approx(expected, abs=1e-3)
    assert list(tmp_path.glob('best_adv_coco_bbox_mAP_50_*.pth'))


def test_chips_are_evaluated_under_corruption(classifier, tmp_path):
    hook = dict(type='AdversarialEvalHook', corruption='speckle', severity=5)
    metrics = runs.test(build_train_config(classifier, tmp_path, hook), classifier.checkpoint)
    assert metrics['corrupted/accuracy/top1'] < metrics['accuracy/top1'] - 10


@pytest.mark.parametrize('settings', [{}, dict(attack='pgd', corruption='blur')])
def test_hook_needs_an_attack_or_a_corruption(settings):
    with pytest.raises(InputError, match='exactly one of attack and corruption'):
        AdversarialEvalHook(**settings)
