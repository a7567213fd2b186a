"""Detection and classification: how predictions are matched, selected and summarised."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from ..structures import Detections
from .average_precision import MEAN_AP_MAX_DETECTIONS, PrecisionRecallAccumulator
from .bootstrap import bootstrap_metric, compute_confidence_interval
from .matching import (
    AREA_NAMES,
    IOU_THRESHOLDS,
    DetectionMatches,
    concatenate_matches,
    match_detections,
)
from .operating_point import DETECTION_OUTCOMES, ObjectOutcomes, OperatingPoint
from .rates import compute_rates
from .selection import select_strongest_candidates

if TYPE_CHECKING:
    from ..datasets import ImageRecord

MatchT = TypeVar('MatchT')


def _nan_to_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _divide(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


@dataclass(frozen=True)
class MetricContext:
    """What the metrics of a row depend on besides its matches.

    Attributes:
        class_names: The name of each class index.
        operating_point: The thresholds of the counted detections.
        subset_masks: (N,) booleans for each named subset of the images that is scored separately.
        target: The class index that a targeted attack on a classifier aims at, or ``'next'``.
    """

    class_names: Sequence[str]
    operating_point: OperatingPoint = field(default_factory=OperatingPoint)
    subset_masks: Mapping[str, np.ndarray] = field(default_factory=dict)
    target: int | str | None = None


class Task(ABC, Generic[MatchT]):
    """Matching and metrics for one kind of model. Sequences have one entry for each image.

    Attributes:
        metric_key: The primary metric's key in a row of results.json.
        metric_name: Its name in a sentence.
        corruption_metric_key: The key of the metric that mPC averages.
        corruption_metric_name: Its name in a sentence.
        has_boxes: Whether predictions are localised.
        outcome_names: What can happen to an object. Only the first is a success.
    """

    metric_key: str
    metric_name: str
    corruption_metric_key: str
    corruption_metric_name: str
    has_boxes: bool
    outcome_names: Sequence[str]

    @abstractmethod
    def match(self, record: 'ImageRecord', detections: Detections, is_tiled: bool) -> MatchT:
        """Compare one image's predictions with its ground truth."""

    @abstractmethod
    def select_candidates(self, images: Sequence[Sequence[MatchT]]) -> np.ndarray:
        """Return (N,) indices of the candidates that minimise the primary metric."""

    @abstractmethod
    def compute_primary_metric(self, matches: Sequence[MatchT]) -> float:
        """Return AP50 or accuracy as a fraction; NaN without objects."""

    @abstractmethod
    def count_outcomes(self, match: MatchT, operating_point: OperatingPoint) -> dict[str, int]:
        """Count one image's outcomes, including ``found`` and ``false_alarms``."""

    @abstractmethod
    def list_outcomes(
        self, matches: Sequence[MatchT], operating_point: OperatingPoint
    ) -> ObjectOutcomes:
        """Return the outcome of each object."""

    @abstractmethod
    def describe_outcome(self, match: MatchT, context: MetricContext) -> str:
        """Return the caption of an example image."""

    @abstractmethod
    def compute_row(
        self, matches: Sequence[MatchT], clean_matches: Sequence[MatchT], context: MetricContext
    ) -> tuple[dict, dict]:
        """Return the metrics of a row of results.json, and its entry of curves.json."""

    def bootstrap_corruption_metric(self, matches: Sequence[MatchT]) -> tuple[dict, dict]:
        """Return the entries that mPC needs in addition to those of :meth:`compute_row`."""
        return {}, {}

    def compute_metrics(self, matches: Sequence[MatchT]) -> dict:
        """Return the dataset-level metrics as fractions; None where one is undefined."""
        return {self.metric_key: _nan_to_none(self.compute_primary_metric(matches))}

    def _summarize_resamples(self, values: np.ndarray, key: str = '') -> tuple[dict, dict]:
        key = key or self.metric_key
        return (
            {f'{key}_interval': compute_confidence_interval(values)},
            {f'resampled_{key}': list(map(_nan_to_none, values.round(5)))},
        )


