import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from mmdet.models import ResNet

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.compat.patches import PATCHES

COMMAND = Path(sys.executable).with_name('mmdet-sar-adv')


def test_benchmark_prints_the_metrics_that_it_writes(tiny_detector, tmp_path, capsys):
    files = [tiny_detector.config, tiny_detector.checkpoint, '--data', tiny_detector.data]
    options = ['--attack', 'noise', 'FGSM', 'pgd', '--eps', '8', '--steps', '2', '--split', 'test']
    assert main(['benchmark', *files, '--out', str(tmp_path), *options]) == 0
    rows = json.loads((tmp_path / 'results.json').read_text())['rows']
    printed = capsys.readouterr().out
    assert [row['settings'].get('steps') for row in rows[1:]] == [None, None, 2]
    assert all(f'{row["ap50"]:.3f}' in printed for row in rows)


@pytest.fixture
def corrupt_data_root(tiny_detector, tmp_path):
    ignored = shutil.ignore_patterns('train.json', 'scene???.png')
    shutil.copytree(tiny_detector.data, tmp_path / 'truncated', ignore=ignored)
    image = tmp_path / 'truncated/images/scene7.png'
    image.write_bytes(image.read_bytes()[:900])
    (tmp_path / 'empty').mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ('command', 'options', 'message'),
    [
        ('benchmark', ['--data', 'absent'], 'absent: no such data '),
        ('benchmark', ['--data', 'empty'], 'empty: no images found'),
        ('benchmark', ['--data', 'truncated'], 'scene7.png: not a readable image'),
        ('benchmark', ['--iou-thr', '0.42'], 'iou_thr=0.42: choose from 0.5'),
        ('benchmark', ['--attack', 'pgd', 'pdg'], "Unknown attack 'pdg'"),
        ('benchmark', ['--eps', '8/255'], 'write eps=8, not 8/255'),
        ('benchmark', ['--device', 'gpu'], "device='gpu'"),
        (
            'benchmark',
            ['--cfg-options', 'model.neck.num_outs=3', 'model.backbone.depth=34'],
            'does not fit the config',
        ),
        ('attack', ['--data', 'empty'], 'empty: no images found'),
        ('test', ['--data', 'truncated'], 'scene7.png: not a readable image'),
        ('test', ['--cfg-options', 'model.bbox_head.num_classes=2'], 'does not fit the config'),
        ('test', ['--cfg-options', 'oops'], 'KEY=VALUE'),
        ('train', ['--data', 'absent'], 'absent: no such data '),
        ('train', ['--cfg-options', 'load_from=absent.pth'], 'absent.pth: no such checkpoint file'),
    ],
)
def test_invalid_input_gives_one_error_line_and_no_output(
    tiny_detector, corrupt_data_root, monkeypatch, capsys, command, options, message
):
    monkeypatch.chdir(corrupt_data_root)
    files = [tiny_detector.config, tiny_detector.checkpoint][: 1 if command == 'train' else 2]
    output_flag = '--work-dir' if command in ('train', 'test') else '--out'
    assert main([command, *files, output_flag, 'out', *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith('error: ') and message in line
    assert not list(corrupt_data_root.glob('out/**/*.npz')) + list(
        corrupt_data_root.glob('out/*.pth')
    )


def test_doctor_attacks_and_lists_patches(capsys):
    assert main(['doctor']) == 0
    printed = capsys.readouterr().out
    assert re.search('ok +cpu .*took one attack step', printed)
    assert all(patch.summary in printed for patch in PATCHES)
    assert re.search('^applied +mmdet.registry', printed, re.MULTILINE)


def test_doctor_fails_if_the_model_cannot_run(capsys, monkeypatch):
    monkeypatch.setattr(ResNet, 'forward', lambda model, x: x.absent_method())
    assert main(['doctor']) == 1
    assert re.search('FAIL +cpu .*absent_method', capsys.readouterr().out)


def test_doctor_fails_if_a_fork_and_upstream_are_both_installed(tmp_path, monkeypatch, capsys):
    for name in ('mmdet', 'onedl_mmdetection'):
        (tmp_path / f'{name}-3.dist-info').mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert main(['doctor']) == 1
    assert 'mmdet and onedl-mmdetection overwrite each other' in capsys.readouterr().out


def test_doctor_gives_install_command_without_mmdetection(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, 'mmdet', None)
    assert main(['doctor']) == 1
    assert re.search(r'mmdet not installed\s+fix: pip install mmengine', capsys.readouterr().out)


@pytest.mark.skipif(not COMMAND.exists(), reason='the command is not installed')
@pytest.mark.parametrize(
    ('module', 'code', 'fix'),
    [
        ('cv2', 'raise ImportError("libGL.so.1: cannot open")', 'opencv-python-headless'),
        ('mmcv', '__version__ = "2.2.0"', 'mmcv-lite==2.1.0'),
    ],
)
def test_doctor_gives_fix_for_broken_dependency(tmp_path, module, code, fix):
    (tmp_path / module).mkdir()
    (tmp_path / module / '__init__.py').write_text(code)
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT)]))
    result = subprocess.run([COMMAND, 'doctor'], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert fix in result.stdout
    assert 'Traceback' not in result.stderr


def test_doctor_does_not_import_ultralytics(tmp_path):
    (tmp_path / 'ultralytics.py').write_text('raise ModuleNotFoundError(name="ultralytics")')
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT)]))
    result = subprocess.run([COMMAND, 'doctor'], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
