"""MMRotate's detectors in the commands and hooks. ``test_heads`` checks their gradients."""

import numpy as np
import pytest
import torch
from helpers import FAST, build_small_config, build_small_victim, create_search, run_attack
from mmdet.structures.bbox import get_box_type
from rotated_helpers import draw_ships, sample_boxes, write_rotated_dataset

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets import SSDDDataset, get_image_records
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.evaluation import benchmark, write_attacked_copy
from mmdet_sar_adv.structures.geometry import scale_boxes
from mmdet_sar_adv.victims import Victim
from mmdet_sar_adv.victims.mmdet.heads.rotated_roi_align import pool_rotated_pyramid

pytest.importorskip('mmrotate.models')

SCENES = [
    draw_ships([[30, 30, 40, 14, 0.8], [70, 45, 30, 16, -0.3]], (64, 96)),
    draw_ships([[50, 30, 44, 20, -1.2]], (64, 96)),
]


def test_unequal_scale_factors_give_the_boxes_of_mmrotate():
    boxes = torch.tensor(sample_boxes(9))
    (expected := get_box_type('rbox')[1](boxes)).rescale_((0.5, 0.8))
    torch.testing.assert_close(scale_boxes(boxes, torch.tensor([0.5, 0.8])), expected.tensor)


def test_pyramid_pooling_equals_the_extractor_and_has_a_gradient_by_the_boxes():
    extractor = build_small_victim('oriented-rcnn').model.roi_head.bbox_roi_extractor
    extractor.out_channels, extractor.finest_scale = 2, 4
    torch.manual_seed(0)
    features = [torch.rand(2, 2, size, size + 1) for size in (16, 8, 4, 2)]
    rois = torch.cat([torch.arange(40)[:, None] // 20, torch.tensor(sample_boxes(40))], 1)
    actual = pool_rotated_pyramid(extractor, features, rois.requires_grad_())
    torch.testing.assert_close(actual, extractor(features, rois), atol=1e-4, rtol=0)
    assert torch.autograd.grad(actual.sum(), rois)[0][:, 1:].any(0).all()


def test_objectives_assume_the_nms_threshold_of_the_config():
    search = create_search(build_attack('rank'), build_small_victim('rotated-fcos'), SCENES[:1])
    pixels = search.budget.render(search.budget.clean)
    assert search.batch.predict_candidates(pixels).select_topk(5).nms_iou == 0.1


@pytest.mark.parametrize('name', ['rotated-fcos', 'retinanet'])
def test_surrogate_attacks_a_victim_of_the_other_box_type(name, monkeypatch):
    surrogate = build_small_victim(name)
    monkeypatch.setattr(Victim, 'load_surrogate', lambda *args, **kwargs: surrogate)
    victim = Victim(lambda _: [], rotated=not surrogate.is_rotated)
    boxes = SCENES[0].boxes if victim.is_rotated else np.array([[10, 10, 50, 50]])
    scenes = [type(SCENES[0])(SCENES[0].image, boxes)]
    for attack in ('rank', 'pgd'):
        (result,) = run_attack(victim, scenes, attack, steps=1, sources=['surrogate.pt'])
        assert not result.invalid_gradient and (result.attacked.image != scenes[0].image).any()


def test_upstream_config_runs_in_both_hooks_benchmark_and_attack(tmp_path):
    data = write_rotated_dataset(tmp_path / 'data', SCENES)
    cfg = build_small_config('rotated-fcos')
    cfg.model.bbox_head.num_classes = 1
    # The pipelines and the metric of MMRotate's own SSDD config, under default_scope='mmrotate'.
    steps = [
        dict(type='mmdet.LoadImageFromFile'),
        dict(type='mmdet.LoadAnnotations', with_mask=True, poly2mask=False),
        dict(type='ConvertMask2BoxType', box_type='rbox'),
        dict(
            type='mmdet.PackDetInputs',
            meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'instances'),
        ),
    ]
    steps.insert(3, dict(type='mmdet.Resize', scale=(96, 96), keep_ratio=True))
    dataset = dict(type='mmdet.CocoDataset', data_root=str(data), ann_file='test.json')
    dataset |= dict(
        data_prefix=dict(img='images'), metainfo=dict(classes=('ship',)), pipeline=steps
    )
    own_dataset = dict(type='SSDDDataset', data_root=str(data), split='test', pipeline=steps)
    cfg.update(
        train_dataloader=dict(
            batch_size=2, sampler=dict(type='InfiniteSampler'), dataset=own_dataset
        ),
        val_dataloader=dict(sampler=dict(type='DefaultSampler'), dataset=dataset),
        val_evaluator=[dict(type='RotatedCocoMetric'), dict(type='SSDDMetric')],
        custom_hooks=[FAST, dict(type='AdversarialEvalHook', attack=dict(type='Rank', steps=1))],
        work_dir=str(tmp_path / 'run'),
        log_level='ERROR',
        param_scheduler=None,
    )
    cfg.train_cfg = dict(by_epoch=False, max_iters=1, val_interval=1)
    cfg.train_dataloader.update(num_workers=0, persistent_workers=False)
    cfg.val_dataloader.update(num_workers=0, persistent_workers=False)
    cfg.test_dataloader = cfg.val_dataloader
    cfg.default_hooks.checkpoint.by_epoch = cfg.log_processor.by_epoch = False
    cfg.default_hooks.visualization.draw = True
    hub = runs.train(cfg).message_hub
    assert {'val/adv/r_coco/bbox_mAP_50', 'val/adv/coco/bbox_mAP_50'} <= hub.log_scalars.keys()
    assert list(tmp_path.rglob('adv_val_img*.png')) and list(tmp_path.rglob('adv_train_img*.png'))

    files = cfg, tmp_path / 'run/iter_1.pth'
    attacks = ['rank', 'hide', dict(type='Scatterer', count=1)]
    results = benchmark(*files, tmp_path / 'out', attacks=attacks, steps=2, tile=64, checks=False)
    assert results['box_type'] == 'rotated' and 'mmrotate' in results['versions']
    assert results['tiled_images'] == 2 and not results['inconclusive']
    assert all(
        row['disturbance_rate'] for row in results['rows'] if row['attack'] in ('rank', 'scatterer')
    )

    write_attacked_copy(*files, data, tmp_path / 'copy', attack='fgsm')
    copied, original = (
        get_image_records(SSDDDataset(root, 'test')) for root in (tmp_path / 'copy', data)
    )
    for actual, expected in zip(copied, original, strict=True):
        assert actual.boxes == pytest.approx(expected.boxes)
        assert actual.rotated_boxes == pytest.approx(expected.rotated_boxes, abs=1e-3)
