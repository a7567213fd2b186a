import json
import shutil

import pytest
from evaluation_helpers import load_masked_config, read_json, run_benchmark

from mmdet_sar_adv.reporting import format_results
from mmdet_sar_adv.victims import load_config


def run_checks(detector, out, **options):
    defaults = dict(attacks=['pgd'], checks=True, source=(detector.config, detector.checkpoint))
    return run_benchmark(detector, out, **defaults | options)


def get_failed_checks(content):
    failed = {c['check']: c['detail'] for c in content['checks'] if c['status'] == 'failed'}
    assert ('in doubt' in format_results(content) or content['inconclusive']) == bool(failed)
    return failed


def test_unmasked_detector_passes_every_check(tiny_detector, tmp_path):
    content = run_checks(tiny_detector, tmp_path, attacks=['rank'])
    assert {check['status'] for check in content['checks']} == {'passed'}
    assert (len(content['rows']), len(content['check_rows'])) == (2, 4)


@pytest.mark.parametrize(
    ('masking', 'expected'),
    [
        ('zero', {'dead_gradients', 'noise', 'transfer', 'budget'}),
        ('shattered', {'noise', 'transfer', 'budget'}),
        ('misleading', {'one_step', 'noise', 'transfer'}),
    ],
)
def test_checks_fail_on_a_masked_gradient(tiny_detector, tmp_path, masking, expected):
    content = run_checks(tiny_detector, tmp_path, config=load_masked_config(tiny_detector, masking))
    assert get_failed_checks(content).keys() >= expected


def test_convergence_check_fails_with_too_few_steps(tiny_detector, tmp_path):
    attack = dict(type='BIM', steps=2, objective='rank')
    content = run_checks(tiny_detector, tmp_path, attacks=[attack], eps=[12], source=None)
    assert 'convergence' in get_failed_checks(content)


@pytest.mark.parametrize('is_nested', [False, True])
def test_overlap_check_names_training_images(tiny_detector, tmp_path, is_nested):
    data = shutil.copytree(tiny_detector.data, tmp_path / 'data')
    shutil.copy(data / 'images/scene3.png', data / 'images/scene50.png')
    cfg = load_config(tiny_detector.config, {'train_dataloader.dataset.drop_test_copies': False})
    if is_nested:
        first = cfg.train_dataloader.dataset
        concatenated = dict(
            type='ConcatDataset', datasets=[first, dict(first, data_root=str(data))]
        )
        cfg.train_dataloader.dataset = dict(type='RepeatDataset', times=2, dataset=concatenated)
    options = dict(config=cfg, data=None if is_nested else data, attacks=['noise'], source=None)
    detail = get_failed_checks(run_checks(tiny_detector, tmp_path / 'out', **options))['overlap']
    assert '1 of the images are also training images: scene3.png' in detail


def test_clean_metric_near_zero_fails_even_without_checks(tiny_detector, tmp_path):
    data = shutil.copytree(tiny_detector.data, tmp_path / 'data')
    content = read_json(data / 'annotations/test.json')
    for annotation in content['annotations']:
        annotation['bbox'] = [value / 2 for value in annotation['bbox']]
    (data / 'annotations/test.json').write_text(json.dumps(content))
    results = run_benchmark(tiny_detector, tmp_path / 'out', data=data, attacks=['noise'], limit=4)
    assert 'Likely causes' in get_failed_checks(results)['clean_metric']
    assert 'Likely causes' in (tmp_path / 'out/report.html').read_text()
