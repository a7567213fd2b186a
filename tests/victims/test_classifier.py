"""A chip classifier, in every interface that accepts a detector."""

import json
import re

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    FAST,
    ROOT,
    build_train_config,
    compute_perturbation,
    get_attacked_scenes,
    snapshot_model_state,
)
from torch.utils.flop_counter import FlopCounterMode

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.datasets import MSTARDataset, Scene, get_image_records
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark, compare
from mmdet_sar_adv.victims import load_config, load_victim
from mmdet_sar_adv.victims.loading import build_model


@pytest.fixture(scope='module')
def victim(classifier, device):
    return load_victim(classifier.config, classifier.checkpoint, device)


@pytest.fixture(scope='module')
def chips(classifier, victim):
    records = get_image_records(MSTARDataset(classifier.data, split='test'))
    return [record.load(victim.loader) for record in records]


def predict_labels(victim, chips):
    return np.concatenate([detections.labels for detections in victim.detect(chips)])


def get_labels(chips):
    return np.concatenate([chip.labels for chip in chips])


def test_training_log_matches_victim_accuracy(classifier, victim, chips):
    assert classifier.top1 > 90
    assert classifier.top1 == pytest.approx(
        100 * np.mean(predict_labels(victim, chips) == get_labels(chips))
    )


@pytest.mark.parametrize(
    'name', ['fgsm', 'bim', 'pgd', 'mi', 'sini', 'naa', 'rank', 'apgd', 'auto', 'cw', 'dag']
)
def test_attacks_lower_accuracy_and_change_only_the_crop(victim, chips, name):
    before = snapshot_model_state(victim.model)
    results = build_attack(dict(type=name, eps=12))(victim, chips)
    assert np.mean(predict_labels(victim, get_attacked_scenes(results)) == get_labels(chips)) < 0.4
    for result in results:
        difference = compute_perturbation(result)
        assert np.abs(difference).max() <= 12
        difference[victim.get_crop_window(result.clean)] = 0
        assert not difference.any()
    assert snapshot_model_state(victim.model) == before


def test_substitute_outperforms_noise(victim, chips):
    accuracy = {}
    for name in ('substitute', 'noise'):
        results = build_attack(dict(type=name, eps=16))(victim, chips)
        accuracy[name] = np.mean(
            predict_labels(victim, get_attacked_scenes(results)) == get_labels(chips)
        )
    assert accuracy['substitute'] < accuracy['noise'] - 0.2


@pytest.mark.parametrize('target', [1, 'next'])
def test_cw_reaches_its_target_with_a_small_norm(victim, chips, target):
    results = build_attack(dict(type='CW', eps=255, target=target))(victim, chips)
    expected = (get_labels(chips) + 1) % 3 if target == 'next' else target
    assert (predict_labels(victim, get_attacked_scenes(results)) == expected).all()
    assert np.median([np.linalg.norm(compute_perturbation(result)) for result in results]) < 4 * 32


def test_unlabelled_chip_changes_its_prediction(victim, chips):
    (result,) = build_attack(dict(type='PGD', eps=16))(victim, [Scene(chips[0].image)])
    assert predict_labels(victim, [result.attacked]) != predict_labels(victim, chips[:1])


@pytest.mark.parametrize(
    ('settings', 'message'),
    [(dict(type='CW', target=3), 'target'), (dict(type='PGD', region='ships'), 'needs boxes')],
)
def test_invalid_settings_raise_an_error_with_the_cause(victim, chips, settings, message):
    with pytest.raises(InputError, match=message):
        build_attack(settings)(victim, chips[:1])


def test_training_hook_raises_robust_accuracy(classifier, tmp_path):
    eval_hook = dict(type='AdversarialEvalHook', attack=dict(type='PGD', eps=6, steps=4))
    plain = runs.test(
        build_train_config(classifier, tmp_path / 'plain', eval_hook), classifier.checkpoint
    )
    assert plain['adv/accuracy/top1'] < plain['accuracy/top1'] - 30
    hub = runs.train(
        build_train_config(classifier, tmp_path / 'hard', FAST, eval_hook, iterations=120)
    ).message_hub
    assert hub.get_scalar('val/adv/accuracy/top1').current() > plain['adv/accuracy/top1'] + 20
    assert list((tmp_path / 'hard').glob('best_*.pth'))


def test_benchmark_reports_accuracy(classifier, victim, chips, tmp_path):
    attacks = [dict(type='PGD', eps=12), dict(type='CW', eps=64, target='next')]
    files = classifier.config, classifier.checkpoint
    clean, pgd, cw = benchmark(*files, tmp_path / 'a', attacks=attacks, save_images=True)['rows']
    assert 100 * clean['accuracy'] == pytest.approx(classifier.top1)
    assert pgd['accuracy'] < 0.3 and cw['target_rate'] == 1
    directory = tmp_path / 'a' / pgd['images']
    saved = [Scene(cv2.imread(str(directory / f'{chip.key}.png'), 0)) for chip in chips]
    assert np.mean(predict_labels(victim, saved) == get_labels(chips)) == pytest.approx(
        pgd['accuracy']
    )
    assert 'AP50' not in re.sub('base64,[^"]*', '', (tmp_path / 'a/report.html').read_text())
    again = [attacks[0], dict(type='Replay', eps=12, images=str(directory))]
    replayed = benchmark(*files, tmp_path / 'b', attacks=again, checks=False)['rows'][-1]
    assert replayed['accuracy'] == pgd['accuracy']
    assert len(compare([tmp_path / 'a', tmp_path / 'b'], tmp_path / 'both')['ranking']) == 2


def test_attacked_copy_is_readable(classifier, tmp_path):
    files, copy = [classifier.config, classifier.checkpoint], str(tmp_path / 'copy')
    assert not main(['attack', *files, '--data', classifier.data, '--eps', '12', '--out', copy])
    quick = ['--attack', 'noise', '--no-checks', '--out', str(tmp_path / 'out')]
    assert not main(['benchmark', *files, '--data', copy, *quick])
    results = json.loads((tmp_path / 'out/results.json').read_text())
    assert results['image_count'] == 24 and results['rows'][0]['accuracy'] < 0.3


@pytest.mark.parametrize('path', sorted(ROOT.glob('configs/mstar/*.py')), ids=lambda p: p.stem)
def test_shipped_configs_are_within_the_papers_cost(path):
    cfg = load_config(path)
    assert path.stem.endswith(f'_{cfg.train_dataloader.dataset.shots}shot')
    side = cfg.test_dataloader.dataset.pipeline[1].crop_size
    with FlopCounterMode(display=False) as counter:
        assert build_model(cfg).eval()(torch.rand(1, 1, side, side)).shape == (1, 10)
    assert 0 < counter.get_total_flops() < 0.16e9
