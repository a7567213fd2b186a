from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import compute_perturbation, run_attack
from raster_helpers import write_with_tifffile

from mmdet_sar_adv.datasets import ImageRecord
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.threats import ThreatModel, build_budget


def add_chroma_noise(scene):
    image = scene.image.copy()
    image[::3, ::2, 0] += 1
    image[40:44, 40:44, 2] = 250
    return replace(scene, image=image)


def test_chroma_noise_keeps_one_perturbation_for_all_channels(victim, scenes):
    noisy, grey = run_attack(victim, [add_chroma_noise(scenes[0]), scenes[0]], 'rank', steps=2)
    delta = compute_perturbation(noisy)
    assert noisy.shared_channels and grey.shared_channels
    assert (delta == delta[..., :1]).all() and np.abs(delta).max() == 4


@pytest.mark.parametrize('gains', [(1, 0.9, 0.8), (0.08, 0.02, 0.05)], ids=['bright', 'dark'])
def test_colour_composites_keep_independent_channels(victim, scenes, gains):
    scene = replace(scenes[0], image=(scenes[0].image * gains).astype(np.uint8))
    (result,) = run_attack(victim, [scene], 'noise')
    delta = compute_perturbation(result)
    assert not result.shared_channels and (delta[..., 0] != delta[..., 1]).mean() > 0.5


def test_eps_below_one_stored_count_names_the_smallest_usable_eps(victim, scenes, tmp_path):
    write_with_tifffile(tmp_path / 'a.tif', scenes[0].image[..., 0].astype(np.uint16) // 4)
    scene = replace(
        ImageRecord.from_instances(tmp_path / 'a.tif', []).load(victim.loader),
        boxes=scenes[0].boxes,
        labels=None,
    )
    step = scene.quantization_step
    minimum = int(np.ceil(step))
    with pytest.raises(InputError, match=rf"'a'.*smallest usable eps is {minimum}$"):
        run_attack(victim, [scene], 'fgsm', eps=minimum - 1)
    (result,) = run_attack(victim, [scene], 'fgsm', eps=minimum + 1)
    assert result.effective_eps == pytest.approx(step, abs=1e-3)
    assert abs(np.abs(compute_perturbation(result)).max() - step) < 1


def test_fractional_eps_reports_the_effective_one(scenes):
    assert run_attack(None, scenes[:1], 'noise', eps=2.5)[0].effective_eps == 2


def test_decibel_eps_that_rounds_to_nothing_is_refused(scenes):
    with pytest.raises(InputError, match=r'smallest usable eps is 0\.0[4-9]'):
        run_attack(None, scenes[:1], 'noise', eps=0.01, norm='db')


@pytest.mark.parametrize(
    ('eps', 'advice'), [(8 / 255, 'write eps=8, not 8/255'), (0.5, 'use eps=1 or more')]
)
def test_eps_below_one_level_gets_matching_advice(eps, advice):
    with pytest.raises(InputError, match=advice):
        ThreatModel(eps)


@pytest.mark.parametrize('norm', ['linf', 'l2', 'db'])
def test_budget_projects_each_step_and_rejects_nan(scenes, device, norm):
    budget = build_budget(ThreatModel(4, norm), scenes[:2], [0, 1], torch.device(device))
    gradient = torch.ones_like(budget.clean)
    one, many = (budget.step(budget.clean, gradient, size) for size in (1, 50))
    assert (one > budget.clean).any()
    torch.testing.assert_close(many, one, atol=1 if norm == 'db' else 1e-3, rtol=0)
    with pytest.raises(RuntimeError, match=r"'scene0'.*exceeds eps=4"):
        budget.to_scenes(one * torch.nan)
