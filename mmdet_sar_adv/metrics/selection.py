"""Selects, for each image, the attacked candidate that minimises the dataset's AP."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from .average_precision import MAX_DETECTIONS, PrecisionRecallAccumulator, interpolate_precision
from .matching import DetectionMatches

_MAX_PASS_COUNT = 3
_AP_WEIGHT, _AP_EXCESS_WEIGHT = 0.25, 4
_PARTITION_SIZE = 256  # images; a pass is quadratic in them

CandidateMatches = Sequence[Sequence[DetectionMatches]]


class _IncrementalCurves:
    """One class's precision curves under a selection that changes one image at a time.

    Candidates are numbered over all images. Counts are kept only at breakpoints: the ranks of
    detections that are true positives.
    """

    def __init__(
        self, accumulator: PrecisionRecallAccumulator, label: int, selected: list[int]
    ) -> None:
        mask = (accumulator.labels == label) & (accumulator.ranks < MAX_DETECTIONS)
        outcomes = np.stack([accumulator.true_positives[0], accumulator.false_positives[0]])
        outcomes, owners = outcomes[..., mask], accumulator.image_indices[mask]
        self._breakpoints = np.flatnonzero(outcomes[0].any(0))
        self._owners = owners[self._breakpoints]
        ends = np.bincount(owners, minlength=accumulator.image_count).cumsum()
        self._ranks = np.split(np.argsort(owners, kind='stable'), ends[:-1])
        padded = np.pad(outcomes, ((0, 0), (0, 0), (0, 1)))  # index -1 is the leading zero
        self._counts = [padded[..., [-1, *r]].cumsum(-1, dtype=np.int32) for r in self._ranks]
        self._totals = outcomes * np.isin(owners, selected)
        self._totals = self._totals.cumsum(-1, dtype=np.int32)[..., self._breakpoints]
        candidate_count = accumulator.image_count // len(selected)
        self._object_count = int((accumulator.object_labels == label).sum()) // candidate_count

    def _count(self, candidate: int, breakpoints: np.ndarray) -> np.ndarray:
        return self._counts[candidate].take(
            self._ranks[candidate].searchsorted(breakpoints, 'right'), -1
        )

    def compute_ap(self, current: int, candidates: list[int], is_active: np.ndarray) -> np.ndarray:
        """Return (len(candidates), 10) AP with each of ``candidates`` in place of ``current``."""
        columns = np.flatnonzero(is_active[self._owners])
        breakpoints = self._breakpoints[columns]
        others = self._totals.take(columns, -1) - self._count(current, breakpoints)
        counts = np.stack([others + self._count(index, breakpoints) for index in candidates], 1)
        return interpolate_precision(counts[0], counts[1], self._object_count).mean(-1)

    def replace(self, current: int, candidate: int) -> None:
        """Select ``candidate`` in place of ``current``."""
        self._totals += self._count(candidate, self._breakpoints)
        self._totals -= self._count(current, self._breakpoints)


def _evaluate_selections(
    accumulator: PrecisionRecallAccumulator, selections: np.ndarray
) -> list[tuple[float, float]]:
    """Return (AP50, AP) under each row of (R, N) candidate indices."""
    candidate_count = accumulator.image_count // selections.shape[1]
    weights = np.eye(candidate_count, dtype=int)[selections].reshape(len(selections), -1)
    return [(ap[0], ap.mean()) for ap in np.nan_to_num(accumulator.compute_ap(weights))]


def _run_coordinate_descent(images: CandidateMatches) -> np.ndarray:
    """From the best uniform selection, change one image at a time while the cost decreases."""
    accumulator = PrecisionRecallAccumulator(list(chain(*images)))
    candidates = np.arange(accumulator.image_count).reshape(len(images), -1)
    uniform = _evaluate_selections(accumulator, (candidates - candidates[:, :1]).T)
    max_ap50, min_ap = np.min(uniform, 0)
    selected = candidates[:, uniform.index(min(uniform))].tolist()
    labels = np.unique(accumulator.object_labels)
    curves = [_IncrementalCurves(accumulator, label, selected) for label in labels]
    for _ in range(_MAX_PASS_COUNT if curves else 0):
        previous = selected.copy()
        for index, row in enumerate(candidates.tolist()):
            is_active = np.zeros(candidates.size, bool)
            is_active[selected] = is_active[row] = True
            ap = np.stack([c.compute_ap(selected[index], row, is_active) for c in curves]).mean(0)
            ap50, mean_ap = ap[:, 0], ap.mean(1)
            # AP50 dominates, but AP should not end above that of a uniform selection either.
            costs = ap50 + _AP_WEIGHT * mean_ap + _AP_EXCESS_WEIGHT * (mean_ap - min_ap).clip(0)
            costs[ap50 > max_ap50] = np.inf
            if costs.min() < costs[selected[index] - row[0]]:
                for curve in curves:
                    curve.replace(selected[index], row[costs.argmin()])
                selected[index] = row[costs.argmin()]
        if selected == previous:
            break
    return np.subtract(selected, candidates[:, 0])


def select_strongest_candidates(images: CandidateMatches) -> np.ndarray:
    """Return (N,) candidate indices, given the matches of equally many candidates of N images.

    AP50 under the selection is at most that of any one index used for all images.
    """
    selected = np.zeros(len(images), int)
    if len(images[0]) == 1:
        return selected
    partition_count = -(-len(images) // _PARTITION_SIZE)
    for start in range(partition_count):
        selected[start::partition_count] = _run_coordinate_descent(images[start::partition_count])
    selections = np.vstack([selected, np.indices((len(images[0]), len(images)))[0]])
    values = _evaluate_selections(PrecisionRecallAccumulator(list(chain(*images))), selections)
    return selections[values.index(min(values))]
