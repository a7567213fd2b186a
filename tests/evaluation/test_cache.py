import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from evaluation_helpers import read_json, run_benchmark
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from mmdet_sar_adv.attacks import AttackExecutor, build_attack
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.evaluation.cache import _decode_perturbation, _encode_perturbation

OPTIONS = dict(attacks=['rank'], steps=1, limit=4)
FORMAT1_KEYS = ['squared_errors', 'energy', 'seconds', 'queries', 'dead_gradient', 'flagged']


def convert_to_format1(directory):
    """Rewrite a cache as release 0.1.0 wrote it, under another package version."""
    root_key = dict(read_json(directory / 'inputs.json'), version='0.0.9')
    (directory / 'inputs.json').write_text(json.dumps(root_key))
    row_key = {'type': 'RankAttack', 'steps': 1, 'eps': 8.0, 'source file': []}
    (directory / 'rank_eps8/inputs.json').write_text(json.dumps(row_key))
    (directory / 'examples.json').unlink()
    for path in directory.rglob('*.npz'):
        with np.load(path) as file:
            arrays = {key: file[key] for key in [*FORMAT1_KEYS, 'boxes0', 'scores0', 'labels0']}
            if 'bit_planes0' in file:
                arrays['change0'] = _decode_perturbation(file, 0)
        np.savez_compressed(path, **arrays)


def read_row_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob('*.npz')}


@pytest.fixture
def format1_rows(tiny_detector, tmp_path, monkeypatch):
    """The rows of a format 1 directory in ``tmp_path``; ``rank`` then has version 99."""
    rows = run_benchmark(tiny_detector, tmp_path, **OPTIONS)['rows']
    convert_to_format1(tmp_path / 'work')
    monkeypatch.setattr(type(build_attack('rank')), 'version', 99)
    return rows


def test_complete_row_of_an_older_algorithm_is_reused_and_labelled(
    tiny_detector, tmp_path, monkeypatch, format1_rows
):
    monkeypatch.delattr(AttackExecutor, 'run')
    row = run_benchmark(tiny_detector, tmp_path, **OPTIONS, save_images=True)['rows'][1]
    assert (row['algorithm_version'], row['current_algorithm_version']) == (1, 99)
    for key in ('ap', 'ap50_interval', 'psnr', 'attack_seconds'):
        assert row[key] == format1_rows[1][key]
    assert len(list((tmp_path / row['images']).iterdir())) == 4
    assert 'algorithm version 1' in (tmp_path / 'report.html').read_text()


def test_incomplete_row_of_an_older_algorithm_is_recomputed(tiny_detector, tmp_path, format1_rows):
    next(tmp_path.glob('work/rank_eps8/*.npz')).unlink()
    old_files = read_row_files(tmp_path / 'work/rank_eps8')
    row = run_benchmark(tiny_detector, tmp_path, **OPTIONS)['rows'][1]
    assert row['algorithm_version'] == 99 and 'current_algorithm_version' not in row
    assert read_row_files(tmp_path / 'work/superseded/rank_eps8') == old_files
    assert not read_row_files(tmp_path / 'work/rank_eps8').items() & old_files.items()


def test_directory_keeps_the_stride_sample_of_format1(tiny_detector, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr('mmdet_sar_adv.evaluation.data.sample_evenly', lambda items, n: items[:n])
        expected = run_benchmark(tiny_detector, tmp_path, attacks=['noise'], limit=7)
    assert run_benchmark(tiny_detector, tmp_path, attacks=['noise'], limit=7) == expected


@given(
    hnp.arrays(np.int16, (3, 5, 1), elements=st.integers(-255, 255) | st.integers(-4, 4))
    | hnp.arrays(st.sampled_from([np.int16, np.uint16]), (2, 3, 2))
)
def test_perturbation_encoding_is_lossless(perturbation):
    decoded = _decode_perturbation(_encode_perturbation(perturbation, 0), 0)
    assert decoded.dtype == perturbation.dtype and np.array_equal(decoded, perturbation)


def test_format1_cache_of_differently_decoded_images_is_refused(
    tiny_detector, tmp_path, format1_rows
):
    path = tmp_path / 'work/clean/scene0.npz'
    with np.load(path) as file:
        arrays = dict(file, energy=2 * file['energy'])
    np.savez(path, **arrays)
    with pytest.raises(InputError, match=r'scene0.png: .* decoded this file differently'):
        run_benchmark(tiny_detector, tmp_path, **OPTIONS)


def test_damaged_cache_file_is_named(tiny_detector, tmp_path, format1_rows):
    path = next(tmp_path.glob('work/rank_eps8/*.npz'))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=f'{path.name}: damaged'):
        run_benchmark(tiny_detector, tmp_path, **OPTIONS)


@pytest.mark.skipif('MMDET_SAR_ADV_STORED' not in os.environ, reason='needs MMDET_SAR_ADV_STORED')
def test_stored_format1_benchmark_is_reused(real_data, real_detectors, tmp_path, monkeypatch):
    stored = Path(os.environ['MMDET_SAR_ADV_STORED'], 'format1/benchmark')
    for path in filter(Path.is_file, stored.rglob('*')):  # without the read-only permissions
        (target := tmp_path / path.relative_to(stored)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    monkeypatch.delattr(AttackExecutor, 'run')
    files = real_detectors / 'retinanet_r18.py', real_detectors / 'retinanet_r18.pth'
    options = dict(attacks=['pgd', 'rank'], steps=2, limit=2, checks=False)
    rows = benchmark(*files, tmp_path, real_data / 'ssdd', 'test_quarter', **options)['rows']
    assert [row.get('algorithm_version') for row in rows] == [None, 1, 1]
    for row, expected in zip(rows, read_json(stored / 'results.json')['rows'], strict=True):
        assert {key: row[key] for key in expected} == expected
    curves = read_json(tmp_path / 'curves.json')
    assert all(entry.pop('sweep') for entry in curves)  # which format 1 lacks
    assert curves == read_json(stored / 'curves.json')
    assert (tmp_path / 'objects.csv').is_file()
