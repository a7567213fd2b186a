import pytest
from helpers import ROOT
from mmdet.registry import HOOKS
from mmengine.config import Config

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets.config import get_innermost_dataset_config
from mmdet_sar_adv.engine.runs import override_data_root
from mmdet_sar_adv.victims import Victim, load_config, load_victim
from mmdet_sar_adv.victims.loading import build_model

CONFIGS = sorted(
    path
    for path in (ROOT / 'configs').glob('*/*.py')
    if path.parent.name not in ('_base_', 'advgan', 'defence', 'mstar')
)


@pytest.mark.parametrize('path', CONFIGS, ids=lambda path: path.stem)
def test_every_shipped_config_builds(path):
    if path.stem.endswith('_attacks'):
        attacks = [dict(attack, eps=8) for attack in Config.fromfile(path).attacks]
        settings = [{key: attack[key] for key in attack.keys() - {'name'}} for attack in attacks]
        assert [build_attack(each).threat.eps for each in settings] == [8] * max(3, len(attacks))
        return
    cfg = load_config(path)
    assert len(Victim(build_model(cfg), cfg.test_dataloader.dataset.pipeline).class_names) == 1
    hooks = [HOOKS.build(hook) for hook in cfg.get('custom_hooks', ())]
    assert bool(hooks) == (path.parent.name in ('naa', 'fast', 'robust') or path.stem == 'hardened')
    override_data_root(cfg, 'other_root')
    assert (
        get_innermost_dataset_config(cfg.train_dataloader.dataset).data_root
        == cfg.test_dataloader.dataset.data_root
        == 'other_root'
    )
    assert not cfg.val_dataloader or cfg.val_dataloader.dataset.split == 'holdout'


@pytest.mark.parametrize(
    'path', sorted(ROOT.glob('configs/_base_/attacks/*.py')), ids=lambda p: p.stem
)
def test_every_training_hook_config_builds(path):
    (hook,) = Config.fromfile(path).custom_hooks
    assert type(HOOKS.build(hook)).__name__ == 'AdversarialTrainingHook'
    assert build_attack(hook.attack).threat.eps == 4


def test_user_config_inherits_shipped_config(tmp_path):
    (tmp_path / 'config.py').write_text("_base_ = 'mmdet_sar_adv::retinanet/retinanet_r18_ssdd.py'")
    assert Config.fromfile(tmp_path / 'config.py').model.backbone.depth == 18


@pytest.mark.parametrize(
    'name',
    [
        'retinanet/retinanet_r18',
        'faster_rcnn/faster-rcnn_r18',
        'robust/retinanet_r18',
        'robust/faster-rcnn_r18',
    ],
)
def test_reference_checkpoints_match_shipped_configs(real_detectors, name):
    checkpoint = real_detectors / f'{name.partition("/")[2]}.pth'
    assert load_victim(ROOT / f'configs/{name}_ssdd.py', checkpoint).class_names == ['ship']
