"""Each update rule against a direct calculation of its paper's formula, on a smooth function."""

import numpy as np
import pytest
import torch
from scipy import signal, stats

from mmdet_sar_adv.attacks import Search, build_attack
from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.threats import build_budget

RNG, EPS = np.random.default_rng(0), 4
CLEAN = RNG.uniform(50, 200, (24, 24)).astype(np.float32)
WEIGHTS, PHASES = RNG.uniform(0.5, 2, CLEAN.shape), RNG.uniform(0, 6, CLEAN.shape)


def compute_value(x):
    return (WEIGHTS * np.sin(x / 2 + PHASES)).sum()


def compute_gradient(x):
    return WEIGHTS * np.cos(x / 2 + PHASES) / 2


def project(x):
    return x.clip(CLEAN - EPS, CLEAN + EPS)


def create_search(attack):
    def objective(batch, pixels, targets):
        terms = torch.from_numpy(WEIGHTS) * (pixels / 2 + torch.from_numpy(PHASES)).sin()
        return terms.sum((1, 2, 3)).float()

    budget = build_budget(attack.threat, [Scene(CLEAN)], [0], torch.device('cpu'))
    return Search(None, budget, objective)


def assert_matches(expected, attack):
    search = create_search(attack)
    search.objective.at_progress = lambda progress: search.objective
    actual = attack.search(search)[0, 0].numpy()
    assert np.abs(expected - CLEAN).mean() > 0.5
    assert (np.abs(actual - expected) < 0.01).mean() > 0.99  # float32 may flip a sign


def compute_scale_invariant_gradient(x):
    return sum(compute_gradient((x - 127.5) / 2**i + 127.5) / 2**i for i in range(5)) / 5


def compute_translation_invariant_gradient(x):
    kernel = np.outer(*[stats.norm.pdf(np.linspace(-3, 3, 15))] * 2)
    return signal.convolve2d(compute_gradient(x), kernel / kernel.sum(), 'same')


@pytest.mark.parametrize(
    ('name', 'looks_ahead', 'gradient_function'),
    [
        ('mi', False, compute_gradient),
        ('ni', True, compute_gradient),
        ('sini', True, compute_scale_invariant_gradient),
        ('tim', False, compute_translation_invariant_gradient),
    ],
)
def test_momentum_rules(name, looks_ahead, gradient_function):
    x, momentum, alpha = CLEAN, 0, EPS / 10
    for _ in range(10):
        gradient = gradient_function(x + looks_ahead * alpha * momentum)
        momentum = momentum + gradient / np.abs(gradient).mean()
        x = project(x + alpha * np.sign(momentum))
    assert_matches(x, build_attack(name))


def test_pgd_rule():
    attack = build_attack(dict(type='PGD', random_start=True, step_size=0.7))
    x = create_search(attack).budget.random_point()[0, 0].numpy()
    for _ in range(10):
        x = project(x + 0.7 * np.sign(compute_gradient(x)))
    assert_matches(x, attack)


def test_dag_rule():
    x = CLEAN
    for _ in range(20):
        x = project(x + 0.5 * compute_gradient(x) / np.abs(compute_gradient(x)).max())
    assert_matches(x, build_attack(dict(type='DAG', step_size=0.5)))


def run_apgd(x, checkpoints=(5, 9, 12, 14, 16, 18, 19), steps=20):
    """Algorithm 1 of Croce and Hein, with the checkpoints of 20 steps."""
    previous, best, eta, increase_count = x, x, 2 * EPS, 0
    checkpoint, checkpoint_value, was_halved = 0, compute_value(x), False
    for step in range(1, steps + 1):
        z = project(x + eta * np.sign(compute_gradient(x)))
        z = z if step == 1 else project(x + 0.75 * (z - x) + 0.25 * (x - previous))
        increase_count += compute_value(z) > compute_value(x)
        previous, x, best = x, z, max(best, z, key=compute_value)
        if step in checkpoints:
            is_stalled = not was_halved and compute_value(best) == checkpoint_value
            was_halved = increase_count < 0.75 * (step - checkpoint) or is_stalled
            eta, x = (eta / 2, best) if was_halved else (eta, x)
            checkpoint, checkpoint_value, increase_count = step, compute_value(best), 0
    return best


@pytest.mark.parametrize('restarts', [1, 3])
def test_apgd_rule(restarts):
    attack = build_attack(dict(type='APGD', steps=20, restarts=restarts))
    budget = create_search(attack).budget
    runs = [run_apgd(budget.random_point()[0, 0].numpy()) for _ in range(restarts)]
    assert_matches(max(runs, key=compute_value), attack)


def test_naa_rule():
    guide, mean, square = CLEAN, 0, 0
    for step in range(1, 11):
        gradient = compute_gradient(guide) / np.linalg.norm(compute_gradient(guide))
        mean, square = 0.6 * mean + 0.4 * gradient, 0.9 * square + 0.1 * gradient**2
        guide = project(guide + 1.6 * mean / (1 - 0.6**step) / np.sqrt(square / (1 - 0.9**step)))
    x, attack = CLEAN, build_attack('naa')
    budget = create_search(attack).budget
    for _ in range(3):
        samples = [x + 0.3 * EPS * budget.draw_noise()[0, 0].numpy() for _ in range(3)]
        noisy = max(samples, key=compute_value)
        x = project(noisy + 0.8 * (guide - noisy))
    assert_matches(x, attack)
