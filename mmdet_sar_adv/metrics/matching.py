"""Greedy matching of detections to ground truth, with the results of pycocotools."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely

from ..structures import Detections
from ..structures.geometry import compute_areas, to_common_type
from ..structures.polygons import compute_intersection_areas, to_polygons

if TYPE_CHECKING:
    from ..datasets import ImageRecord

AREA_NAMES = ('all', 'small', 'medium', 'large')
IOU_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
_AREA_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])
_COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)  # not rounded: 0.9 is 0.8999999999999999
_MIN_OVERLAP_IOU = 0.1
_EXTRA_TILED_DETECTIONS_PER_OBJECT = 4
# One bit for each area range and IoU threshold, so that one pass matches all 40 combinations.
_BITS = 1 << np.arange(40, dtype=np.int64).reshape(len(AREA_NAMES), len(IOU_THRESHOLDS))


class DetectionMatches(NamedTuple):
    """N detections of one image matched to its G non-crowd objects, at 4 areas and 10 IoUs.

    Attributes:
        scores: (N,) detection scores.
        labels: (N,) detection class indices.
        ranks: (N,) index of each detection within its class, to compare with COCO's ``maxDets``.
        true_positives: (4, 10, N) booleans.
        false_positives: (4, 10, N) booleans. A detection on an ignored box is neither.
        object_labels: (G,) class indices.
        object_area_mask: (4, G) whether each object lies in each area range.
        matched_scores: (10, G) score of the detection matched to each object, or -inf.
        overlap_scores: (G,) highest score of a detection that overlaps each object, or -inf.
        matched_ious: (10, G) IoU of the detections of ``matched_scores``, or NaN.
        overlap_ious: (G,) IoU of the detections of ``overlap_scores``, or NaN.
    """

    scores: np.ndarray
    labels: np.ndarray
    ranks: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    object_labels: np.ndarray
    object_area_mask: np.ndarray
    matched_scores: np.ndarray
    overlap_scores: np.ndarray
    matched_ious: np.ndarray
    overlap_ious: np.ndarray


def concatenate_matches(matches: Sequence[DetectionMatches]) -> DetectionMatches:
    """Return the detections and the objects of all images, in the order of the images."""
    return DetectionMatches(*(np.concatenate(f, -1) for f in zip(*matches, strict=True)))


def get_size_classes(areas: np.ndarray) -> list[str]:
    """Return COCO's size class of each of (G,) ``areas``; at a boundary, the larger class."""
    return [AREA_NAMES[i] for i in np.searchsorted(_AREA_RANGES[1:, 0], areas.clip(0), 'right')]


def _build_area_mask(areas: np.ndarray) -> np.ndarray:
    return (areas >= _AREA_RANGES[:, :1]) & (areas <= _AREA_RANGES[:, 1:])


