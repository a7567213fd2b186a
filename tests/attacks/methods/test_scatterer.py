"""The search for scatterer positions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    compute_metrics,
    compute_perturbation,
    create_search,
    get_attacked_scenes,
    run_attack,
)

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.victims import Victim


@pytest.mark.parametrize('objective', [None, 'loss'])
def test_search_outperforms_random_placement(victim, scenes, objective):
    random, searched = (
        run_attack(victim, scenes[:6], 'scatterer', peak=120, steps=steps, objective=objective)
        for steps in (0, 60)
    )
    random_ap, searched_ap = (
        compute_metrics(victim, get_attacked_scenes(results))['ap']
        for results in (random, searched)
    )
    assert searched_ap < random_ap - 0.1
    for scene, result in zip(scenes[:6], searched, strict=True):
        assert result.markers.shape == (3 * len(scene.boxes), 2)
        assert compute_perturbation(result).min() == 0
        assert not result.invalid_gradient


def test_result_is_independent_of_the_batch(victim, scenes):
    empty = replace(scenes[1], boxes=np.zeros((0, 4)), labels=None)
    (alone,) = run_attack(victim, scenes[:1], 'scatterer', steps=3)
    unchanged, _, batched = run_attack(victim, [empty, *scenes[2::-2]], 'scatterer', steps=3)
    assert batched.markers == pytest.approx(alone.markers, abs=1e-3)
    assert not compute_perturbation(unchanged).any() and not unchanged.invalid_gradient


def test_samples_keep_the_effect_under_position_error_and_speckle(victim, scenes):
    attack = build_attack(dict(type='Scatterer', steps=12, samples=3))
    search = create_search(attack, victim, scenes[:4])
    budget, pixel_search = search.budget, search.with_budget(search.budget.pixel_budget)

    def evaluate_with_new_errors(x):
        error = (2 * budget.draw_noise(torch.rand) - 1) * x.new_tensor([1, 1, 0])
        levels = budget.to_levels(x + error) * budget.pixel_budget.draw_speckle(16)
        return pixel_search.value(levels.clamp(max=255)).mean()

    with torch.no_grad():
        x = attack.search(search)
    baseline = sum(evaluate_with_new_errors(budget.random_point()) for _ in range(3)) / 3
    gain = sum(evaluate_with_new_errors(x) for _ in range(3)) / 3 - baseline
    assert gain > 0.7 * (search.value(x).mean() - baseline) > 0


def test_each_ship_of_a_tiled_scene_is_attacked(victim, scenes):
    tiled = Victim(victim.model, victim.pipeline.transforms, tile=96)
    boxes = np.vstack([scenes[0].boxes, np.add(scenes[1].boxes, [96, 0, 96, 0])])
    scene = Scene(np.hstack([scenes[0].image, scenes[1].image]), boxes)
    random_ap, searched_ap = (
        compute_metrics(
            tiled,
            get_attacked_scenes(run_attack(tiled, [scene], 'scatterer', peak=110, steps=steps)),
        )['ap']
        for steps in (0, 40)
    )
    assert searched_ap < random_ap - 0.1


@pytest.mark.parametrize('setting', [dict(count=0), dict(peak=300), dict(distance=-1), dict(eps=4)])
def test_invalid_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        build_attack(dict(type='Scatterer', **setting))
