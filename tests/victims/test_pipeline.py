"""The differentiable input equals the output of the test pipeline."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import build_small_victim, compute_perturbation, create_search, run_attack
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import Victim

RESIZES = [
    dict(type='FixShapeResize', width=96, height=80, keep_ratio=True, pad_val=dict(img=114)),
    *(
        dict(type='Resize', scale=(96, 80), keep_ratio=True, backend=backend, interpolation=name)
        for backend in ('cv2', 'pillow')
        for name in (
            'nearest',
            'bilinear',
            'bicubic',
            'lanczos',
            'area' if backend == 'cv2' else 'box',
        )
    ),
]


def assert_input_matches_pipeline(victim, scenes):
    search = create_search(build_attack('fgsm'), victim, scenes)
    actual = search.batch.preprocess(search.budget.render(search.budget.clean))
    images = [torch.tensor(victim.pipeline(scene.image)[0]).permute(2, 0, 1) for scene in scenes]
    expected = victim.model.data_preprocessor(dict(inputs=images))['inputs']
    level = 1 / getattr(victim.model.data_preprocessor, 'std', torch.ones(1)).min()
    assert (actual - expected).abs().max() <= 1.01 * level  # OpenCV resizes in fixed point


@pytest.mark.parametrize(
    'resize', RESIZES, ids=lambda r: f'{r.get("backend")}-{r.get("interpolation")}'
)
@settings(max_examples=12)
@given(
    sizes=st.lists(st.tuples(st.integers(20, 300), st.integers(20, 300)), min_size=1, max_size=3)
)
def test_resize_is_within_one_level_of_the_pipeline(victim, resize, sizes):
    rng = np.random.default_rng(0)
    scenes = [Scene(rng.integers(60, 200, size, np.uint8), np.zeros((0, 4))) for size in sizes]
    assert_input_matches_pipeline(Victim(victim.model, [resize]), scenes)


@pytest.mark.parametrize(
    'preprocessor',
    [
        dict(mean=None, std=None),
        dict(mean=[1, 50, 90], std=[1, 20, 60], bgr_to_rgb=True, pad_value=7),
        dict(bgr_to_rgb=False),
    ],
)
@pytest.mark.parametrize('name', ['retinanet', 'yolox', 'centernet'])
def test_normalization_and_padding_match_the_preprocessor(name, preprocessor, scenes):
    victim = build_small_victim(name, options={'model.data_preprocessor': preprocessor})
    grey = replace(scenes[3], image=scenes[3].image[:80])
    colour = replace(grey, image=(grey.image * (1, 0.9, 0.8)).astype(np.uint8))
    (result,) = run_attack(victim, [colour], 'pgd', steps=2, random_start=True)
    assert_input_matches_pipeline(victim, [result.attacked])
    assert_input_matches_pipeline(victim, [grey])
    assert np.abs(compute_perturbation(result)).max() == 4


def test_pipeline_that_is_not_a_resize_needs_input_space(victim, scenes):
    flipping = Victim(victim.model, [dict(type='RandomFlip', prob=1.0)])
    with pytest.raises(InputError, match=r'\(RandomFlip\) does more than resize and pad'):
        run_attack(flipping, scenes[:1], 'fgsm')
    assert compute_perturbation(run_attack(flipping, scenes[:1], 'fgsm', space='input')[0]).any()
