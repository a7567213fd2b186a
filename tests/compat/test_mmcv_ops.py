import math
import sys

import mmcv.ops
import pytest
import torch
import torch.nn.functional as F
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmdet_sar_adv.compat import mmcv_ops
from mmdet_sar_adv.errors import InputError

COMPILED = hasattr(sys.modules['mmcv._ext'], '__file__')
needs_compiled = pytest.mark.skipif(not COMPILED, reason='needs a compiled mmcv')


def test_nms_keeps_top_score_of_each_cluster():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [30, 30, 40, 40]])
    assert mmcv.ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]


@pytest.mark.parametrize(
    ('method', 'factor'), [('naive', 0), ('linear', 0.4), ('gaussian', math.exp(-0.72))]
)
def test_soft_nms_decays_the_score_of_an_overlapping_box(method, factor):
    boxes = torch.tensor([[0.0, 0, 10, 6], [0, 0, 10, 10], [30, 30, 40, 40]])  # an IoU of 0.6
    scores = torch.tensor([0.8, 0.9, 0.7])
    detections, indices = mmcv.ops.soft_nms(boxes, scores, 0.5, 0.5, 0.01, method)
    count = 3 if factor else 2
    assert indices.tolist() == [1, 2, 0][:count] and torch.equal(detections[:, :4], boxes[indices])
    assert detections[:, 4].tolist() == pytest.approx([0.9, 0.7, 0.8 * factor][:count])


def test_deformable_convolution_applies_offsets():
    torch.manual_seed(0)
    x, weight, offset = torch.randn(1, 2, 8, 8), torch.randn(3, 2, 3, 3), torch.zeros(1, 18, 6, 6)
    offset[:, ::2] = 1  # one row down
    shifted = F.conv2d(F.pad(x, (0, 0, -1, 1)), weight)
    torch.testing.assert_close(mmcv.ops.deform_conv2d(x, offset, weight), shifted)


def test_focal_loss_matches_mmdet():
    torch.manual_seed(0)
    # mmcv compiles focal loss and deformable attention for GPUs only.
    logits, target = torch.randn(6, 2, requires_grad=True), torch.tensor([0, 1, 2, 2, 1, 0])
    losses = (
        py_sigmoid_focal_loss(logits, F.one_hot(target)[:, :2], reduction='none'),
        mmcv_ops.sigmoid_focal_loss(logits, target, 2, 0.25, None, 'none'),
    )
    torch.testing.assert_close(
        *([loss, torch.autograd.grad(loss.sum(), logits)] for loss in losses)
    )


@pytest.mark.skipif(COMPILED, reason='mmcv has compiled operators')
def test_missing_operator_error_names_operator():
    with pytest.raises(InputError, match='operator box_iou_quadri'):
        mmcv.ops.box_iou_quadri(torch.ones(1, 8), torch.ones(1, 8))


def _build_convolution_inputs(groups=1, deform_groups=1):
    """Return input, offset, mask and weight."""
    return (
        torch.randn(2, 4, 9, 8),
        2 * torch.randn(2, 18 * deform_groups, 5, 4),
        torch.rand(2, 9 * deform_groups, 5, 4),
        torch.randn(6, 4 // groups, 3, 3),
    )


def _generate_operator_cases():
    torch.manual_seed(0)
    rois = torch.tensor([[0, 1.5, 2, 25, 14], [1, -6, -3, 9, 40], [1, 8, 8, 8.5, 9]])
    for ratio, aligned in ((0, True), (2, True), (2, False)):
        yield 'roi_align', [torch.randn(2, 3, 16, 16)], (rois, (7, 5), 0.5, ratio, 'avg', aligned)
    for groups in ((1, 1), (2, 2)):
        x, offset, mask, weight = _build_convolution_inputs(*groups)
        yield 'deform_conv2d', [x, offset, weight], (2, 1, 1, *groups)
        bias = torch.randn(6)
        yield 'modulated_deform_conv2d', [x, offset, mask, weight, bias], (2, 1, 1, *groups)


@needs_compiled
@pytest.mark.parametrize(('name', 'tensors', 'settings'), list(_generate_operator_cases()))
def test_fallback_values_and_gradients_match_compiled(name, tensors, settings):
    operators, results = (getattr(mmcv_ops, name), getattr(mmcv.ops, name)), []
    assert operators[0] is not operators[1]
    for operator in operators:
        inputs = [tensor.clone().requires_grad_() for tensor in tensors]
        output = operator(*inputs, *settings)
        weights = torch.arange(output.numel()).view_as(output).sin()
        results.append([output, *torch.autograd.grad((output * weights).sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def _generate_scored_boxes():
    torch.manual_seed(0)
    corners, scores = 40 * torch.rand(300, 2), torch.rand(300)
    return torch.cat([corners, corners + 2 + 15 * torch.rand(300, 2)], 1), scores


@needs_compiled
@pytest.mark.parametrize('offset', [0, 1])
def test_fallback_nms_matches_compiled(offset):
    boxes, scores = _generate_scored_boxes()
    kept = mmcv_ops.nms(boxes, scores, 0.4, offset).tolist()
    assert kept == mmcv.ops.nms(boxes, scores, 0.4, offset)[1].tolist()
    assert 30 < len(kept) < 250


@needs_compiled
@pytest.mark.parametrize('offset', [0, 1])
@pytest.mark.parametrize(('code', 'method'), list(enumerate(['naive', 'linear', 'gaussian'])))
def test_fallback_soft_nms_matches_compiled(code, method, offset):
    boxes, scores = _generate_scored_boxes()
    actual = torch.empty(len(boxes), 5)
    kept = mmcv_ops.softnms(boxes, scores, actual, 0.3, 0.5, 0.1, code, offset)
    expected, expected_kept = mmcv.ops.soft_nms(boxes, scores, 0.3, 0.5, 0.1, method, offset)
    assert kept.tolist() == expected_kept.tolist() and 30 < len(kept) < 250
    torch.testing.assert_close(actual[: len(kept)], expected)
