"""Gradients through MMDetection: the cases that break other tools."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    build_small_victim,
    compute_attacked_metrics,
    compute_metrics,
    compute_perturbation,
    create_search,
    run_attack,
    snapshot_model_state,
)

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.attacks.objectives import Loss
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import Victim, load_config, load_victim

SCENE = generate_synthetic_scene(3)


@pytest.fixture(scope='module', params=['faster', 'retinanet', 'fcos', 'atss'])
def detector(request, device):
    return build_small_victim(request.param, device=device)


def test_training_model_is_unchanged_even_after_an_exception(detector):
    class FailingLoss(Loss):
        def __call__(self, *args):
            super().__call__(*args)
            raise ZeroDivisionError

    model = copy.deepcopy(detector.model)
    for module in model.modules():
        module.training = True
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    victim, before, image = Victim(model), snapshot_model_state(model), SCENE.image.copy()
    rng_state = torch.get_rng_state()
    results = run_attack(victim, [replace(SCENE, boxes=None), SCENE], 'pgd', steps=2)
    assert compute_perturbation(results[1]).any()
    with pytest.raises(ZeroDivisionError):
        run_attack(victim, [SCENE], 'pgd', objective=FailingLoss())
    assert snapshot_model_state(model) == before
    assert np.array_equal(SCENE.image, image)
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize('mode', ['no_grad', 'inference_mode', 'autocast'])
def test_callers_autograd_mode_does_not_change_the_result(detector, device, mode):
    with getattr(torch, mode)(*[device] * (mode == 'autocast')):
        inside = compute_perturbation(run_attack(detector, [SCENE], 'fgsm')[0])
    outside = compute_perturbation(run_attack(detector, [SCENE], 'fgsm')[0])
    # On CUDA, the backward pass of RoIAlign sums in any order.
    assert (inside == outside).mean() >= (1 if device == 'cpu' else 0.99)
    assert np.abs(inside).mean() > 3


def test_each_image_has_its_own_loss(detector):
    victim, scenes = (
        Victim(detector.model, precision='float32'),
        list(map(generate_synthetic_scene, range(3))),
    )
    search = create_search(build_attack('pgd'), victim, scenes)
    batched = search.value(search.budget.clean).tolist()
    singles = [search.select([index]) for index in range(3)]
    assert len(set(batched)) == 3
    assert batched == pytest.approx([s.value(s.budget.clean).item() for s in singles], rel=1e-3)


@pytest.mark.parametrize('name', ['pgd', 'rank'])
@pytest.mark.parametrize(
    'boxes',
    [
        [],
        [[40, 40, 42, 42]],
        [[x, y, x + 9, y + 9] for x in range(0, 90, 15) for y in range(0, 75, 15)][:29],
    ],
    ids=['none', 'four pixels', '29'],
)
def test_any_number_and_size_of_ships_is_attacked(detector, name, boxes):
    scene = replace(SCENE, boxes=np.array(boxes))
    (result,) = run_attack(detector, [scene], name, steps=2, random_start=False)
    assert not result.invalid_gradient
    assert np.abs(compute_perturbation(result)).max() == 4


def test_unlabelled_scenes_are_attacked_against_clean_detections(victim, scenes, clean):
    results = run_attack(victim, [replace(scene, boxes=None) for scene in scenes], 'pgd', eps=8)
    pairs = zip(results, scenes, strict=True)
    relabelled = [replace(scene, image=result.attacked.image) for result, scene in pairs]
    assert compute_metrics(victim, relabelled)['ap50'] < clean['ap50'] - 0.2


def test_scoring_disables_tf32_and_restores_it(victim, scenes):
    def is_tf32_enabled():
        cudnn = torch.backends.cudnn
        return cudnn.conv.fp32_precision == 'tf32' if hasattr(cudnn, 'conv') else cudnn.allow_tf32

    states = []
    with victim.model.backbone.register_forward_pre_hook(
        lambda *_: states.append(is_tf32_enabled())
    ):
        victim.detect(scenes[:1])
    assert (states, is_tf32_enabled()) == ([False], True)


def test_mismatched_checkpoint_is_refused(tiny_detector):
    cfg = load_config(tiny_detector.config, {'model.bbox_head.num_classes': 2})
    with pytest.raises(InputError, match=r'does not fit the config: bbox_head.retina_cls.weight'):
        load_victim(cfg, tiny_detector.checkpoint)


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs CUDA')
def test_cuda_gives_the_scores_and_the_attack_strength_of_the_cpu(tiny_detector, scenes):
    victims = [
        load_victim(tiny_detector.config, tiny_detector.checkpoint, d) for d in ('cpu', 'cuda')
    ]
    cpu, cuda = (np.concatenate([d.scores for d in v.detect(scenes)]) for v in victims)
    np.testing.assert_allclose(cuda, cpu, atol=2e-5)
    cpu, cuda = (compute_attacked_metrics(v, scenes, 'rank')['ap50'] for v in victims)
    assert cuda == pytest.approx(cpu, abs=0.1)
