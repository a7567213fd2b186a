"""Import behaviour, which only a new interpreter shows."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from helpers import FAST, build_train_config

import mmdet_sar_adv
from mmdet_sar_adv.engine import runs


def run_python(code, *arguments):
    command = [sys.executable, '-c', textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize('command', ['--help', 'inspect'])
def test_light_commands_import_neither_torch_nor_mmdetection(tiny_detector, command):
    code = """
        import contextlib, sys
        from mmdet_sar_adv.cli import main
        with contextlib.suppress(SystemExit):
            assert main(sys.argv[1:]) == 0
        print('imported:', *sorted({'torch', 'mmdet', 'mmcv', 'numpy'} & set(sys.modules)))
    """
    expected = 'imported: numpy' if command == 'inspect' else 'imported:'
    assert expected in run_python(code, command, tiny_detector.data).splitlines()


@pytest.mark.parametrize(
    'imports',
    [
        "sys.argv[0] = 'mmdet-sar-adv'; from mmdet_sar_adv import attack_image, load_victim",
        'import mmdet_sar_adv, mmdet.apis',
        # The package comes last, through the config's ``custom_imports``, after a registry lookup.
        'import mmengine.runner, mmdet.registry; mmdet.registry.HOOKS._imported = True',
    ],
    ids=['console script', 'package first', 'custom_imports last'],
)
def test_every_import_order_registers_and_patches(tiny_detector, imports):
    code = f"""
        import sys
        {imports}
        from mmengine import Config
        cfg = Config.fromfile(sys.argv[1])
        from mmdet.registry import DATASETS, HOOKS, METRICS
        assert HOOKS.get('AdversarialEvalHook')
        assert DATASETS.get('SSDDDataset') and DATASETS.get('MSTARDataset')
        assert METRICS.get('SSDDMetric')
        from mmdet.apis import inference_detector, init_detector
        model = init_detector(cfg, sys.argv[2], palette='random', device='cpu')
        scores = inference_detector(model, sys.argv[3]).pred_instances.scores
        print('top score', round(float(scores[0])))
    """
    image = Path(tiny_detector.data, 'images/scene0.png')
    assert 'top score 1' in run_python(code, tiny_detector.config, tiny_detector.checkpoint, image)


def test_missing_mmdetection_error_gives_install_command():
    code = """
        import sys
        class Blocker:
            def find_spec(name, path, target=None):
                if name in ('mmdet', 'mmcv', 'mmengine'):
                    raise ModuleNotFoundError(name=name)
        sys.meta_path.insert(0, Blocker)
        from mmdet_sar_adv.cli import main
        assert main(['train', 'config.py']) == 1
        try:
            from mmdet_sar_adv import load_victim
        except ImportError as error:
            print(error)
    """
    assert run_python(code).count('To install MMDetection: pip install mmengine') == 2


def test_subpackages_are_attributes():
    assert mmdet_sar_adv.__getattr__('evaluation').benchmark.__name__ == 'benchmark'
    assert not hasattr(mmdet_sar_adv, 'absent')


@pytest.mark.parametrize('start_method', ['forkserver', 'spawn'])
def test_dataloader_workers_give_the_batches_of_the_main_process(
    tiny_detector, tmp_path, start_method
):
    weights = []
    for settings in ({}, dict(num_workers=1, multiprocessing_context=start_method)):
        cfg = build_train_config(tiny_detector, tmp_path / str(len(settings)), FAST)
        dataset = dict(
            type='CocoDataset',  # so that the worker unpickles a class of mmdet first
            data_root=tiny_detector.data,
            ann_file='annotations/train.json',
            data_prefix=dict(img='images'),
            metainfo=dict(classes=('ship',)),
            indices=8,
            pipeline=cfg.train_dataloader.dataset.pipeline,
        )
        cfg.train_dataloader.update(settings, batch_size=4, sampler=dict(type='DefaultSampler'))
        cfg.train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1)
        cfg.train_dataloader.dataset = dataset
        weights.append(runs.train(cfg).model.backbone.conv1.weight)
    assert torch.equal(*weights)
