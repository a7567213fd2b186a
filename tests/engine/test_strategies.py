import os
import pickletools
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    FAST,
    build_train_config,
    compute_metrics,
    get_attacked_scenes,
    train_and_record_batches,
)
from mmdet.models import ResNet
from mmdet.registry import HOOKS, MODELS
from mmengine.hooks import Hook

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.compat import load_checkpoint_file
from mmdet_sar_adv.engine import AdversarialTrainingHook, runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import load_victim

FREE = dict(FAST, attack=dict(type='FGSM', eps=8), replays=4)
STATIC = dict(FAST, static=True, prob=0.5)
EMA = dict(type='EMAHook', momentum=0.2, update_buffers=True, strict_load=False)
PACK = dict(type='PackDetInputs')


@HOOKS.register_module(force=True)
class InterruptHook(Hook):
    def __init__(self, at):
        self.at = at

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.at and not os.environ.get('RESUMED'):
            raise KeyboardInterrupt


def wrap_in_mix_dataset(cfg, step):
    inner = cfg.train_dataloader.dataset
    inner.pipeline.pop()
    cfg.train_dataloader.dataset = dict(
        type='MultiImageMixDataset', dataset=inner, pipeline=[step, PACK]
    )


def load_state_dict(path):
    return load_checkpoint_file(path)['state_dict']


@pytest.mark.parametrize('strategy', [FAST, FREE], ids=['fast', 'free'])
def test_training_hardens_against_a_fresh_attack(tiny_detector, victim, scenes, tmp_path, strategy):
    runs.train(build_train_config(tiny_detector, tmp_path, strategy, iterations=120))
    hardened = load_victim(tiny_detector.config, tmp_path / 'iter_120.pth')
    before, after = (
        compute_metrics(v, get_attacked_scenes(build_attack(dict(type='Rank', eps=8))(v, scenes)))[
            'ap50'
        ]
        for v in (victim, hardened)
    )
    assert after > before + 0.15


@pytest.mark.parametrize(
    ('strategy', 'by_epoch', 'workers'),
    [(FAST, True, 1), (dict(FAST, prob=0.5), False, 0), (FREE, False, 0), (STATIC, True, 0)],
    ids=['epochs', 'iterations', 'free', 'static'],
)
def test_killed_run_resumes_to_the_same_weights(
    tiny_detector, tmp_path, monkeypatch, strategy, by_epoch, workers
):
    def train(directory, kill_at=None, **options):
        cfg = build_train_config(
            tiny_detector,
            tmp_path / directory,
            strategy,
            EMA,
            dict(type='InterruptHook', at=kill_at),
            iterations=6,
        )
        cfg.train_dataloader.update(
            batch_size=2, num_workers=workers, persistent_workers=bool(workers)
        )
        cfg.train_dataloader.dataset.indices = 4
        wrap_in_mix_dataset(cfg, dict(type='ShipCollage', size=(96, 96)))
        cfg.param_scheduler = dict(type='CosineAnnealingLR', by_epoch=False)
        cfg.optim_wrapper.accumulative_counts = 2
        cfg.default_hooks.checkpoint.update(by_epoch=by_epoch, interval=1 if by_epoch else 2)
        if by_epoch:
            cfg.train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=3)
            cfg.train_dataloader.sampler.type = 'DefaultSampler'
        cfg.update(options)
        runs.train(cfg)
        return load_state_dict((tmp_path / directory / 'last_checkpoint').read_text())

    uninterrupted = train('uninterrupted')
    with pytest.raises(KeyboardInterrupt):
        train('killed', kill_at=3)
    monkeypatch.setenv('RESUMED', '1')
    resumed = train('killed', kill_at=3, resume=True, load_from=None)
    assert all(torch.equal(value, resumed[key]) for key, value in uninterrupted.items())
    key = 'bbox_head.retina_cls.weight'
    assert not torch.equal(uninterrupted[key], load_state_dict(tiny_detector.checkpoint)[key])


def test_free_training_makes_one_pass_for_each_update(tiny_detector, tmp_path, monkeypatch):
    passes, forward = [], ResNet.forward
    monkeypatch.setattr(ResNet, 'forward', lambda self, x: passes.append(1) or forward(self, x))
    cfg = build_train_config(tiny_detector, tmp_path, dict(FREE, replays=3), iterations=4)
    cfg.train_dataloader.batch_size = 1
    pairs = train_and_record_batches(cfg, monkeypatch, same_boxes=False)
    images = [(before + change).detach() for before, change in pairs]
    assert len(passes) == 4
    assert [(image - images[0]).abs().max() for image in images[:3]] == [0, 8, 8]
    assert (images[1] == images[1][:1]).all()
    assert torch.equal(images[3], pairs[3][0].float())


