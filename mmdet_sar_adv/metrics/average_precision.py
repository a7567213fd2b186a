"""COCO average precision with integer image weights.

Weights express subsets, bootstrap resamples and candidate selections, which then share one sort.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from .matching import IOU_THRESHOLDS, DetectionMatches, concatenate_matches

RECALL_THRESHOLDS = np.linspace(0, 1, 101)
# For each image and class. CocoMetric uses the first for bbox_mAP, the second for all other keys.
MEAN_AP_MAX_DETECTIONS, MAX_DETECTIONS = 100, 1000


def interpolate_precision(
    true_counts: np.ndarray, false_counts: np.ndarray, object_counts: np.ndarray | int
) -> np.ndarray:
    """Return (..., 101) interpolated precision at ``RECALL_THRESHOLDS``.

    Args:
        true_counts: (..., K) cumulative true positives at K ranks that include each true positive.
        false_counts: (..., K) cumulative false positives at the same ranks.
        object_counts: Positive object counts that broadcast against (..., K).
    """
    *shape, count = true_counts.shape
    precision = np.zeros((*shape, count + 1))
    precision[..., :-1] = true_counts / np.maximum(true_counts + false_counts, 1)
    envelope = np.maximum.accumulate(precision[..., ::-1], -1)[..., ::-1]
    if isinstance(object_counts, int):  # a lookup table is faster than a search for each entry
        recalls = np.arange(object_counts + 1) / object_counts
        reached = np.searchsorted(RECALL_THRESHOLDS, recalls, 'right').take(true_counts)
    else:
        reached = np.searchsorted(RECALL_THRESHOLDS, true_counts / object_counts, 'right')
    repeats = np.diff(reached, prepend=0, append=len(RECALL_THRESHOLDS))
    return envelope.ravel().repeat(repeats.ravel()).reshape(*shape, -1)


class PrecisionRecallAccumulator:
    """The matched detections of N images, sorted by descending score."""

    def __init__(self, matches: Sequence[DetectionMatches]) -> None:
        merged = concatenate_matches(matches)
        self.image_count, indices = len(matches), np.arange(len(matches))
        order = np.argsort(-merged.scores, kind='stable')
        # Detections after the last true positive do not change AP.
        last_index = np.flatnonzero(merged.true_positives.any((0, 1))[order]).max(initial=-1)
        order = order[: last_index + 1]
        self.image_indices = indices.repeat([len(image.scores) for image in matches])[order]
        self.labels, self.ranks = merged.labels[order], merged.ranks[order]
        self.true_positives = merged.true_positives.take(order, -1)
        self.false_positives = merged.false_positives.take(order, -1)
        self.object_labels, self._object_area_mask = merged.object_labels, merged.object_area_mask
        self._object_image_indices = indices.repeat([len(m.object_labels) for m in matches])

    def compute_curves(
        self,
        weights: np.ndarray | None = None,
        area_index: int = 0,
        iou_count: int = len(IOU_THRESHOLDS),
        max_detections: int = MAX_DETECTIONS,
    ) -> dict[int, np.ndarray]:
        """Return (R, iou_count, 101) precision for each class; NaN where it has no object.

        Args:
            weights: (R, N) multiplicity of each image in R samples; by default one row of ones.
            area_index: Index into ``AREA_NAMES``.
            iou_count: How many of ``IOU_THRESHOLDS`` to evaluate.
            max_detections: COCO's limit for each image and class.
        """
        weights = np.ones((1, self.image_count), int) if weights is None else weights.astype(int)
        curves = {}
        for label in np.unique(self.object_labels).tolist():
            objects = (self.object_labels == label) & self._object_area_mask[area_index]
            object_counts = weights[:, self._object_image_indices[objects]].sum(1, keepdims=True)
            indices = np.flatnonzero((self.labels == label) & (self.ranks < max_detections))
            images = self.image_indices[indices]
            curve = np.empty((len(weights), iou_count, len(RECALL_THRESHOLDS)))
            for iou_index in range(iou_count):
                is_true = self.true_positives[area_index, iou_index, indices]
                is_false = self.false_positives[area_index, iou_index, indices]
                # Row k holds each image's false positives between true positives k - 1 and k.
                segments = csr_array(
                    (np.ones(is_false.sum(), int), (is_true.cumsum()[is_false], images[is_false])),
                    (is_true.sum() + 1, self.image_count),
                )
                curve[:, iou_index] = interpolate_precision(
                    weights[:, images[is_true]].cumsum(1),
                    (segments @ weights.T)[:-1].cumsum(0).T,
                    np.maximum(object_counts, 1),
                )
            curve[object_counts[:, 0] == 0] = np.nan
            curves[label] = curve
        return curves

    def compute_ap(self, weights: np.ndarray | None = None, **options: int) -> np.ndarray:
        """Return (R, iou_count) AP over the classes with objects, or NaN if there is none.

        The arguments are those of :meth:`compute_curves`.
        """
        curves = list(self.compute_curves(weights, **options).values())
        if not curves:
            shape = 1 if weights is None else len(weights), len(IOU_THRESHOLDS)
            return np.full(shape, np.nan)[:, : options.get('iou_count')]
        class_ap = np.mean(curves, -1)
        with np.errstate(invalid='ignore'):
            return np.nansum(class_ap, 0) / np.isfinite(class_ap).sum(0)
