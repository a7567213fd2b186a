import copy

import numpy as np
import pytest
import torch
from helpers import compute_attacked_metrics, compute_perturbation, run_attack
from torch import nn

from mmdet_sar_adv.victims import Victim, precision
from mmdet_sar_adv.victims.replica import FrozenModelReplica


class UnfusableConvNormNet(nn.Module):
    """One fusable pair, and every way in which a norm after a convolution is not fusable."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(4))
        self.norms = nn.ModuleList(nn.BatchNorm2d(8) for _ in range(5))
        for norm in self.norms:
            norm.running_mean.normal_(std=0.1), norm.running_var.uniform_(0.8, 1.2)

    def forward(self, x):
        x = self.norms[0](self.convs[0](x))
        x = (y := self.convs[1](x)) + self.norms[1](y)
        x = self.norms[2](self.convs[2](x).relu_())
        return self.norms[3](self.convs[3](x)) + self.norms[4](self.convs[3](-x))


def optimize_replica(network, dtype_name, shape):
    replica = FrozenModelReplica(network.eval(), dtype_name)
    replica.optimize_for_gradients(lambda x: replica.run(replica.model, x), torch.randn(shape))
    return replica


def test_only_fusable_norms_are_folded():
    torch.manual_seed(0)
    replica, x = (
        optimize_replica(UnfusableConvNormNet(), 'float32', (1, 8, 9, 9)),
        torch.randn(1, 8, 9, 9),
    )
    assert ['forward' in vars(norm) for norm in replica.model.norms] == [True] + [False] * 4
    torch.testing.assert_close(replica.model(x), replica.source(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(('offset', 'dtype'), [(0, torch.bfloat16), (3000, torch.float32)])
def test_auto_precision_rejects_bfloat16_if_it_changes_the_gradient(monkeypatch, offset, dtype):
    monkeypatch.setattr('mmdet_sar_adv.victims.replica.has_fast_bfloat16', lambda _: True)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1), nn.ReLU())
    with torch.no_grad():  # a large activation that the next layer cancels
        network[0].bias += offset
        network[1].bias -= offset * network[1].weight.sum((1, 2, 3))
    assert optimize_replica(network, 'auto', (1, 3, 32, 32)).dtype == dtype


def test_bfloat16_distinguishes_adjacent_grey_levels():
    difference = nn.Conv2d(1, 1, (1, 2), bias=False)
    difference.weight.data = torch.tensor([[[[-1.0, 1]]]])
    replica = optimize_replica(difference, 'bfloat16', (1, 1, 4, 4))
    steps = replica.run(replica.model, torch.arange(256.0).view(1, 1, 1, -1) / 58 + 1)
    assert steps.dtype == torch.bfloat16 and (steps.float() * 58 - 1).abs().max() < 0.02


@pytest.mark.parametrize(
    ('flags', 'expected'),
    [
        ('avx2 sse4a', False),
        ('avx512_bf16', False),
        ('avx512_bf16 sse4a', True),
        ('amx_bf16', True),
    ],
)
def test_bfloat16_is_fast_only_with_amx_or_on_amd(monkeypatch, flags, expected):
    monkeypatch.setattr(precision.Path, 'exists', lambda _: True)
    monkeypatch.setattr(precision.Path, 'read_text', lambda _: f'flags : {flags}')
    monkeypatch.setattr(torch.cpu, '_init_amx', lambda: True, raising=False)
    assert precision.has_fast_bfloat16.__wrapped__(torch.device('cpu')) == expected


@pytest.mark.parametrize('cache_weights', [True, False])
def test_replica_follows_weights_that_change_in_place(victim, scenes, cache_weights):
    def attack(victim):
        return compute_perturbation(run_attack(victim, scenes[:1], 'fgsm')[0])

    model = copy.deepcopy(victim.model)
    follower = Victim(model, cache_weights=cache_weights)
    before = attack(follower)
    for tensor in (model.backbone.conv1.weight, model.backbone.bn1.running_mean):
        tensor.data.copy_(tensor.data * -0.9)
    assert not np.array_equal(before, after := attack(follower))
    assert np.array_equal(after, attack(Victim(model, cache_weights=cache_weights)))


def test_bfloat16_attack_is_as_strong_as_float32(victim, scenes):
    reduced, exact = (
        compute_attacked_metrics(Victim(victim.model, precision=name), scenes, 'bim', eps=6)['ap']
        for name in ('bfloat16', 'float32')
    )
    assert reduced == pytest.approx(exact, abs=0.05)
