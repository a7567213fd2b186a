"""What the Ultralytics and torchvision adapters have in common."""

from dataclasses import replace

import numpy as np
import pytest
from framework_helpers import FRAMEWORK_DETECTORS, build_framework_victim
from helpers import compute_perturbation, create_search, run_attack, snapshot_model_state
from rotated_helpers import with_boxes_for

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import Victim

SCENE = generate_synthetic_scene(3, 128)
SCENE = replace(SCENE, image=SCENE.image[:, :101], labels=np.arange(len(SCENE.boxes)) % 2)
# Its channels differ, and nothing rounds it.
COLOR_SCENE = replace(SCENE, image=np.atleast_3d(SCENE.image) * np.float32([1, 0.8, 0.5]))


@pytest.fixture(scope='module', params=FRAMEWORK_DETECTORS)
def name(request):
    return request.param


@pytest.fixture(scope='module')
def detector(name, device):
    return build_framework_victim(name, 'float32', device)


def test_candidates_contain_the_best_detections(detector):
    search = create_search(build_attack('rank'), detector, [COLOR_SCENE])
    candidates = search.batch.predict_candidates(search.budget.render(search.budget.clean))
    (actual,), (expected,) = candidates.to_detections(), detector.detect([COLOR_SCENE])
    expected = expected.take(slice(10))
    is_near = np.abs(actual.boxes[:, None] - expected.boxes).max(2) < 0.05
    has_score = np.abs(actual.scores[:, None] - expected.scores) < 1e-3 * expected.scores
    has_label = actual.labels[:, None] == expected.labels
    assert len(expected.scores) >= 3 and (is_near & has_score & has_label).any(0).all()


@pytest.mark.parametrize('objective', ['loss', 'vanish'])
def test_gradient_raises_the_objective(detector, objective):
    attack = build_attack(dict(type='FGSM', objective=objective))
    search = create_search(attack, detector, [with_boxes_for(detector, COLOR_SCENE)])
    x = search.budget.clean
    step = search.gradient(x)[1].sign()
    assert search.value(x + 0.01 * step) > search.value(x - 0.01 * step)


def test_gradient_raises_the_objective_on_proposals():
    test_gradient_raises_the_objective(
        build_framework_victim('torchvision-faster', 'float32'), 'rap'
    )


def test_auto_runs_in_bfloat16_and_leaves_the_model_unchanged(name):
    victim = build_framework_victim(name, 'bfloat16')
    before = snapshot_model_state(victim.model)
    (result,) = run_attack(victim, [with_boxes_for(victim, SCENE)], 'auto', eps=2, steps=1)
    assert np.abs(compute_perturbation(result)).max() == 2
    assert result.precision == 'bfloat16' and not (result.invalid_gradient or result.skipped_stages)
    assert snapshot_model_state(victim.model) == before
    assert victim.adapter.float32_fallback.options == victim.adapter.options


def test_resized_input_gives_the_detections_of_the_stored_image(detector):
    expected, actual = detector.detect([SCENE]) + detector.detect([detector.to_input_space(SCENE)])
    np.testing.assert_allclose(actual.scores[:5], expected.scores[:5], 1e-4)
    np.testing.assert_allclose(actual.boxes[:5], expected.boxes[:5], atol=0.01)


def test_pipeline_with_a_transform_is_rejected(detector):
    with pytest.raises(InputError, match='only a loader, and not Resize'):
        Victim(detector.model, [dict(type='Resize', scale=(64, 64))])
