"""The attack through random variants of a surrogate."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    build_small_victim,
    compute_metrics,
    compute_perturbation,
    create_search,
    get_attacked_scenes,
    run_attack,
)

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.victims import Victim


@pytest.fixture
def sources(tiny_detector):
    return [dict(config=tiny_detector.config, checkpoint=tiny_detector.checkpoint)]


def test_transfer_lowers_ap_and_never_queries_the_victim(victim, scenes, sources):
    def fail(image):
        raise AssertionError('the victim was queried')

    unlabelled = [replace(scene, boxes=None, labels=None) for scene in scenes]
    results = run_attack(Victim(fail), unlabelled, 'transfer', eps=8, steps=15, sources=sources)
    assert {np.abs(compute_perturbation(result)).max() for result in results} == {8}
    pairs = zip(scenes, get_attacked_scenes(results), strict=True)
    attacked = [replace(scene, image=other.image) for scene, other in pairs]
    assert compute_metrics(victim, attacked)['ap50'] < 0.5


@pytest.mark.parametrize('name', ['retinanet', 'faster'])
def test_noise_changes_the_gradient_independently_of_the_batch(scenes, sources, device, name):
    surrogate = build_small_victim(name, 'float32', device=device)

    def compute_cosine(first, second):
        return torch.cosine_similarity(first.flatten(), second.flatten(), 0)

    def compute_last_gradient(noise, batch):
        attack = build_attack(dict(type='Transfer', noise=noise, sources=sources))
        search = create_search(attack, surrogate, batch)
        return attack.compute_gradient(search, search.budget.clean)[-1]

    search = create_search(build_attack('rank'), surrogate, scenes[1:2])
    exact, noisy = search.gradient(search.budget.clean)[1], compute_last_gradient(0.15, scenes[1:2])
    assert compute_cosine(compute_last_gradient(0, scenes[1:2]), exact) > 0.999
    assert compute_cosine(noisy, exact) < 0.9
    assert compute_cosine(compute_last_gradient(0.15, scenes[:2]), noisy) > 0.99


def test_benchmark_gives_its_source_to_transfer(tiny_detector, tmp_path):
    files = tiny_detector.config, tiny_detector.checkpoint
    options = dict(attacks=['transfer'], eps=[8], steps=8, limit=4, checks=False)
    with pytest.raises(InputError, match='pass --source'):
        benchmark(*files, tmp_path, **options)
    clean, row = benchmark(*files, tmp_path, source=files, **options)['rows']
    assert row['attack'] == 'transfer' and row['ap'] < clean['ap'] - 0.2
