"""Operations on rotated boxes, against Shapely."""

import math

import numpy as np
import pytest
import shapely
import torch
from rotated_helpers import compute_polygon_iou, sample_boxes, to_points, to_polygon

from mmdet_sar_adv.structures import Instances, Scene, geometry
from mmdet_sar_adv.structures.boxes import compute_aligned_iou, compute_nms_mask
from mmdet_sar_adv.structures.polygons import fill_box

BOXES = sample_boxes(200)


def test_positive_angle_is_clockwise_on_the_screen():
    corners = geometry.compute_corners(np.array([10, 20, 10, 0, math.atan2(3, 4)]))
    assert corners == pytest.approx(np.array([[6, 17], [6, 17], [14, 23], [14, 23]]))


@pytest.mark.parametrize('convert', [np.array, torch.tensor], ids=['numpy', 'torch'])
def test_coordinates_agree_with_polygons(convert):
    boxes, polygons = convert(BOXES), list(map(to_polygon, BOXES))
    bounds = np.asarray(geometry.to_upright(boxes))
    assert bounds == pytest.approx(shapely.bounds(polygons), abs=1e-4)
    outlines = shapely.polygons(np.asarray(geometry.compute_corners(boxes)))
    assert shapely.hausdorff_distance(outlines, polygons).max() < 1e-4
    points = BOXES[::-1, :2].copy()
    offsets = np.asarray(geometry.find_nearest_points(boxes, convert(points))) - points
    distances = shapely.distance(shapely.points(points), polygons)
    assert np.hypot(*offsets.T) == pytest.approx(distances, abs=1e-4)
    scaled = geometry.scale_boxes(boxes, convert(np.float32([2, 2])), inverse=True)
    assert np.asarray(geometry.to_upright(scaled)) == pytest.approx(bounds / 2, abs=1e-4)


def test_iou_is_exact_also_for_coinciding_edges():
    first, second = BOXES.copy(), sample_boxes(200, seed=1)
    second[:20] = first[:20]
    second[20:40, 4] = first[20:40, 4]
    second[40:60] = first[40:60, [0, 1, 3, 2, 4]] + np.float32([0, 0, 0, 0, math.pi / 2])
    first[60:90], second[60:90] = (
        b[60:90].round(-1) * [1, 1, 1, 0, 0] + [0, 0, 10, 10, 0] for b in (first, second)
    )
    expected = np.array(list(map(compute_polygon_iou, first, second)))
    actual = compute_aligned_iou(torch.tensor(first), torch.tensor(second)).numpy()
    assert actual == pytest.approx(expected, abs=1e-5)
    assert (expected == 0).sum() > 20 and not actual[expected == 0].any()


def test_iou_has_the_true_gradient_and_a_finite_one_for_degenerate_boxes():
    first, second = torch.tensor(BOXES[:12]).double().chunk(2)
    second[:, :2], second[:2, 4] = first[:, :2] + 3, first[:2, 4]
    assert torch.autograd.gradcheck(
        compute_aligned_iou, [b.requires_grad_() for b in (first.clone(), second.clone())]
    )
    boxes = torch.tensor([[0.0] * 5, [5, 5, 4, 0, 1], [5, 5, 4, 2, 0]], requires_grad=True)
    iou = compute_aligned_iou(boxes[:, None], boxes)
    assert torch.autograd.grad(iou.sum(), boxes)[0].isfinite().all()
    torch.testing.assert_close(iou, torch.diag(torch.tensor([0.0, 0, 1])))


def test_upright_box_is_compared_with_the_enclosing_box():
    bounds = torch.tensor(to_polygon(BOXES[0]).bounds)
    assert compute_aligned_iou(torch.tensor(BOXES[0]), bounds) == pytest.approx(1)


def test_nms_equals_greedy_suppression():
    boxes, expected = BOXES[:100], []
    for index, box in enumerate(boxes):
        if all(compute_polygon_iou(box, boxes[other]) <= 0.3 for other in expected):
            expected.append(index)
    labels = torch.zeros(1, len(boxes))
    keep = compute_nms_mask(torch.tensor(boxes)[None], labels, labels == 0, 0.3)
    assert keep[0].nonzero()[:, 0].tolist() == expected


def test_mask_holds_the_pixels_that_a_box_overlaps():
    rows, columns = np.indices((30, 40))
    pixels = shapely.box(columns, rows, columns + 1, rows + 1)
    for box in BOXES[:10]:
        fill_box(mask := np.zeros((30, 40), bool), box, True)
        assert np.array_equal(mask, shapely.intersects(pixels, to_polygon(box)))


def test_crop_keeps_the_angle_and_drops_boxes_that_are_mostly_outside():
    boxes = [[30, 30, 20, 4, 0.5], [50, 30, 40, 2, 0.5], [58, 30, 20, 4, 0.5], [90, 9, 9, 4, 1]]
    scene = Scene(np.zeros((99, 99), np.uint8), boxes, np.arange(4)).crop((10, 10, 50, 60))
    assert scene.labels.tolist() == [0, 1]
    assert scene.boxes[0] == pytest.approx([20, 20, 20, 4, 0.5])
    assert scene.boxes[1, 2:] == pytest.approx([20 + math.tan(0.5), 2, 0.5], abs=1e-4)
    assert to_points(scene.boxes[1]).min(0) == pytest.approx(to_points(boxes[1]).min(0) - 10)


def test_scene_without_boxes_stacks_with_rotated_ones():
    scenes = [Scene(np.zeros((9, 9)), boxes) for boxes in ([], BOXES[:2])]
    targets = Instances.from_scenes(scenes, torch.device('cpu'))
    assert targets.boxes.shape == (2, 2, 5) and targets.valid_mask.sum(1).tolist() == [0, 2]