def test_static_training_reads_a_fixed_fraction_of_attacked_copies(
    tiny_detector, tmp_path, monkeypatch
):
    cfg = build_train_config(tiny_detector, tmp_path, STATIC, iterations=2)
    cfg.train_dataloader.batch_size = cfg.train_dataloader.dataset.indices = 6
    del cfg.train_dataloader.dataset.pipeline[3]
    loaded = {before.numpy().tobytes() for before, _ in train_and_record_batches(cfg, monkeypatch)}
    copies = list(tmp_path.glob('static/*/*.png'))
    assert (len(loaded), len(copies)) == (6, 3)
    for path in copies:
        copy, clean = (
            cv2.imread(str(p)) for p in (path, Path(tiny_detector.data, 'images', path.name))
        )
        assert np.abs(copy.astype(int) - clean).max() == 8
        assert copy.transpose(2, 0, 1).tobytes() in loaded


@MODELS.register_module(force=True)
class MisleadingResNet(ResNet):
    """Its gradient on a one-step attack's start points the wrong way, as after a collapse."""

    misleading = False

    def forward(self, x):
        return super().forward(2 * x.detach() - x if type(self).misleading else x)


@pytest.mark.parametrize('collapsed', [False, True])
def test_pgd_replaces_a_collapsed_one_step_attack(tiny_detector, tmp_path, monkeypatch, collapsed):
    search = type(build_attack('fgsm')).search

    def search_misled(self, state):
        monkeypatch.setattr(MisleadingResNet, 'misleading', collapsed)
        x = search(self, state)
        monkeypatch.setattr(MisleadingResNet, 'misleading', False)
        return x

    monkeypatch.setattr(type(build_attack('fgsm')), 'search', search_misled, raising=False)
    cfg = build_train_config(tiny_detector, tmp_path, dict(FAST, check_interval=2), iterations=3)
    cfg.model.backbone.type = 'MisleadingResNet'
    hub = runs.train(cfg).message_hub
    assert hub.get_info('one_step_collapsed') == collapsed
    losses = hub.get_scalar('train/loss').data[0]
    assert (losses[1:].min() > 1.8 * losses[0]) == collapsed


@MODELS.register_module(force=True)
class DetachedResNet(ResNet):
    def forward(self, x):
        return super().forward(x.detach())


@pytest.mark.parametrize('strategy', [FAST, FREE, STATIC], ids=['fast', 'free', 'static'])
def test_training_stops_if_the_backbone_cuts_the_graph(tiny_detector, tmp_path, strategy):
    cfg = build_train_config(tiny_detector, tmp_path, strategy)
    cfg.model.backbone.type, cfg.train_dataloader.dataset.indices = 'DetachedResNet', 16
    with pytest.raises(InputError, match='zero or NaN'):
        runs.train(cfg)


def test_one_hook_validates_under_attack_and_keeps_the_most_robust(tiny_detector, tmp_path):
    cfg = build_train_config(tiny_detector, tmp_path, FAST, iterations=6, validate=True)
    cfg.train_cfg.val_interval = 2
    hub = runs.train(cfg).message_hub
    robust = hub.get_scalar('val/adv/coco/bbox_mAP_50').data[0]
    assert (robust < hub.get_scalar('val/coco/bbox_mAP_50').data[0]).all()
    (best,) = tmp_path.glob('best_*.pth')
    assert best.name == f'best_adv_coco_bbox_mAP_50_iter_{2 * (robust.argmax() + 1)}.pth'

    # Stock MMDetection can load whatever names no class of ours.
    with zipfile.ZipFile(best) as archive:
        pickled = archive.read(next(n for n in archive.namelist() if n.endswith('data.pkl')))
    classes = [name for op, name, _ in pickletools.genops(pickled) if op.name == 'GLOBAL']
    assert classes and not any('mmdet_sar_adv' in name for name in classes)


def test_training_continues_if_validation_cannot_be_attacked(tiny_detector, tmp_path):
    cfg = build_train_config(tiny_detector, tmp_path, FAST, validate=True)
    cfg.val_dataloader.dataset.pipeline[-1].meta_keys = ('ori_shape', 'img_shape', 'scale_factor')
    logged = runs.train(cfg).message_hub.log_scalars
    assert 'val/coco/bbox_mAP' in logged and 'val/adv/coco/bbox_mAP' not in logged


@pytest.mark.parametrize('strategy', [FAST, FREE], ids=['fast', 'free'])
def test_mosaic_checkpointing_and_mixed_precision_together(tiny_detector, tmp_path, strategy):
    def compute_loss(directory, *hooks):
        cfg = build_train_config(tiny_detector, tmp_path / directory, *hooks, iterations=2)
        wrap_in_mix_dataset(cfg, dict(type='Mosaic', img_scale=(96, 96)))
        cfg.train_dataloader.batch_size, cfg.model.backbone.with_cp = 2, True
        cfg.optim_wrapper.optimizer.lr = 1e-9
        runs.enable_amp(cfg)
        cfg.optim_wrapper.channels_last = True
        return runs.train(cfg).message_hub.get_scalar('train/loss').current()

    assert compute_loss('attacked', strategy) > 1.2 * compute_loss(
        'control', dict(strategy, prob=0)
    )


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        (dict(attack='naa', replays=4), "use attack=dict\\(type='FGSM'"),
        (dict(attack='fgsm', replays=4, static=True), 'attacks each image once'),
        (dict(attack='fgsm', replays=0), 'replays=0'),
    ],
)
def test_invalid_settings_raise_an_error_with_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        AdversarialTrainingHook(**settings)
