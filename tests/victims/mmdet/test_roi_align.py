import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.roi_heads import SingleRoIExtractor

from mmdet_sar_adv.victims.mmdet.heads.roi_align import pool_pyramid


def build_extractor(sampling_ratio=0):
    layer = dict(type='RoIAlign', output_size=7, sampling_ratio=sampling_ratio)
    return SingleRoIExtractor(layer, 3, [4, 8, 16], finest_scale=16)


@given(st.integers(0, 1000), st.sampled_from([0, 2]))
def test_pyramid_pooling_equals_the_upstream_extractor(seed, sampling_ratio):
    torch.manual_seed(seed)
    corners = (torch.rand(20, 2, 2) * 200 - 30).clamp(0, 128).sort(1).values.flatten(1)
    rois = torch.cat([torch.randint(2, (20, 1)), corners], 1)
    features = [torch.randn(2, 3, 128 // s, 128 // s, requires_grad=True) for s in (4, 8, 16)]
    extractor, weights, results = build_extractor(sampling_ratio), torch.randn(20, 3, 7, 7), []
    for pooled in (pool_pyramid(extractor, features, rois), extractor(features, rois)):
        results.append((pooled, torch.autograd.grad((pooled * weights).sum(), features)))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_box_gradient_is_exact_on_linear_features():
    ramp = (torch.arange(32.0) + 3 * torch.arange(32.0)[:, None]).expand(1, 3, -1, -1)
    rois = torch.tensor([[0, 13.3, 24.1, 32.2, 41.4]], requires_grad=True)
    (gradient,) = torch.autograd.grad(pool_pyramid(build_extractor(), [ramp], rois).mean(), rois)
    torch.testing.assert_close(gradient, torch.tensor([[0, 1, 3, 1, 3]]) / 8, atol=1e-4, rtol=0)


def test_box_gradient_matches_a_central_difference_on_random_features():
    torch.manual_seed(0)
    corners = torch.rand(30, 2) * 80 + 4
    rois = torch.cat([torch.zeros(30, 1), corners, corners + 16 + torch.rand(30, 2) * 20], 1)
    features, weights = [torch.randn(1, 3, 32, 32)], torch.randn(30, 3, 7, 7)

    def evaluate(rois):
        return (pool_pyramid(build_extractor(2), features, rois) * weights).sum((1, 2, 3))

    offsets = 0.01 * torch.eye(5)[1:]
    expected = torch.stack([evaluate(rois + d) - evaluate(rois - d) for d in offsets], 1) / 0.02
    (gradient,) = torch.autograd.grad(evaluate(rois.requires_grad_()).sum(), rois)
    assert torch.cosine_similarity(gradient[:, 1:].flatten(), expected.flatten(), 0) > 0.95
