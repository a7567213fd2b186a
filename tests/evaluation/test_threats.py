"""Threats beyond Lp balls through the benchmark, the exported copy and the hooks."""

import base64
import json

import cv2
import numpy as np
import pytest
from helpers import build_train_config, train_and_record_batches

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.engine import AdversarialEvalHook, runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark

CAVEAT = 'has not been physically validated'


def select_top_rows(image, boxes):
    return np.indices(image.shape[:2])[0] < 48


def test_scatterer_row_has_a_baseline_markers_and_a_caveat(tiny_detector, tmp_path, capsys):
    files = [tiny_detector.config, tiny_detector.checkpoint]
    options = ['--attack', 'scatterer', '--eps', '8', '--steps', '15', '--limit', '6']
    assert main(['benchmark', *files, *options, '--out', str(tmp_path)]) == 0
    results = json.loads((tmp_path / 'results.json').read_text())
    clean, searched, random = results['rows']
    assert [row['attack'] for row in (searched, random)] == ['scatterer', 'scatterer-random']
    assert searched['threat'] == random['threat'] and searched['eps'] == 255
    assert searched['ap'] < random['ap'] < clean['ap']
    statuses = {check['check']: check['status'] for check in results['checks']}
    assert (statuses['noise'], statuses['budget']) == ('passed', 'skipped')
    assert CAVEAT in capsys.readouterr().out
    for name in ('report.html', 'results.md', 'results.tex', 'results.json', 'results.csv'):
        assert CAVEAT in (tmp_path / name).read_text(), name

    panels = json.loads((tmp_path / 'work/examples.json').read_text())['images'][0]['panels']
    has_markers = []
    for panel in panels.values():
        pixels = cv2.imdecode(np.frombuffer(base64.b64decode(panel), np.uint8), 1).astype(int)
        has_markers.append((pixels[..., [0, 2]].min(2) - pixels[..., 1] > 60).any())
    assert has_markers == [False, True, False]


def test_scatterers_work_on_chips_and_in_an_exported_copy(classifier, tmp_path):
    files = [classifier.config, classifier.checkpoint]
    options = dict(attacks=['scatterer'], steps=20, limit=9, checks=False)
    clean, searched, random = benchmark(*files, tmp_path / 'a', **options)['rows']
    assert searched['accuracy'] < min(random['accuracy'], clean['accuracy'] - 0.3)
    options = ['--attack', 'scatterer', '--steps', '1', '--data', classifier.data]
    assert main(['attack', *files, *options, '--out', str(tmp_path / 'b')]) == 0
    assert CAVEAT in json.loads((tmp_path / 'b/attack.json').read_text())['threat']['caveat']


def test_hooks_train_and_validate_on_scatterers(tiny_detector, tmp_path, monkeypatch):
    attack = dict(type='Scatterer', steps=3)
    hooks = [dict(type=f'Adversarial{kind}Hook', attack=attack) for kind in ('Training', 'Eval')]
    cfg = build_train_config(tiny_detector, tmp_path, *hooks, iterations=1)
    perturbations = [delta for _, delta in train_and_record_batches(cfg, monkeypatch)]
    assert min(delta.min() for delta in perturbations) == 0
    assert max(delta.max() for delta in perturbations) > 150
    metrics = runs.test(cfg, tiny_detector.checkpoint)
    assert metrics['adv/coco/bbox_mAP'] < metrics['coco/bbox_mAP'] - 0.2


def test_benchmark_stores_a_mask_and_refuses_a_changed_one(tiny_detector, tmp_path):
    def run(region, name):
        attacks = [dict(type='FGSM', eps=8, region=region)]
        files = tiny_detector.config, tiny_detector.checkpoint
        return benchmark(*files, tmp_path / name, attacks=attacks, limit=3, checks=False)['rows']

    mask = select_top_rows(np.zeros((96, 96)), None).astype(np.uint8)
    cv2.imwrite(str(path := tmp_path / 'mask.png'), mask)
    (clean, from_file), (_, from_function) = run(path, 'file'), run(select_top_rows, 'function')
    assert from_file['ap'] == from_function['ap'] < clean['ap']
    assert from_function['threat']['region'].endswith(':select_top_rows')
    assert f'inside the mask {path}' in (tmp_path / 'file/report.html').read_text()
    cv2.imwrite(str(path), 1 - mask)
    with pytest.raises(InputError, match='source file'):
        run(path, 'file')
    with pytest.raises(InputError, match='top level of a module'):
        run(lambda image, boxes: mask, 'lambda')


def test_rap_row_names_its_psnr_floor(tiny_detector, tmp_path):
    files, attacks = (
        (tiny_detector.config, tiny_detector.checkpoint),
        ['rap', dict(type='RAP', eps=2)],
    )
    results = benchmark(*files, tmp_path, attacks=attacks, limit=3)
    _, uncapped, capped = results['rows']
    assert (uncapped['eps'], uncapped['threat']['min_psnr']) == (255, 30)
    assert 30 <= uncapped['psnr'] < capped['psnr']
    assert {c['status'] for c in results['checks'] if c['check'] in ('noise', 'one_step')} == {
        'skipped'
    }
    report = (tmp_path / 'results.md').read_text()
    assert 'with changes of up to a PSNR floor of 30 dB' in report
    assert '2 grey levels a pixel and a PSNR floor of 30 dB' in report


@pytest.mark.parametrize(
    ('attack', 'expected'),
    [
        (dict(type='Scatterer', steps=1), 'Scatterer'),
        (dict(type='RAP', steps=1), 'RAP'),
        (dict(type='FGSM', region=select_top_rows.__module__ + ':select_top_rows'), 'RankAttack'),
    ],
)
def test_default_validation_keeps_the_training_threat(tiny_detector, tmp_path, attack, expected):
    hook = dict(type='AdversarialTrainingHook', attack=attack)
    runner = runs.train(
        build_train_config(tiny_detector, tmp_path, hook, iterations=1, validate=True)
    )
    (eval_hook,) = (hook for hook in runner.hooks if isinstance(hook, AdversarialEvalHook))
    assert type(eval_hook.attack).__name__ == expected
    assert eval_hook.attack.describe_threat() == build_attack(attack).describe_threat()
