"""Recall, precision and false alarms per image over score thresholds, with 95% intervals.

Each interval contains both the bootstrap interval over images and the score interval of the counts.
The first accounts for the correlation within an image, but has no width if every image gives the
same rate: six images without a miss would prove a recall of 1.
"""

from collections.abc import Sequence

import numpy as np

from .bootstrap import bootstrap_metric, compute_confidence_interval
from .matching import DetectionMatches
from .operating_point import OperatingPoint

RATE_KEYS = 'precision', 'recall', 'false_alarms_per_image'
_SWEEP_THRESHOLDS = [percent / 100 for percent in range(5, 100, 5)]
_Z_SCORE = 1.959964  # of a two-sided 95% interval


def _count_at_thresholds(scores: Sequence[np.ndarray], thresholds: Sequence[float]) -> np.ndarray:
    """Return (N, T) counts of each image's ``scores`` that reach each ascending threshold."""
    image_indices = np.arange(len(scores)).repeat(list(map(len, scores)))
    bin_count = len(thresholds) + 1
    bins = image_indices * bin_count + np.searchsorted(thresholds, np.concatenate(scores), 'right')
    histogram = np.bincount(bins, minlength=len(scores) * bin_count).reshape(-1, bin_count)
    return histogram[:, :0:-1].cumsum(1)[:, ::-1]


def _compute_score_interval(count: float, total: float, is_proportion: bool) -> list[float]:
    """Return the score interval of ``count / total``: Wilson's, or that of a Poisson rate."""
    variance = count * (1 - count / total) if is_proportion else count
    center, radius = count + _Z_SCORE**2 / 2, _Z_SCORE * (variance + _Z_SCORE**2 / 4) ** 0.5
    denominator = total + _Z_SCORE**2 * is_proportion
    bounds = np.array([center - radius, center + radius]) / denominator
    return bounds.clip(0, 1 if is_proportion else None).tolist()


def compute_rates(
    matches: Sequence[DetectionMatches], operating_point: OperatingPoint
) -> tuple[dict, dict[str, list]]:
    """Return the rates and their intervals at the operating point, and at each score threshold.

    Returns:
        Entries of a row of results.json, and a list for each of their keys and ``score_thr``.
        A rate without a denominator is None.
    """
    thresholds = sorted({*_SWEEP_THRESHOLDS, operating_point.score_threshold})
    iou_index = operating_point.iou_index
    true_counts = _count_at_thresholds([m.matched_scores[iou_index] for m in matches], thresholds)
    false_scores = [match.scores[match.false_positives[0, iou_index]] for match in matches]
    false_counts = _count_at_thresholds(false_scores, thresholds)
    object_counts = np.array([[len(match.object_labels)] for match in matches])
    numerators = true_counts, true_counts, false_counts
    denominators = true_counts + false_counts, object_counts, 1
    counts = np.stack(np.broadcast_arrays(*numerators, *denominators), 1).astype(float)
    counts = counts.reshape(len(matches), 2, len(RATE_KEYS), len(thresholds))
    resampled = bootstrap_metric(lambda weights: np.tensordot(weights, counts, 1), len(matches))
    totals = counts.sum(0)

    sweep: dict[str, list] = dict(score_thr=thresholds)
    for rate_index, key in enumerate(RATE_KEYS):
        rates, intervals = sweep.setdefault(key, []), sweep.setdefault(f'{key}_interval', [])
        for index, (count, total) in enumerate(totals[:, rate_index].T.tolist()):
            rates.append(count / total if total else None)
            intervals.append(None)
            if total:
                samples = resampled[..., rate_index, index]
                bounds = compute_confidence_interval(np.divide(*samples[samples[:, 1] > 0].T))
                bounds += _compute_score_interval(count, total, key != 'false_alarms_per_image')
                intervals[-1] = [min(bounds), max(bounds)]
    index = thresholds.index(operating_point.score_threshold)
    return {key: values[index] for key, values in sweep.items() if key != 'score_thr'}, sweep