class DetectionTask(Task[DetectionMatches]):
    """COCO box AP, with the detection limits of MMDetection's ``CocoMetric``."""

    metric_key, metric_name, has_boxes = 'ap50', 'AP50', True
    corruption_metric_key, corruption_metric_name = 'ap', 'AP'
    outcome_names = DETECTION_OUTCOMES

    def match(
        self, record: 'ImageRecord', detections: Detections, is_tiled: bool
    ) -> DetectionMatches:
        """Match greedily by descending score."""
        return match_detections(record, detections, is_tiled)

    def select_candidates(self, images: Sequence[Sequence[DetectionMatches]]) -> np.ndarray:
        """Select jointly, because AP depends on the ranking across images."""
        return select_strongest_candidates(images)

    def compute_primary_metric(self, matches: Sequence[DetectionMatches]) -> float:
        """Return AP50."""
        return float(PrecisionRecallAccumulator(matches).compute_ap(iou_count=1)[0, 0])

    def count_outcomes(
        self, match: DetectionMatches, operating_point: OperatingPoint
    ) -> dict[str, int]:
        """Count found, misplaced and missed objects, and false alarms."""
        return operating_point.count_outcomes(match)

    def list_outcomes(
        self, matches: Sequence[DetectionMatches], operating_point: OperatingPoint
    ) -> ObjectOutcomes:
        """Return whether each object is found, misplaced or missed."""
        return operating_point.list_outcomes(matches)

    def describe_outcome(self, match: DetectionMatches, context: MetricContext) -> str:
        """List the outcome counts."""
        template = (
            '{found} found, {misplaced} misplaced, {missed} missed, {false_alarms} false alarm(s)'
        )
        return template.format(**self.count_outcomes(match, context.operating_point))

    def bootstrap_corruption_metric(self, matches: Sequence[DetectionMatches]) -> tuple[dict, dict]:
        """Return the interval and the resamples of AP, which cost ten times those of AP50."""
        accumulator = PrecisionRecallAccumulator(matches)
        compute_ap = partial(accumulator.compute_ap, max_detections=MEAN_AP_MAX_DETECTIONS)
        values = bootstrap_metric(lambda weights: compute_ap(weights).mean(1), len(matches))
        return self._summarize_resamples(values, self.corruption_metric_key)

    def compute_metrics(self, matches: Sequence[DetectionMatches]) -> dict:
        """Return AP, AP50, AP75 and AP by size."""
        accumulator = PrecisionRecallAccumulator(matches)
        (ap_per_iou,) = accumulator.compute_ap()
        metrics = dict(
            ap=accumulator.compute_ap(max_detections=MEAN_AP_MAX_DETECTIONS).mean(),
            ap50=ap_per_iou[0],
            ap75=ap_per_iou[IOU_THRESHOLDS.index(0.75)],
        )
        for index, name in enumerate(AREA_NAMES[1:], 1):
            metrics[f'ap_{name}'] = accumulator.compute_ap(area_index=index).mean()
        return {key: _nan_to_none(value) for key, value in metrics.items()}

    def compute_row(
        self,
        matches: Sequence[DetectionMatches],
        clean_matches: Sequence[DetectionMatches],
        context: MetricContext,
    ) -> tuple[dict, dict]:
        """Add AP by class and subset, and the counts at the operating point."""
        accumulator, point = PrecisionRecallAccumulator(matches), context.operating_point
        interval, curves = self._summarize_resamples(
            bootstrap_metric(lambda w: accumulator.compute_ap(w, iou_count=1)[:, 0], len(matches))
        )
        class_curves = accumulator.compute_curves(iou_count=1)
        curves['precision'] = np.mean([*class_curves.values()], (0, 1, 2)).round(5).tolist()
        row = self.compute_metrics(matches) | interval
        row['ap50_by_class'] = {
            context.class_names[label]: float(curve.mean()) for label, curve in class_curves.items()
        }
        for name, mask in context.subset_masks.items():
            mean_ap = accumulator.compute_ap(mask[None], max_detections=MEAN_AP_MAX_DETECTIONS)
            row[f'ap50_{name}'] = _nan_to_none(
                accumulator.compute_ap(mask[None], iou_count=1)[0, 0]
            )
            row[f'ap_{name}'] = _nan_to_none(mean_ap.mean())

        merged = concatenate_matches(matches)
        is_matched = point.get_true_positive_mask(merged)
        was_matched = np.concatenate(list(map(point.get_true_positive_mask, clean_matches)))
        rates, curves['sweep'] = compute_rates(matches, point)
        row.update(
            rates,
            success_rate=_divide((was_matched & ~is_matched).sum(), was_matched.sum()),
            **point.count_outcomes(merged),
        )
        return row, curves


