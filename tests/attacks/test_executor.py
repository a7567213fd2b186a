"""Batching, retries and error handling."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import build_small_victim, compute_perturbation, run_attack

from mmdet_sar_adv import attack_image, load_victim
from mmdet_sar_adv.attacks import AttackExecutor, build_attack
from mmdet_sar_adv.attacks.methods import FGSM
from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import Victim


def copy_with_input_hook(victim, function, precision='auto'):
    model = copy.deepcopy(victim.model)
    model.backbone.register_forward_pre_hook(lambda _, inputs: function(inputs[0]))
    return Victim(model, precision=precision)


@pytest.mark.parametrize('name', ['fgsm', 'rank'])
@pytest.mark.parametrize('detector', ['retinanet', 'faster'])
def test_batching_does_not_change_the_result(device, detector, name):
    victim = build_small_victim(detector, 'float32', device=device)
    scenes = [generate_synthetic_scene(seed, size) for seed, size in enumerate((80, 96, 120))]
    scenes.append(replace(scenes[0], boxes=np.zeros((0, 4))))
    batched, single = (run_attack(victim, scenes, name, steps=1, batch_size=n) for n in (4, 1))
    for first, second in zip(batched, single, strict=True):
        assert (compute_perturbation(first) == compute_perturbation(second)).mean() > 0.9


def test_batch_size_halves_on_out_of_memory(victim, scenes):
    class RaiseAboveTwoImages(FGSM):
        def search(self, search):
            if len(search.targets) > 2:
                raise torch.cuda.OutOfMemoryError
            return super().search(search)

    results = RaiseAboveTwoImages(batch_size=8)(victim, scenes[:7])
    assert [result.clean.key for result in results] == [scene.key for scene in scenes[:7]]
    assert all(compute_perturbation(result).any() for result in results)


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs CUDA')
def test_real_out_of_memory_is_retried(tiny_detector):
    victim = load_victim(tiny_detector.config, tiny_detector.checkpoint, 'cuda')
    scenes, sizes = [generate_synthetic_scene(0, 512)] * 256, []

    class RecordBatchSize(FGSM):
        def search(self, search):
            sizes.append(len(search.targets))
            return super().search(search)

    run_attack(victim, scenes[:1], 'fgsm')
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 2**30
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        results = RecordBatchSize(batch_size=256)(victim, scenes)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sizes[-1] < 256
    assert all(compute_perturbation(result).any() for result in results)


@pytest.mark.parametrize(
    'gradient_mask',
    [torch.round, torch.Tensor.detach, lambda x: x + (x - x).abs().sqrt()],
    ids=['zero', 'detached', 'nan'],
)
def test_invalid_gradient_is_reported(victim, scenes, gradient_mask):
    masked = copy_with_input_hook(victim, lambda x: gradient_mask(x * 50) / 50)
    assert all(r.invalid_gradient for r in run_attack(masked, scenes[:2], 'pgd', steps=2))
    assert not any(r.invalid_gradient for r in run_attack(victim, scenes[:2], 'pgd', steps=2))
    with pytest.raises(InputError, match='zero or NaN'):
        attack_image(masked, scenes[0].image, steps=1)


def test_only_images_with_a_nan_gradient_are_retried_in_float32(victim, scenes):
    def inject_nan_for_bright_images(x):
        is_reduced = torch.is_autocast_enabled(x.device.type)
        is_bright = is_reduced & (x.detach().amin((1, 2, 3), True) > 0)
        return x + (x - x + ~is_bright).abs().sqrt() * is_bright

    victim = copy_with_input_hook(victim, inject_nan_for_bright_images, 'bfloat16')
    bright = replace(scenes[0], image=scenes[0].image.clip(60))
    executor = AttackExecutor(build_attack('fgsm'), victim)
    results = executor.run([bright, scenes[1]]) + executor.run([scenes[2]])
    assert [result.precision for result in results] == ['float32', 'bfloat16', 'bfloat16']
    assert not any(result.invalid_gradient for result in results)


def test_nan_in_a_late_stage_of_auto_is_reported(victim, scenes, monkeypatch):
    monkeypatch.setattr(
        'mmdet_sar_adv.attacks.objectives.Loss.__call__',
        lambda self, batch, pixels, targets: pixels.sum((1, 2, 3)) * torch.nan,
    )
    assert any(r.invalid_gradient for r in run_attack(victim, scenes[:3], 'auto', eps=1, steps=1))


def test_auto_reports_a_skipped_stage_and_raises_a_bug(victim, scenes, monkeypatch):
    head_class = type(victim.model.bbox_head)

    def run_with_loss(loss):
        monkeypatch.setattr(head_class, 'loss', loss, raising=False)
        return run_attack(Victim(victim.model), scenes[:3], 'auto', eps=1, steps=1)

    results = run_with_loss(lambda self, features, samples: samples[0].gt_instances.masks)
    assert "needs the annotation 'masks'" in results[0].skipped_stages[0]
    with pytest.raises(AttributeError, match='misspelled'):
        run_with_loss(lambda self, features, samples: self.misspelled)


def test_surrogates_follow_device_precision_and_tile(tiny_detector, scenes, device):
    files = dict(config=tiny_detector.config, checkpoint=tiny_detector.checkpoint)
    victim = load_victim(**files, device=device, precision='bfloat16', tile=64)
    (surrogate,) = AttackExecutor(FGSM(sources=[files]), victim)._victims
    assert (surrogate.device, surrogate.tile) == (victim.device, 64)
    assert run_attack(victim, scenes[:1], 'fgsm', sources=[files])[0].precision == 'bfloat16'


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (lambda scene: dict(image=scene.image / 255), 'grey levels from 0 to 255'),
        (lambda scene: dict(image=scene.image * np.nan), 'NaN or infinite'),
        (lambda scene: dict(image=scene.image.transpose(2, 0, 1)), r'\(H, W, C\)'),
        (lambda scene: dict(image=np.zeros((1, 1500), np.uint8)), '1500x1'),
        (lambda scene: dict(image=None), 'not NoneType'),
        (lambda scene: dict(image=scene.image, boxes=[[60, 60, 20, 10]]), r'\(x1, y1, x2, y2\)'),
        (lambda scene: dict(image=scene.image, boxes=scene.boxes / 97), 'in pixels'),
        (
            lambda scene: dict(image=scene.image, boxes=scene.boxes, labels=[0] * 9),
            'labels of shape',
        ),
    ],
)
def test_attack_image_rejects_invalid_arguments(victim, scenes, arguments, message):
    with pytest.raises(InputError, match=message):
        attack_image(victim, **arguments(scenes[0]))


def test_attack_image_rejects_xywh_boxes_that_are_valid_corners(victim, scenes):
    x1, y1, x2, y2 = scenes[0].boxes[0].astype(int)
    offset = int(min(x2 - x1, y2 - y1)) - 2
    image = np.roll(scenes[0].image, (offset - y1, offset - x1), (0, 1))
    with pytest.raises(InputError, match=r'only as \(x, y, width, height\)'):
        attack_image(victim, image, boxes=[[offset, offset, x2 - x1, y2 - y1]])


def test_wrong_argument_types_name_the_expected_ones(victim, scenes):
    with pytest.raises(InputError, match=r'Expected Scene\(image\).*not ndarray'):
        victim.detect([scenes[0].image])
    with pytest.raises(InputError, match='Expected a Victim, not RetinaNet'):
        attack_image(victim.model, scenes[0].image)
    assert len(victim.detect([Scene(scenes[0].image[..., 0])])[0].boxes)