def _find_overlaps(
    record: 'ImageRecord', object_boxes: np.ndarray, boxes: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return detection index, object index and IoU of each overlapping pair of one class.

    A spatial index replaces the IoU matrix, whose size is quadratic in a large scene.
    """
    pairs = shapely.STRtree(to_polygons(object_boxes)).query(to_polygons(boxes))
    detections, objects = pairs[:, labels[pairs[0]] == record.labels[pairs[1]]]
    first, second = boxes[detections], object_boxes[objects]
    intersections, areas = compute_intersection_areas(first, second), compute_areas(first)
    unions = np.where(record.crowd[objects], areas, areas + compute_areas(second) - intersections)
    ious = np.divide(intersections, unions, out=np.zeros(len(unions)), where=intersections > 0)
    kept = ious > _MIN_OVERLAP_IOU
    return detections[kept], objects[kept], ious[kept]


def _match_greedily(
    detections: np.ndarray, objects: np.ndarray, eligible_bits: np.ndarray, crowd: np.ndarray
) -> np.ndarray:
    """Return the bits at which each pair matches. Pairs come in order of priority."""
    unmatched = dict.fromkeys(detections.tolist(), -1)
    available, is_crowd, matched_bits = [-1] * len(crowd), crowd.tolist(), []
    for detection, index, bits in np.stack([detections, objects, eligible_bits], 1).tolist():
        bits &= unmatched[detection] & available[index]
        unmatched[detection] ^= bits
        if not is_crowd[index]:
            available[index] ^= bits
        matched_bits.append(bits)
    return np.array(matched_bits, np.int64)


def match_detections(
    record: 'ImageRecord', detections: Detections, is_tiled: bool = False
) -> DetectionMatches:
    """Match one image's detections to its ground truth, in time linear in the overlapping pairs.

    The IoU is that of the exact polygons if both sides are rotated, and otherwise that of the
    enclosing boxes.

    Args:
        record: The ground truth, with (G, 4) or (G, 5) boxes in pixels of the stored image.
        detections: Detections in the same frame, in any order.
        is_tiled: Raise COCO's detection limits, which suit one tile, by four for each object.
    """
    boxes, scores, labels = detections.take(np.lexsort((-detections.scores, detections.labels)))
    boxes, scores, labels = boxes.astype(np.float64), scores.astype(np.float64), labels.astype(int)
    object_boxes, boxes = to_common_type(record.boxes.astype(np.float64), boxes)
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    area_mask = _build_area_mask(record.areas) & ~record.crowd

    indices, objects, ious = _find_overlaps(record, object_boxes, boxes, labels)
    overlap_scores = np.full(len(record.labels), -np.inf)
    np.maximum.at(overlap_scores, objects, scores[indices])
    overlap_ious = np.full(len(record.labels), np.nan)
    is_highest = scores[indices] == overlap_scores[objects]
    np.fmax.at(overlap_ious, objects[is_highest], ious[is_highest])
    iou_bits = (ious[:, None] >= _COCO_IOU_THRESHOLDS) @ _BITS.sum(0)
    counted_bits = (_BITS.sum(1) @ area_mask)[objects]
    # Each pair is tried as a counted object and then as an ignored one; ties go to the later box.
    eligible_bits = np.concatenate([iou_bits & counted_bits, iou_bits & ~counted_bits])
    is_ignored, pairs = np.divmod(np.arange(len(eligible_bits)), max(1, len(ious)))
    order = np.lexsort((-objects[pairs], -ious[pairs], is_ignored, indices[pairs]))
    order = order[eligible_bits[order] != 0]
    indices, objects, ious = (values[pairs[order]] for values in (indices, objects, ious))
    is_ignored = is_ignored[order]
    matched_bits = _match_greedily(indices, objects, eligible_bits[order], record.crowd)

    detection_bits = np.zeros((2, len(scores)), np.int64)
    np.bitwise_or.at(detection_bits, (is_ignored, indices), matched_bits)
    true_positives, on_ignored = detection_bits[:, None, None] & _BITS[..., None] != 0
    in_area = _build_area_mask(compute_areas(boxes))[:, None]
    matched_scores = np.full((len(IOU_THRESHOLDS), len(record.labels)), -np.inf)
    thresholds, pairs = np.nonzero(matched_bits & _BITS[0, :, None])
    matched_scores[thresholds, objects[pairs]] = scores[indices[pairs]]
    matched_ious = np.full(matched_scores.shape, np.nan)
    matched_ious[thresholds, objects[pairs]] = ious[pairs]
    return DetectionMatches(
        scores,
        labels,
        ranks - is_tiled * _EXTRA_TILED_DETECTIONS_PER_OBJECT * len(record.labels),
        true_positives,
        ~true_positives & ~on_ignored & in_area,
        record.labels[~record.crowd],
        area_mask[:, ~record.crowd],
        matched_scores[:, ~record.crowd],
        overlap_scores[~record.crowd],
        matched_ious[:, ~record.crowd],
        overlap_ious[~record.crowd],
    )
