"""Training in two stages, and its log."""

import json

import pytest
import torch
from helpers import FAST, ROOT, build_train_config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmdet_sar_adv.compat import load_checkpoint_file
from mmdet_sar_adv.datasets.synthetic import write_synthetic_dataset
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.victims import load_config, load_victim


@HOOKS.register_module(force=True)
class KillOnceHook(Hook):
    killed_stages = set()

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == 3 and runner.work_dir not in self.killed_stages:
            self.killed_stages.add(runner.work_dir)
            raise KeyboardInterrupt


def test_same_config_resumes_each_stage_and_ends_with_one_best_checkpoint(tiny_detector, tmp_path):
    def train():
        kill = dict(type='KillOnceHook')
        cfg = build_train_config(tiny_detector, tmp_path, FAST, kill, iterations=4, validate=True)
        pretraining = dict(custom_hooks=[kill], train_cfg=dict(max_iters=5))
        cfg.update(load_from=None, resume='auto', pretraining=pretraining)
        cfg.train_cfg.val_interval = cfg.default_hooks.checkpoint.interval = 2
        cfg.train_dataloader.batch_size = cfg.val_dataloader.dataset.indices = 2
        cfg.optim_wrapper.optimizer.lr = 1e-5
        return runs.train(cfg)

    for stage_directory in (tmp_path / 'pretraining', tmp_path):
        with pytest.raises(KeyboardInterrupt):
            train()
        assert (stage_directory / 'last_checkpoint').read_text().endswith('iter_2.pth')
    assert train().iter == 4
    (best,) = tmp_path.glob('best_*.pth')
    assert load_victim(tiny_detector.config, best).adapter.num_classes == 1
    first, last = (
        load_checkpoint_file(tmp_path / name)['state_dict']['bbox_head.retina_cls.weight']
        for name in ('pretraining/iter_5.pth', 'iter_4.pth')
    )
    assert torch.allclose(first, last, atol=1e-4) and not torch.equal(first, last)


@pytest.mark.parametrize('replays', [1, 2])
def test_log_gives_the_attack_eps_both_losses_and_a_summary(tiny_detector, tmp_path, replays):
    attack = dict(type='FGSM', eps=8)
    hook = dict(type='AdversarialTrainingHook', attack=attack, warmup_iters=4, replays=replays)
    cfg = build_train_config(tiny_detector, tmp_path, hook, iterations=4, validate=True)
    cfg.merge_from_dict({'default_hooks.logger.interval': 2, 'log_level': 'INFO'})
    cfg.visualizer.name = str(tmp_path)
    cfg.pretraining = dict(train_cfg=dict(max_iters=10**6))  # skipped, since load_from is set
    runner = runs.train(cfg)
    (path,) = tmp_path.glob('*/vis_data/scalars.json')  # what every back end receives
    *reports, validation = map(json.loads, path.read_text().splitlines())
    assert [report['eps'] for report in reports] == [4, 8]
    assert all(report['attacked_loss'] > 1.2 * report['clean_loss'] > 0 for report in reports)
    log = next(tmp_path.glob(f'*/{runner.timestamp}.log')).read_text()
    assert 'FGSM(' in log and 'Best checkpoint' in log
    clean, attacked = (validation[f'{prefix}coco/bbox_mAP_50'] for prefix in ('', 'adv/'))
    assert f'coco/bbox_mAP_50: {clean:.3f} clean, {attacked:.3f} attacked' in log


def test_default_config_trains_both_stages_and_loads_its_best_checkpoint(tmp_path):
    write_synthetic_dataset(tmp_path / 'data', train=10, test=1)
    config = ROOT / 'configs/robust/default_ssdd.py'
    overrides = {
        'work_dir': str(tmp_path / 'run'),
        'model.backbone.init_cfg': None,
        'train_dataloader.batch_size': 1,
        'pretraining.train_cfg.max_iters': 1,
        'train_cfg.max_iters': 2,
    }
    cfg = load_config(config, overrides)
    runs.override_data_root(cfg, tmp_path / 'data')
    runs.train(cfg)
    (best,) = (tmp_path / 'run').glob('best_*.pth')
    assert load_victim(config, best).class_names == ['ship']
    first, second = (
        load_checkpoint_file(path)['state_dict']['backbone.conv1.weight']
        for path in (tmp_path / 'run/pretraining/iter_1.pth', best)
    )
    assert 0 < (first - second).abs().max() < 1e-3
