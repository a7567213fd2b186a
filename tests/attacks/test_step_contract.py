"""A gradient step is a fixed-shape tensor program, without host reads."""

from collections import Counter

import pytest
import torch
from framework_helpers import FRAMEWORK_DETECTORS
from helpers import FAST, MMROTATE_DETECTORS, build_small_victim, build_train_config, create_search
from rotated_helpers import with_boxes_for
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.engine import AdversarialTrainingHook, runs

DETECTORS = ['retinanet', 'fcos', 'faster', 'detr']
OTHER_DETECTORS = [*FRAMEWORK_DETECTORS, *MMROTATE_DETECTORS]
SCENES = [generate_synthetic_scene(seed) for seed in range(16)]
SYNCHRONIZING_OPERATORS = {'_local_scalar_dense', 'nonzero', 'equal', 'masked_select', 'nms'}


class OperatorCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[func.overloadpacket.__name__] += 1
        return func(*args, **(kwargs or {}))


class TransferCounter(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += func in (torch.Tensor.tolist, torch.Tensor.numpy)
        return func(*args, **(kwargs or {}))


def count_host_reads(function, *args, **kwargs):
    with OperatorCounter() as operators, TransferCounter() as transfers:
        function(*args, **kwargs)
    return transfers.count + sum(operators.counts[name] for name in SYNCHRONIZING_OPERATORS)


@pytest.mark.parametrize(
    'objective', ['rank', 'hide', 'vanish', 'fabricate', 'mislabel', 'margin', 'rap']
)
@pytest.mark.parametrize('detector', DETECTORS)
def test_step_runs_on_meta_device_with_constant_operator_count(detector, objective):
    victim, counts = build_small_victim(detector, device='meta'), []
    attack = build_attack(dict(type='Rank', steps=1, objective=objective))
    for image_count in (2, 16):
        scenes = [with_boxes_for(victim, scene) for scene in SCENES[:image_count]]
        search = create_search(attack, victim, scenes)
        attack.search(search)  # fills the caches of the batch
        with OperatorCounter() as counter:
            assert attack.search(search).is_meta
        assert counter.counts['convolution_backward']
        counts.append(counter.counts.total())
    assert counts[1] == pytest.approx(counts[0], rel=0.05)


@pytest.mark.parametrize('detector', OTHER_DETECTORS)
def test_step_of_other_frameworks_runs_on_meta_device(detector):
    test_step_runs_on_meta_device_with_constant_operator_count(detector, 'rank')


@pytest.mark.parametrize('detector', DETECTORS)
def test_host_reads_depend_on_neither_steps_nor_images(detector, device):
    victim = build_small_victim(detector, device=device)

    def count(steps, image_count):
        attack = build_attack(dict(type='Rank', steps=steps, batch_size=8))
        return count_host_reads(attack, victim, SCENES[:image_count])

    count(1, 2)  # optimises the replica
    assert 0 < count(1, 2) == count(3, 2) == count(1, 6)


def test_training_hook_reads_only_boxes_and_keeps_results_on_the_device(
    tiny_detector, tmp_path, monkeypatch
):
    before_train_iter, counts = AdversarialTrainingHook.before_train_iter, []

    def count_reads(hook, runner, batch_idx, data_batch=None):
        counts.append(count_host_reads(before_train_iter, hook, runner, batch_idx, data_batch))
        assert data_batch['inputs'][0].device == next(runner.model.parameters()).device

    monkeypatch.setattr(AdversarialTrainingHook, 'before_train_iter', count_reads)
    for steps, batch_size in ((2, 2), (5, 2), (2, 6)):
        hook = dict(FAST, attack=dict(type='Rank', steps=steps))
        cfg = build_train_config(tiny_detector, tmp_path / f'{steps}-{batch_size}', hook)
        cfg.train_dataloader.batch_size = batch_size
        runs.train(cfg)
    few_steps, many_steps, many_images = counts[1::2]
    assert few_steps == many_steps
    # The dataloader's pixels, boxes and labels are on the host, where ``numpy`` is only a view.
    assert many_images - few_steps == 3 * (6 - 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs CUDA')
@pytest.mark.parametrize('name', ['rank', 'pgd'])
@pytest.mark.parametrize('detector', DETECTORS[:3])
def test_cuda_step_never_synchronizes(detector, name):
    attack = build_attack(dict(type=name, steps=2))
    victim = build_small_victim(detector, device='cuda')
    search = create_search(attack, victim, [with_boxes_for(victim, s) for s in SCENES[:4]])
    x = attack.search(search)
    torch.cuda.set_sync_debug_mode('error')
    try:
        y = attack.ascend(search, x)
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert not torch.equal(x, y)


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs CUDA')
@pytest.mark.parametrize('detector', OTHER_DETECTORS)
def test_cuda_step_of_other_frameworks_never_synchronizes(detector):
    test_cuda_step_never_synchronizes(detector, 'rank')
