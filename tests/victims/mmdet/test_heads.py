"""MMDetection's own detectors, at a reduced size."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    DETECTORS,
    MMROTATE_DETECTORS,
    STOCK_CONFIGS,
    build_small_victim,
    compute_perturbation,
    create_search,
    run_attack,
    snapshot_model_state,
)
from mmengine.config import Config
from rotated_helpers import with_boxes_for
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import Victim
from mmdet_sar_adv.victims.loading import build_model

SCENE = generate_synthetic_scene(3)
SCENE = replace(SCENE, image=SCENE.image[:, :90], labels=np.arange(len(SCENE.boxes)) % 3)
FLOAT_SCENE = replace(SCENE, image=SCENE.image.astype(np.float32))  # nothing rounds it


@pytest.fixture(scope='module', params=[*DETECTORS, *MMROTATE_DETECTORS])
def name(request):
    return request.param


@pytest.fixture(scope='module')
def detector(name, device):
    return build_small_victim(name, 'float32', device=device)


class FreezeResults(TorchFunctionMode):
    """Records each result of ``function`` on the first entry, and replays it on later entries."""

    def __init__(self, function):
        super().__init__()
        self.function, self.results = function, []

    def __enter__(self):
        self.replayed = iter(self.results.copy())
        return super().__enter__()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func is not self.function:
            return result
        self.results.append(tree_map(torch.clone, result))
        return tree_map(torch.clone, next(self.replayed, result))


@pytest.mark.parametrize(
    'objective', ['loss', dict(type='Rank', progress=0.5), 'vanish'], ids=['loss', 'rank', 'vanish']
)
def test_step_raises_the_objective_and_leaves_the_model_unchanged(detector, objective):
    before = snapshot_model_state(detector.model)
    attack = build_attack(dict(type='FGSM', eps=1, objective=objective))
    scenes = [with_boxes_for(detector, FLOAT_SCENE)]
    (result,) = attack(detector, scenes)
    search = create_search(attack, detector, scenes)
    x, step = search.budget.clean, torch.from_numpy(compute_perturbation(result)[..., 0])
    step, gradient = step.to(x), search.gradient(x)[1]
    assert (gradient * step).sum() > 0.99 * gradient.abs().sum() > 0
    context, model_type = nullcontext(), type(detector.model).__name__
    if objective == 'loss' and model_type in ('GFL', 'RTMDet', 'TOOD', 'VFNet'):
        # Soft targets are detached functions of the predictions, and so constants of the gradient.
        context = FreezeResults(torch.Tensor.detach)
    elif model_type == 'DINO':  # with random weights, the order of its queries has near ties
        context = FreezeResults(torch.topk)

    def evaluate_objective(x):
        with context:
            return search.value(x)

    evaluate_objective(x)  # records the results that the context replays
    # A central difference, small enough that assigners and NMS do not change their decisions.
    assert evaluate_objective(x + 0.01 * step) > evaluate_objective(x - 0.01 * step)
    assert not result.invalid_gradient
    assert snapshot_model_state(detector.model) == before


@pytest.mark.parametrize('attack_name', ['rank', 'auto'])
def test_strongest_attacks_run_in_the_default_precision(name, device, attack_name):
    victim = build_small_victim(name, device=device)
    scene = with_boxes_for(victim, SCENE)
    (result,) = run_attack(victim, [scene], attack_name, eps=2, steps=2)
    search = create_search(build_attack('rank'), victim, [result.attacked, scene])
    attacked_value, clean_value = search.value(search.budget.clean)
    assert np.abs(compute_perturbation(result)).max() == 2
    assert not result.invalid_gradient
    assert attacked_value > clean_value


def test_candidates_contain_the_best_detections(name, device):
    # The briefly trained models would report nothing above the default thresholds.
    victim = build_small_victim(name, 'float32', device=device)
    for module in victim.model.modules():
        if isinstance(cfg := getattr(module, 'test_cfg', None), dict):
            cfg.update({key: 1e-6 for key in ('score_thr', 'conf_thr') if key in cfg})
    search = create_search(build_attack('rank'), victim, [FLOAT_SCENE])
    candidates = search.batch.predict_candidates(search.budget.render(search.budget.clean))
    (actual,), (expected,) = candidates.to_detections(), victim.detect([FLOAT_SCENE])
    expected = expected.take(slice(3))
    is_near = np.abs(actual.boxes[:, None] - expected.boxes).max(2) < 0.5
    has_score = np.abs(actual.scores[:, None] - expected.scores) < 0.01 * expected.scores
    assert len(expected.scores) and (is_near & has_score).any(0).all()


@pytest.mark.parametrize(
    'model_name', ['retinanet', 'fcos', 'dino', 'faster', 'atss', *MMROTATE_DETECTORS]
)
def test_loss_equals_the_training_loss_with_frozen_statistics(model_name, device):
    victim = build_small_victim(model_name, 'float32', device=device)
    scene = with_boxes_for(victim, SCENE)
    scenes = [scene, replace(scene, boxes=scene.boxes[:0], labels=scene.labels[:0])]
    search = create_search(build_attack('pgd'), victim, scenes)
    batch, pixels = search.batch, search.budget.render(search.budget.clean)
    actual, repeated = batch.compute_losses(pixels), batch.compute_losses(pixels)
    torch.testing.assert_close(actual, repeated)

    model = victim.model.train()
    for module in model.modules():
        if isinstance(
            module, torch.nn.BatchNorm2d | torch.nn.Dropout | torch.nn.MultiheadAttention
        ):
            module.eval()
    for index, sample in enumerate(batch.create_data_samples()):
        sample.gt_instances = batch.ground_truths[index]
        torch.manual_seed(batch.seeds[index])
        losses = model.loss(batch.preprocess(pixels)[index : index + 1], [sample])
        expected = model.parse_losses(losses)[1]
        assert set(actual) == {key for key in expected if 'loss' in key} - {'loss'}
        for key, values in actual.items():
            assert values[index].item() == pytest.approx(expected[key].item(), 0.02, 1e-4), key


def test_network_of_fixed_input_size_is_optimized_at_that_size():
    def assert_input_size(_, inputs):
        assert inputs[0].shape[2:] == (256, 256)

    model = build_small_victim('retinanet').model
    model.backbone.register_forward_pre_hook(assert_input_size)
    (result,) = run_attack(Victim(model), [generate_synthetic_scene(3, 256)], 'fgsm')
    assert compute_perturbation(result).any()


def test_gradient_checkpointing_does_not_change_the_result():
    victims = [
        build_small_victim('retinanet', options={'model.backbone.with_cp': on})
        for on in (False, True)
    ]
    plain, checkpointed = (compute_perturbation(run_attack(v, [SCENE], 'fgsm')[0]) for v in victims)
    assert plain.any() and np.array_equal(plain, checkpointed)


def test_unsupported_models_raise_an_error_with_the_cause():
    cfg = Config.fromfile(STOCK_CONFIGS / 'fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py')
    with pytest.raises(InputError, match='has no RPN'):
        run_attack(Victim(build_model(cfg)), [SCENE], 'pgd')
    with pytest.raises(InputError, match='Linear cannot be attacked'):
        Victim(torch.nn.Linear(1, 1))
