"""With a compiled mmcv, these tests check that the references describe its operators."""

import sys

import mmcv.ops
import numpy as np
import pytest
import torch
from rotated_helpers import compute_polygon_iou, sample_boxes, to_polygon
from torchvision.ops import roi_align

from mmdet_sar_adv.compat import mmcv_rotated_ops

COMPILED = hasattr(sys.modules['mmcv._ext'], '__file__')
BOXES = torch.tensor(sample_boxes(300))
FEATURES = torch.rand(2, 3, 24, 24, generator=torch.Generator().manual_seed(0))


def test_overlaps_equal_those_of_the_polygons():
    first, second = BOXES[:12], BOXES[12:20]
    iou = [[compute_polygon_iou(a, b) for b in second] for a in first]
    assert mmcv.ops.box_iou_rotated(first, second).numpy() == pytest.approx(np.array(iou), abs=1e-4)
    pairs = zip(map(to_polygon, first[:8]), map(to_polygon, second), strict=True)
    iof = mmcv.ops.box_iou_rotated(first[:8], second, 'iof', aligned=True)
    assert iof.tolist() == pytest.approx([(a & b).area / a.area for a, b in pairs], abs=1e-4)
    assert mmcv.ops.box_iou_rotated(first[:0], second).shape == (0, 8)


def test_nms_is_greedy_across_blocks():
    scores, expected = torch.linspace(0, 1, len(BOXES)), []
    iou = mmcv.ops.box_iou_rotated(BOXES, BOXES)
    for index in reversed(range(len(BOXES))):
        if not (iou[index, expected] > 0.3).any():
            expected.append(index)
    assert mmcv.ops.nms_rotated(BOXES, scores, 0.3)[1].tolist() == expected


@pytest.mark.parametrize('sampling_ratio', [0, 2])
def test_roi_align_of_a_quarter_turn_is_that_of_the_upright_box(sampling_ratio):
    upright = torch.tensor([[1, 4, 6, 30, 20], [0, -9, 30, 21, 59.0]])
    expected = roi_align(FEATURES, upright, 3, 0.5, sampling_ratio, aligned=True)
    indices, lower, upper = upright.split([1, 2, 2], 1)
    angles = torch.full_like(indices, torch.pi / 2)
    rois = torch.cat([indices, (lower + upper) / 2, (upper - lower).flip(1), angles], 1)
    actual = mmcv.ops.RoIAlignRotated(3, 0.5, sampling_ratio, clockwise=True)(FEATURES, rois)
    torch.testing.assert_close(actual, expected.rot90(1, (2, 3)))


@pytest.mark.skipif(not COMPILED, reason='needs a compiled mmcv')
@pytest.mark.parametrize('options', [(2, True, True), (0, False, False)])
def test_roi_align_equals_the_compiled_operator(options):
    rois, results = torch.cat([torch.arange(40)[:, None] % 2, BOXES[:40]], 1), []
    for operator in (mmcv.ops.roi_align_rotated, mmcv_rotated_ops.roi_align_rotated):
        pooled = operator(
            features := FEATURES.clone().requires_grad_(), rois, (3, 4), 0.5, *options
        )
        results.append([pooled, torch.autograd.grad(pooled.square().sum(), features)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not COMPILED, reason='needs a compiled mmcv')
def test_overlaps_and_nms_equal_the_compiled_operators():
    mmcv_rotated_ops.box_iou_rotated(BOXES, BOXES, iou := torch.empty(300**2), 0, False)
    expected = mmcv.ops.box_iou_rotated(BOXES, BOXES).flatten()
    torch.testing.assert_close(iou, expected, atol=1e-4, rtol=0)
    scores, order = torch.linspace(1, 0, 300), torch.arange(300)
    indices = mmcv_rotated_ops.nms_rotated(BOXES, scores, order, BOXES, order[:0], 0.1, False)
    assert indices.tolist() == mmcv.ops.nms_rotated(BOXES, scores, 0.1)[1].tolist()
