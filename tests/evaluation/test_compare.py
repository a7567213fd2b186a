import json
import re
import shutil

import pytest
import torch
from evaluation_helpers import read_json, run_benchmark

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.compat import load_checkpoint_file
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark_suite, compare


@pytest.fixture(scope='module')
def degraded_checkpoint(tiny_detector, tmp_path_factory):
    """A checkpoint whose boxes are shifted horizontally."""
    checkpoint = load_checkpoint_file(tiny_detector.checkpoint)
    checkpoint['state_dict']['bbox_head.retina_reg.bias'][::4] += 0.25
    torch.save(checkpoint, path := tmp_path_factory.mktemp('degraded') / 'degraded.pth')
    return str(path)


@pytest.fixture(scope='module')
def baseline(tiny_detector, tmp_path_factory):
    run_benchmark(tiny_detector, out := tmp_path_factory.mktemp('runs') / 'baseline')
    return out


def test_compare_ranks_with_paired_intervals(
    tiny_detector, baseline, degraded_checkpoint, tmp_path
):
    run_benchmark(tiny_detector, tmp_path / 'degraded', checkpoint=degraded_checkpoint)
    directories, out = [baseline, shutil.copytree(baseline, tmp_path / 'copy')], tmp_path / 'out'
    best, equal, last = compare([tmp_path / 'degraded', *directories], out)['ranking']
    assert [row['detector'] for row in (best, equal, last)] == ['baseline', 'copy', 'degraded']
    assert equal['difference_interval'] == [0, 0]
    assert last['difference_interval'][0] < last['difference'] < last['difference_interval'][1] < 0
    with pytest.raises(InputError, match='is not empty'):
        compare(directories, out)
    expected = (out / 'report.html').read_bytes()
    (out / 'report.html').unlink()
    assert main(['report', str(out)]) == 0
    assert (out / 'report.html').read_bytes() == expected


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(limit=3), 'different images'),
        (dict(eps=[2]), 'share no attack and budget'),
        (dict(attacks=[dict(type='fgsm', region='ships')]), "region='image' and 'ships'"),
    ],
)
def test_compare_refuses_incomparable_runs(tiny_detector, baseline, tmp_path, options, message):
    run_benchmark(tiny_detector, tmp_path, **options)
    with pytest.raises(InputError, match=message):
        compare([baseline, tmp_path])


def test_compare_accepts_minimal_results_and_reports_other_versions(baseline, tmp_path):
    content = read_json(baseline / 'results.json')
    keys = 'attack eps ap ap50 ap75 precision recall success_rate attack_seconds threat settings'
    rows = [{key: row[key] for key in keys.split() if key in row} for row in content['rows']]
    rows[1]['algorithm_version'] = 99
    (tmp_path / 'other').mkdir()
    minimal = dict(format=1, rows=rows, image_count=12, hashes=content['hashes'])
    (tmp_path / 'other/results.json').write_text(json.dumps(minimal))
    out = tmp_path / 'out'
    assert main(['compare', str(baseline), str(tmp_path / 'other'), '--out', str(out)]) == 0
    comparison = read_json(out / 'comparison.json')
    last = comparison['ranking'][1]
    assert (last['difference'], last['difference_interval']) == (0, None)
    assert [(c['check'], c['detector']) for c in comparison['checks']] == [
        ('algorithm_version', 'baseline')
    ]


def test_detector_list_gives_a_transfer_matrix(tiny_detector, degraded_checkpoint, tmp_path):
    paths = dict(a=tiny_detector.checkpoint, b=degraded_checkpoint, c=tiny_detector.checkpoint)
    detectors = [dict(name=k, config=tiny_detector.config, checkpoint=v) for k, v in paths.items()]
    (tmp_path / 'suite.py').write_text(
        f'detectors = {detectors}\nattack = dict(type="FGSM", eps=8)'
    )
    (transfer,) = benchmark_suite(
        tmp_path / 'suite.py', tmp_path / 'out', checks=False, require='ap50>0'
    )['transfer']
    ap50 = transfer['ap50']
    assert ap50['a']['c'] == ap50['a']['a']
    rows = read_json(tmp_path / 'out/b/results.json')['rows']
    assert {row['attack']: row['ap50'] for row in rows[1:]} == {
        'fgsm': ap50['b']['b'],
        'fgsm-from-a': ap50['a']['b'],
        'fgsm-from-c': ap50['c']['b'],
    }
    assert rows[1]['ap'] != rows[2]['ap']
    assert 'scored on b' in (tmp_path / 'out/comparison/report.html').read_text()
    assert (tmp_path / 'out/comparison/plots/transfer-fgsm_eps8.pdf').is_file()
    markdown = (tmp_path / 'out/comparison/comparison.md').read_text()
    assert markdown.startswith('# Unchecked')
    matrix = markdown.partition('AP50 by detector and attack')[2].partition('##')[0]
    assert re.search(rf'\| b +\| {rows[0]["ap50"]:.3f} +\| {ap50["b"]["b"]:.3f}', matrix)
    assert 'fgsm (eps 8): norm linf, region image, objective loss, steps 1' in matrix
    lines = read_json(tmp_path / 'out/comparison/comparison.json')['requirements']
    assert {line['detector']: line['value'] for line in lines} == {k: ap50[k][k] for k in 'abc'}
