import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    FAST,
    ROOT,
    build_small_config,
    build_train_config,
    compute_metrics,
    find_free_port,
    get_attacked_scenes,
    train_and_record_batches,
)

from mmdet_sar_adv.attacks import AttackExecutor, build_attack
from mmdet_sar_adv.compat import load_checkpoint_file
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.victims import load_config

PGD = dict(type='PGD', eps=8, steps=3)
EVAL = dict(type='AdversarialEvalHook', attack=PGD)


def test_prob_and_warmup_apply_and_padding_is_unchanged(tiny_detector, tmp_path, monkeypatch):
    cfg = build_train_config(
        tiny_detector, tmp_path, dict(FAST, prob=0.5, warmup_iters=2), iterations=3
    )
    cfg.train_dataloader.dataset.pipeline.insert(
        3, dict(type='Pad', size=(112, 112), pad_val=dict(img=(114,) * 3))
    )
    pairs = train_and_record_batches(cfg, monkeypatch)
    norms = np.reshape([delta.abs().max() for _, delta in pairs], (3, 16))
    assert [set(batch) for batch in norms] == [{0, 4}, {0, 8}, {0, 8}]
    assert (norms[1] != norms[2]).any()
    for image, delta in pairs:
        assert (delta == delta[:1]).all()
        assert (
            not delta[:, (image[0] == 114).all(1)].any()
            and not delta[:, :, (image[0] == 114).all(0)].any()
        )


@pytest.mark.parametrize('name', ['faster', 'fcos', 'yolox'])
@pytest.mark.parametrize('amp', [False, True])
def test_upstream_models_train_with_hook(tiny_detector, tmp_path, monkeypatch, name, amp):
    cfg = build_train_config(
        tiny_detector, tmp_path, dict(FAST, attack=dict(type='NAA', steps=1, rounds=1, samples=1))
    )
    cfg.model, cfg.load_from = build_small_config(name).model, None
    cfg.train_dataloader.batch_size = 2
    if amp:
        runs.enable_amp(cfg)
    if name == 'yolox':  # its batch augmentation rescales boxes in place
        cfg.model.data_preprocessor.batch_augments[0].update(
            random_size_range=(64, 128), interval=1
        )
    assert all(delta.abs().max() == 4 for _, delta in train_and_record_batches(cfg, monkeypatch))
    assert all(
        value.isfinite().all()
        for value in load_checkpoint_file(tmp_path / 'iter_2.pth')['state_dict'].values()
    )


@pytest.mark.parametrize('recipe', [dict(check_interval=2), dict(replays=2)], ids=['fast', 'free'])
def test_distributed_run_with_uneven_work_matches_single_process(tiny_detector, tmp_path, recipe):
    cfg = build_train_config(
        tiny_detector, tmp_path, dict(FAST, prob=0.4, **recipe), EVAL, iterations=3, validate=True
    )
    cfg.model.bbox_head.type = 'ReducingHead'
    cfg.model.backbone.norm_eval = True  # otherwise BatchNorm statistics differ between ranks
    cfg.custom_imports = dict(imports=['mmdet_sar_adv', 'reducing_head'])
    cfg.train_dataloader.batch_size = 2
    cfg.val_dataloader.dataset.indices = cfg.test_dataloader.dataset.indices = 5
    cfg.dump(tmp_path / 'config.py')
    (tmp_path / 'reducing_head.py').write_text(
        'import torch\nfrom mmdet.models import RetinaHead\nfrom mmdet.registry import MODELS\n'
        'from mmdet.utils import reduce_mean\n'
        '@MODELS.register_module()\nclass ReducingHead(RetinaHead):\n'
        '    def loss_by_feat(self, *args):\n'
        '        reduce_mean(torch.ones(1))\n'
        '        return super().loss_by_feat(*args)\n'
    )
    environment = dict(
        os.environ,
        PYTHON=sys.executable,
        PORT=str(find_free_port()),
        PYTHONPATH=f'{tmp_path}:{ROOT}',
        GLOO_SOCKET_IFNAME='lo',
    )
    subprocess.run(
        [ROOT / 'tools/dist_train.sh', tmp_path / 'config.py', '2'],
        env=environment,
        check=True,
        timeout=180,
    )
    logged = json.loads(next(tmp_path.glob('*/vis_data/scalars.json')).read_text().splitlines()[-1])

    single = build_train_config(tiny_detector, tmp_path / 'single', EVAL)
    single.test_dataloader.dataset.indices = 5
    for key, value in runs.test(single, str(tmp_path / 'iter_3.pth')).items():
        assert logged[key] == pytest.approx(value, abs=0.05 if key.startswith('adv') else 1e-3), key


def test_advgan_trainer_checkpoint_attacks(tiny_detector, victim, scenes, tmp_path):
    options = {
        'model.config': tiny_detector.config,
        'model.checkpoint': tiny_detector.checkpoint,
        'model.eps': 16,
        'train_cfg.max_epochs': 2,
    }
    cfg = load_config(
        ROOT / 'configs/advgan/advgan_ssdd.py',
        dict(options, work_dir=str(tmp_path), log_level='ERROR'),
    )
    runs.override_data_root(cfg, tiny_detector.data)
    runs.train(cfg)
    attack = build_attack(dict(type='AdvGAN', eps=16, generator=tmp_path / 'epoch_2.pth'))
    assert (
        compute_metrics(victim, get_attacked_scenes(AttackExecutor(attack, victim).run(scenes)))[
            'ap50'
        ]
        < compute_metrics(victim, scenes)['ap50'] - 0.1
    )
    assert torch.equal(
        victim.model.backbone.conv1.weight,
        load_checkpoint_file(tiny_detector.checkpoint)['state_dict']['backbone.conv1.weight'],
    )
