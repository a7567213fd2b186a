"""Properties of every attack."""

import copy

import numpy as np
import pytest
from helpers import (
    compute_attacked_metrics,
    compute_metrics,
    compute_perturbation,
    get_attacked_scenes,
    run_attack,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mmdet_sar_adv.attacks import AttackExecutor, build_attack
from mmdet_sar_adv.cli.parser import ATTACK_NAMES
from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.registry import ATTACKS, get_init_parameter_names

# replay generates no images, scatterer has no Lp budget, and transfer needs a surrogate.
NAMES = [name for name in ATTACK_NAMES.split() if name not in ('replay', 'scatterer', 'transfer')]
SHORT_SETTINGS = dict(steps=2, iterations=2, rounds=1, samples=2, searches=1, images=1)
# Weak attacks get a larger budget, and must still outperform noise of that size.
BUDGETS = dict(noise=80, speckle=80, square=16, substitute=16, advgan=16, tim=12)


def build_short_attack(name, **threat):
    accepted = get_init_parameter_names(type(build_attack(name)))
    options = {key: value for key, value in SHORT_SETTINGS.items() if key in accepted}
    return build_attack(dict(type=name, **threat, **options))


def test_help_lists_every_attack():
    classes = ATTACKS.module_dict.items()
    shipped = [name for name, cls in classes if cls.__module__.startswith('mmdet_sar_adv.')]
    assert sorted(ATTACK_NAMES.split()) == sorted(map(str.lower, shipped))


@pytest.mark.parametrize('name', NAMES)
def test_attack_lowers_ap_and_is_not_modified(name, victim, scenes, clean):
    eps = BUDGETS.get(name, 8)
    attack = build_attack(dict(type=name, eps=eps, **(dict(looks=1) if name == 'speckle' else {})))
    state = copy.copy(vars(attack))
    executor = AttackExecutor(
        attack, victim, lambda _: list(map(generate_synthetic_scene, range(100, 164)))
    )
    baseline = clean
    if attack.needs_victim:
        baseline = compute_attacked_metrics(victim, scenes, 'noise', eps=eps)
    metrics = compute_metrics(victim, get_attacked_scenes(executor.run(scenes)))
    assert metrics['ap50'] < baseline['ap50'] - 0.05
    assert metrics['ap'] < baseline['ap'] - 0.05
    assert vars(attack) == state


@st.composite
def generate_images(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    shape = draw(st.integers(20, 70)), draw(st.integers(20, 70)), draw(st.sampled_from([1, 3]))
    image = np.broadcast_to(rng.normal(100, 120, shape).clip(0, 255), (*shape[:2], 3))
    return image.astype(draw(st.sampled_from([np.uint8, np.float32])))


@pytest.mark.parametrize('name', NAMES)
@settings(max_examples=8)
@given(
    image=generate_images(),
    eps=st.sampled_from([1, 2.5, 4, 16]),
    norm=st.sampled_from(['linf', 'l2', 'db']),
    region=st.sampled_from(['image', 'ships', 'background']),
)
def test_result_is_within_the_threat_model(name, victim, image, eps, norm, region):
    assume((name, norm) != ('art', 'db'))
    eps *= 10 if norm == 'l2' else 1
    scene = Scene(image, np.array([[4, 5, 17, 15]]))
    (result,) = build_short_attack(name, eps=eps, norm=norm, region=region)(victim, [scene])
    inside = np.zeros(scene.size, bool)
    inside[5:15, 4:17] = True
    forbidden = dict(image=inside & ~inside, ships=~inside, background=inside)[region]
    for attacked in (result.attacked.image, *(other.image for other in result.candidates)):
        delta = attacked.astype(float) - image
        assert (attacked.shape, attacked.dtype) == (image.shape, image.dtype)
        assert 0 <= attacked.min() <= attacked.max() <= 255
        if is_grey := len(scene.to_chw()) == 1:
            assert (attacked == attacked[..., :1]).all()
        tolerance = 0 if image.dtype == np.uint8 else 1e-3
        if norm == 'linf':
            assert np.abs(delta).max() <= eps + tolerance
        elif norm == 'l2':
            assert np.linalg.norm(delta[..., 0] if is_grey else delta) <= eps + tolerance
        else:
            gain = 10 ** (eps / 20)
            assert ((attacked <= image * gain + 1e-3) & (attacked >= image / gain - 1e-3)).all()
        assert not delta[forbidden].any()


@pytest.mark.parametrize(
    'threat',
    [
        dict(eps=500, norm='l2'),
        dict(eps=1.5, norm='db'),
        dict(eps=16, region='ships'),
        dict(eps=16, region='background'),
        dict(eps=8, space='input'),
    ],
)
def test_rank_lowers_ap_under_every_threat_model(threat, victim, scenes, clean):
    assert compute_attacked_metrics(victim, scenes, 'rank', **threat)['ap50'] < clean['ap50'] - 0.2


def test_input_space_has_independent_float_channels(victim):
    scene = generate_synthetic_scene(0, size=128)
    delta = compute_perturbation(run_attack(victim, [scene], 'bim', eps=0.5, space='input')[0])
    assert delta.shape == (96, 96, 3)
    assert np.abs(delta).max() == pytest.approx(0.5, abs=1e-4)
    assert (delta[..., 0] != delta[..., 1]).any()


def test_diffuse_l2_perturbation_survives_rounding(victim, scenes):
    (result,) = run_attack(victim, scenes[:1], 'fgsm', eps=10, norm='l2')
    assert 9.5 < np.linalg.norm(compute_perturbation(result)[..., 0]) <= 10


@pytest.mark.parametrize('name', ['noise', 'speckle', 'pgd', 'naa', 'square'])
def test_randomness_depends_only_on_seed_and_key(name, victim, scenes):
    attack = build_short_attack(name, batch_size=1)
    alone = compute_perturbation(attack(victim, scenes[:1], seed=1)[0])
    assert np.array_equal(compute_perturbation(attack(victim, scenes[2::-1], seed=1)[2]), alone)
    assert not np.array_equal(compute_perturbation(attack(victim, scenes[:1], seed=2)[0]), alone)


@pytest.mark.parametrize(
    ('config', 'message'),
    [
        (dict(type='PGD', eps=8 / 255), 'write eps=8, not 8/255'),
        (dict(type='PGD', eps=8 / 255, space='input'), 'write eps=8, not 8/255'),
        (dict(type='PGD', eps=8, step_size=2 / 255), 'step_size=0.007843 is too small'),
        (dict(type='PGD', eps=-1), 'eps=-1'),
        (dict(type='PGD', eps=float('nan')), 'eps=nan'),
        (dict(type='PGD', steps=0), 'steps=0'),
        (dict(type='PGD', norm='l1'), 'choose from linf, l2, db'),
        (dict(type='PGD', epsilon=4), "no setting 'epsilon'"),
        (dict(type='PDG'), "Unknown attack 'PDG'"),
        (dict(type='PGD', objective='mislabel'), 'needs two classes or more'),
        (dict(type='PGD', objective=dict(type='Loss', terms='mask')), 'are: loss_cls, loss_bbox'),
    ],
)
def test_invalid_settings_raise_an_error_with_the_cause(config, message, victim, scenes):
    with pytest.raises(InputError, match=message):
        build_attack(config)(victim, scenes[:1])
