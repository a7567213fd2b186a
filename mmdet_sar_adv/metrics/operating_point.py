"""Outcome counts at one score threshold and one IoU threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import check_choice, check_number
from .matching import IOU_THRESHOLDS, DetectionMatches, concatenate_matches

DETECTION_OUTCOMES = 'found', 'misplaced', 'missed'


class ObjectOutcomes(NamedTuple):
    """The outcomes of the G non-crowd objects of N images, in the order of the images.

    Attributes:
        outcomes: (G,) indices into the task's ``outcome_names``. Only 0 is a success.
        scores: (G,) score of the prediction for each object, or NaN if there is none.
        ious: (G,) IoU of that prediction, or NaN.
        predicted_labels: (G,) class index of that prediction, or -1.
        false_alarm_counts: (N,) counted detections that match no object.
    """

    outcomes: np.ndarray
    scores: np.ndarray
    ious: np.ndarray
    predicted_labels: np.ndarray
    false_alarm_counts: np.ndarray


@dataclass(frozen=True)
class OperatingPoint:
    """The thresholds at which precision, recall and the success rate count detections."""

    score_threshold: float = 0.5
    iou_threshold: float = 0.5

    def __post_init__(self) -> None:
        check_number('score_thr', self.score_threshold, maximum=1)
        check_choice('iou_thr', self.iou_threshold, IOU_THRESHOLDS)

    def to_dict(self) -> dict[str, float]:
        """Return the ``counting`` entry of results.json."""
        return dict(score=self.score_threshold, iou=self.iou_threshold)

    @property
    def iou_index(self) -> int:
        """The index of ``iou_threshold`` in ``IOU_THRESHOLDS``."""
        return IOU_THRESHOLDS.index(self.iou_threshold)

    def get_true_positive_mask(self, matches: DetectionMatches) -> np.ndarray:
        """Return (G,) booleans: whether a counted detection matches each object."""
        return matches.matched_scores[self.iou_index] >= self.score_threshold

    def count_false_alarms(self, matches: DetectionMatches) -> int:
        """Count the counted detections that match no object."""
        is_false = matches.false_positives[0, self.iou_index]
        return int(np.count_nonzero(is_false & (matches.scores >= self.score_threshold)))

    def classify_objects(self, matches: DetectionMatches) -> np.ndarray:
        """Return (G,) indices into ``DETECTION_OUTCOMES``.

        An unmatched object is misplaced if a counted detection overlaps it.
        """
        is_overlapped = matches.overlap_scores >= self.score_threshold
        return np.where(self.get_true_positive_mask(matches), 0, 2 - is_overlapped).astype(np.uint8)

    def count_outcomes(self, matches: DetectionMatches) -> dict[str, int]:
        """Count the objects of each outcome, and the false alarms."""
        counts = np.bincount(self.classify_objects(matches), minlength=len(DETECTION_OUTCOMES))
        named_counts = zip(DETECTION_OUTCOMES, counts.tolist(), strict=True)
        return dict(named_counts, false_alarms=self.count_false_alarms(matches))

    def list_outcomes(self, matches: Sequence[DetectionMatches]) -> ObjectOutcomes:
        """Describe each object by its match, or else by the best detection that overlaps it."""
        merged = concatenate_matches(matches)
        is_found = self.get_true_positive_mask(merged)
        scores = np.where(is_found, merged.matched_scores[self.iou_index], merged.overlap_scores)
        ious = np.where(is_found, merged.matched_ious[self.iou_index], merged.overlap_ious)
        return ObjectOutcomes(
            self.classify_objects(merged),
            np.where(np.isfinite(scores), scores, np.nan).astype(np.float32),
            ious.astype(np.float32),
            np.where(np.isfinite(scores), merged.object_labels, -1).astype(np.int32),
            np.array(list(map(self.count_false_alarms, matches)), np.int32),
        )