class ChipMatch(NamedTuple):
    """One chip's true and predicted class index, and the score. -1 stands for no prediction."""

    label: int
    predicted_label: int
    score: float

    @property
    def is_correct(self) -> bool:
        """Whether the prediction is the true class."""
        return self.label == self.predicted_label


class ClassificationTask(Task[ChipMatch]):
    """Top-1 accuracy."""

    metric_key, metric_name, has_boxes = 'accuracy', 'accuracy', False
    corruption_metric_key, corruption_metric_name = metric_key, metric_name
    outcome_names = 'correct', 'misclassified'

    def match(self, record: 'ImageRecord', detections: Detections, is_tiled: bool) -> ChipMatch:
        """Pair the chip's label with the first prediction."""
        label, score = next(zip(detections.labels, detections.scores, strict=True), (-1, np.nan))
        return ChipMatch(int(record.labels[0]), int(label), float(score))

    def select_candidates(self, images: Sequence[Sequence[ChipMatch]]) -> np.ndarray:
        """Select each chip's first misclassified candidate."""
        return np.argmin([[match.is_correct for match in image] for image in images], 1)

    def compute_primary_metric(self, matches: Sequence[ChipMatch]) -> float:
        """Return accuracy."""
        return float(np.mean([match.is_correct for match in matches]))

    def count_outcomes(self, match: ChipMatch, operating_point: OperatingPoint) -> dict[str, int]:
        """Count a correct chip as found."""
        return dict(found=int(match.is_correct), false_alarms=0)

    def list_outcomes(
        self, matches: Sequence[ChipMatch], operating_point: OperatingPoint
    ) -> ObjectOutcomes:
        """Return whether each chip is correct or misclassified."""
        labels, predicted_labels, scores = np.transpose(matches)
        return ObjectOutcomes(
            (labels != predicted_labels).astype(np.uint8),
            scores.astype(np.float32),
            np.full(len(matches), np.nan, np.float32),
            predicted_labels.astype(np.int32),
            np.zeros(len(matches), np.int32),
        )

    def describe_outcome(self, match: ChipMatch, context: MetricContext) -> str:
        """Name the predicted class."""
        return f'classified as {context.class_names[match.predicted_label]}'

    def compute_row(
        self,
        matches: Sequence[ChipMatch],
        clean_matches: Sequence[ChipMatch],
        context: MetricContext,
    ) -> tuple[dict, dict]:
        """Add accuracy by class, the success rate and, if targeted, the target rate."""
        labels, predicted_labels = np.transpose(matches)[:2].astype(int)
        is_correct = labels == predicted_labels
        was_correct = np.array([match.is_correct for match in clean_matches])
        interval, curves = self._summarize_resamples(
            bootstrap_metric(lambda weights: weights @ is_correct / len(labels), len(labels))
        )
        row = self.compute_metrics(matches) | interval
        row['accuracy_by_class'] = {
            context.class_names[label]: float(is_correct[labels == label].mean())
            for label in np.unique(labels)
        }
        if (target := context.target) is not None:
            targets = (labels + 1) % len(context.class_names) if target == 'next' else target
            is_reached = (predicted_labels == targets)[labels != targets]
            row['target_rate'] = _divide(is_reached.sum(), len(is_reached))
        row['success_rate'] = _divide((was_correct & ~is_correct).sum(), int(was_correct.sum()))
        return row, curves


DETECTION: Task = DetectionTask()
CLASSIFICATION: Task = ClassificationTask()


def get_task(row: Mapping) -> Task:
    """Return the task of a row of results.json."""
    return CLASSIFICATION if CLASSIFICATION.metric_key in row else DETECTION


def get_primary_metric(row: Mapping) -> float:
    """Return AP50 or accuracy from a row of results.json."""
    return row[get_task(row).metric_key]


def evaluate_detections(
    records: Sequence['ImageRecord'], detections: Sequence[Detections]
) -> dict[str, float | None]:
    """Return the metrics of one set of detections for each record: COCO AP, or accuracy for chips.

    AP is 0 without detections, and None for a size class without objects.
    """
    task = CLASSIFICATION if records[0].chip_key else DETECTION
    pairs = zip(records, detections, strict=True)
    return task.compute_metrics([task.match(*pair, is_tiled=False) for pair in pairs])
