"""Files of format 1 must open. MMDET_SAR_ADV_STORED names a directory with ``format1/``."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from doc_examples import get_frozen_example, write_config
from helpers import ROOT
from mmdet.registry import DATASETS, MODELS

from mmdet_sar_adv import attack_image, load_victim
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.datasets import Scene


@pytest.fixture
def stored():
    if 'MMDET_SAR_ADV_STORED' not in os.environ:
        pytest.skip('MMDET_SAR_ADV_STORED is not set')
    return Path(os.environ['MMDET_SAR_ADV_STORED'], 'format1')


@pytest.fixture(params=['frozen keys', 'stored sample'])
def write_checkpoint(request, tmp_path):
    """A function that writes ``<name>.pth`` in format 1, with random or with real weights."""

    def write(name):
        path = tmp_path / f'{name}.pth'
        if request.param == 'stored sample':
            return shutil.copy(request.getfixturevalue('stored') / path.name, path)
        lines = (ROOT / f'tests/frozen/{name}_state_dict.txt').read_text().splitlines()
        generator, state_dict = torch.Generator().manual_seed(0), {}
        for key, *shape in map(str.split, lines):
            weights = torch.randn([int(size) for size in shape], generator=generator) / 10
            state_dict[key] = weights.abs() + 1 if key.endswith('running_var') else weights
        torch.save(dict(state_dict=state_dict, meta={}), path)
        return path

    return write


def test_defence_checkpoint_loads(write_checkpoint, tiny_detector, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state_dict = torch.load(write_checkpoint('defence'), weights_only=True)['state_dict']
    preprocessor = MODELS.build(dict(type='JointDefence', checkpoint='defence.pth'))
    loaded = dict(preprocessor.named_buffers())
    for key, value in state_dict.items():
        assert not value.ndim or torch.equal(loaded[key], value), key
    config = write_config('config.py', tiny_detector.config, get_frozen_example('JointDefence'))
    victim = load_victim(config, tiny_detector.checkpoint)
    assert victim.defence
    assert victim.detect(scenes[:1])[0].boxes.shape[1] == 4


def test_generator_checkpoint_loads(write_checkpoint, victim, scenes):
    settings = dict(generator=str(write_checkpoint('generator')), eps=16)
    image, other = (
        attack_image(victim, scenes[0].image, 'advgan', seed=seed, **settings)[0] for seed in (0, 1)
    )
    assert np.array_equal(image, other)
    assert 0 < np.abs(image.astype(int) - scenes[0].image).max() <= 16


def test_attacked_dataset_opens(stored, capsys):
    dataset = DATASETS.build(dict(type='SSDDDataset', data_root=stored / 'attacked', split='val'))
    (sample,) = map(dataset.get_data_info, range(len(dataset)))
    assert [instance['bbox'] for instance in sample['instances']] == [[211, 155, 283, 207]]
    assert Scene(cv2.imread(sample['img_path'])).size == (323, 411)
    capsys.readouterr()
    assert main(['inspect', str(stored / 'attacked'), '--json']) == 0
    assert json.loads(capsys.readouterr().out)['classes'] == dict(ship=1)


def test_results_open_in_compare(stored, tmp_path, capsys):
    directories = [str(shutil.copytree(stored / 'benchmark', tmp_path / name)) for name in 'ab']
    assert main(['compare', *directories, '--out', str(tmp_path / 'out')]) == 0
    ranking = json.loads((tmp_path / 'out/comparison.json').read_text())['ranking']
    assert [row['ap50'] for row in ranking] == pytest.approx([1 / 3] * 2)
    assert '0.333' in capsys.readouterr().out
    assert '0.667' in (tmp_path / 'out/report.html').read_text()


def test_report_is_rebuilt_as_far_as_the_stored_data_allows(stored, tmp_path):
    directory = shutil.copytree(
        stored / 'benchmark', tmp_path / 'run', copy_function=shutil.copyfile
    )
    assert main(['report', str(directory), '--require', 'recall>=0.9']) == 3
    page = (directory / 'report.html').read_text()
    for text in ('Unchecked', 'Split: test_quarter', 'outcome of each object was not stored'):
        assert text in page
    assert 'objective default, steps 2' in (directory / 'results.tex').read_text()
    assert len(list(directory.glob('plots/*.pdf'))) == 3
    assert main(['report', str(directory), '--require', 'recall.low>=0.9']) == 2
