import copy
import random

import numpy as np
import pytest
from art.attacks import evasion
from helpers import build_small_victim, snapshot_model_state

from mmdet_sar_adv.art import MMDetEstimator
from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import load_victim


def build_art_batch(scenes, channels=3):
    x = np.stack([scene.image.transpose(2, 0, 1)[:channels] for scene in scenes]).astype(np.float32)
    ground_truths = [scene.get_ground_truth() for scene in scenes]
    return x, [
        dict(boxes=boxes, labels=labels, scores=np.ones(len(boxes), np.float32))
        for boxes, labels in ground_truths
    ]


@pytest.mark.parametrize(
    ('name', 'art_class', 'options'),
    [
        ('FGSM', evasion.FastGradientMethod, {}),
        ('BIM', evasion.BasicIterativeMethod, dict(eps_step=0.4, max_iter=10, verbose=False)),
        ('MI', evasion.MomentumIterativeMethod, dict(eps_step=0.4, max_iter=10, verbose=False)),
    ],
)
def test_attacks_match_art(tiny_detector, scenes, name, art_class, options):
    victim = load_victim(tiny_detector.config, tiny_detector.checkpoint, precision='float32')
    x, y = build_art_batch(scenes[:1], channels=1)
    expected = art_class(MMDetEstimator(victim, x.shape[1:]), eps=4, **options).generate(
        x, np.array(y)
    )
    (result,) = build_attack(dict(type=name, eps=4))(victim, [Scene(x[0, 0], scenes[0].boxes)])
    assert np.abs(expected - x).mean() > 1
    assert (np.abs(result.attacked.image - expected[0, 0]) < 1e-3).mean() > 0.999


@pytest.mark.parametrize('name', ['tiny_detector', 'faster', 'detr'])
@pytest.mark.parametrize('channels_first', [True, False])
def test_art_pgd_raises_the_loss_and_changes_neither_model_nor_labels(
    victim, scenes, name, channels_first
):
    victim = victim if name == 'tiny_detector' else build_small_victim(name)
    x, y = build_art_batch(scenes[:2])
    x = x if channels_first else x.transpose(0, 2, 3, 1)
    before, labels = snapshot_model_state(victim.model), copy.deepcopy(y)
    estimator = MMDetEstimator(victim, x.shape[1:], channels_first)
    result = evasion.ProjectedGradientDescent(
        estimator, eps=4, eps_step=1, max_iter=4, verbose=False
    ).generate(x, y)
    assert estimator.compute_loss(result, y) > estimator.compute_loss(x, y)
    assert snapshot_model_state(victim.model) == before
    np.testing.assert_equal(y, labels)


@pytest.mark.parametrize('name', ['DPatch', 'RobustDPatch', 'AdversarialPatchPyTorch'])
def test_art_patches_raise_the_loss(victim, scenes, name):
    np.random.seed(0)
    x, y = build_art_batch(scenes[:1])
    estimator = MMDetEstimator(victim, x.shape[1:])
    location = {} if name == 'DPatch' else dict(patch_location=(30, 30))
    extra_options = dict(
        AdversarialPatchPyTorch=dict(
            optimizer='pgd', targeted=False, rotation_max=0, patch_type='square'
        )
    )
    attack = getattr(evasion, name)(
        estimator,
        patch_shape=(3, 32, 32),
        learning_rate=8.0,
        max_iter=12,
        batch_size=1,
        verbose=False,
        **location,
        **extra_options.get(name, {}),
    )

    def compute_loss():
        np.random.seed(0), random.seed(0)
        patched = (
            attack.apply_patch(x, scale=1.0) if name in extra_options else attack.apply_patch(x)
        )
        return estimator.compute_loss(patched, y)

    before = compute_loss()
    np.random.seed(0), random.seed(0)
    attack.generate(x, None if name == 'RobustDPatch' else y)
    assert compute_loss() > before


@pytest.mark.parametrize(
    ('attack', 'message'),
    [
        ('Nothing', 'no attack named'),
        ('DeepFool', 'refuses a detector'),
        ('DPatch', 'makes a patch'),
    ],
)
def test_unsupported_art_attack_raises_an_error_with_the_cause(victim, attack, message):
    with pytest.raises(InputError, match=message):
        build_attack(dict(type='ART', attack=attack)).validate(victim)


def test_l2_is_refused_for_an_art_attack_without_a_norm():
    with pytest.raises(InputError, match="BasicIterativeMethod does not support norm='l2'"):
        build_attack(dict(type='ART', attack='BasicIterativeMethod', norm='l2', eps=300))


def test_clip_values_can_be_set(victim, scenes):
    x, y = build_art_batch(scenes[:1])
    estimator = MMDetEstimator(victim, x.shape[1:])
    estimator.set_params(clip_values=(0, 100))
    attack = evasion.FastGradientMethod(estimator, eps=4)
    assert attack.generate(x.clip(0, 100), np.array(y)).max() == 100
