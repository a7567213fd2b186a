"""The evaluation of one condition, and its serialisation as a row of results.json."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..attacks import AttackResult
from ..attacks.methods import CW, Substitute
from ..metrics import MetricContext, ObjectOutcomes, Task
from ..reporting.results import NO_ATTACK, describe_invalid_gradients
from ..reporting.threats import format_objective
from .cache import ImageResult
from .conditions import CLEAN, AttackCondition, Condition, CorruptionCondition


def summarize_attack_results(results: Sequence[ImageResult | AttackResult], eps: float) -> dict:
    """Return what deviated from the request, and the precision and channel mode that applied.

    A key is absent if it does not apply, or if an earlier release did not record it.
    """
    invalid_count = sum(result.invalid_gradient for result in results)
    effective_eps = min(
        (r.effective_eps for r in results if r.effective_eps is not None), default=eps
    )
    shared = [result.shared_channels for result in results if result.shared_channels is not None]
    summary = dict(
        inconclusive=describe_invalid_gradients(invalid_count) if invalid_count else None,
        gradient_precision='+'.join(sorted({r.precision for r in results if r.precision})) or None,
        effective_eps=float(effective_eps) if effective_eps < eps * (1 - 1e-6) else None,
        shared_channels=all(shared) if shared else None,
        skipped_stages=sorted({stage for r in results for stage in r.skipped_stages}) or None,
    )
    return {key: value for key, value in summary.items() if value is not None}


def get_condition_id(condition: Condition) -> dict:
    """Return the entries that identify the row of ``condition`` in results.json."""
    if isinstance(condition, AttackCondition):
        return dict(attack=condition.name, eps=condition.attack.threat.eps)
    if isinstance(condition, CorruptionCondition):
        return dict(attack=NO_ATTACK, eps=0, **condition.corruption.to_dict())
    return dict(attack=CLEAN.directory_name, eps=0)


class SerializedRow(NamedTuple):
    """A row of results.json, its entry of curves.json, and its part of objects.npz."""

    row: dict
    curves: dict
    outcomes: ObjectOutcomes


@dataclass(eq=False)
class Evaluation:
    """One condition on some images. Each sequence has one entry for each of ``image_indices``.

    Attributes:
        task: The task that made the matches.
        condition: The row.
        algorithm_version: The version of the attack that made the images.
        image_indices: Indices into the benchmark's records.
        image_results: The cached results.
        candidate_matches: The matches of each candidate.
        selected_indices: The index of the candidate that is reported.
        measured_matches: The matches of that candidate.
        counted_matches: The same, but without detections where the gradient was invalid.
        selection_seconds: The CPU time of selecting among several candidates.
    """

    task: Task
    condition: Condition
    algorithm_version: int | None
    image_indices: Sequence[int]
    image_results: list[ImageResult]
    candidate_matches: list[list]
    selected_indices: list[int]
    measured_matches: list
    counted_matches: list
    selection_seconds: float

    @cached_property
    def primary_metric(self) -> float:
        """AP50 or accuracy; a lower bound if a gradient was invalid."""
        return self.task.compute_primary_metric(self.counted_matches)

    @property
    def invalid_gradient_count(self) -> int:
        """The number of images whose gradient was zero or NaN."""
        return sum(result.invalid_gradient for result in self.image_results)

    def _summarize_perturbations(self) -> dict:
        results = self.image_results
        errors = [
            r.mean_squared_errors[i] for r, i in zip(results, self.selected_indices, strict=True)
        ]
        rates = [
            math.sqrt(error / result.clean_mean_square) if result.clean_mean_square else 0
            for error, result in zip(errors, results, strict=True)
        ]
        return dict(
            disturbance_rate=float(np.mean(rates)),
            psnr=10 * math.log10(255**2 / np.mean(errors)) if any(errors) else None,
            attack_seconds=sum(result.seconds for result in results) + self.selection_seconds,
        )

    def _describe_search(self, condition: AttackCondition) -> dict:
        """Return the objective and the step count that applied; None if the attack has none."""
        attack, settings = condition.attack, condition.settings
        steps = getattr(attack, 'steps', None)
        if isinstance(attack, CW):
            steps = attack.get_step_count(is_classifier=not self.task.has_boxes)
        objective = format_objective(settings.get('objective') or attack.default_objective)
        objective += f'(target={settings["target"]})' if 'target' in settings else ''
        has_objective = attack.needs_victim and steps != 0 and not isinstance(attack, Substitute)
        return dict(objective=objective if has_objective else None, steps=steps)

    def _serialize_attack(self, condition: AttackCondition) -> dict:
        results, key, attack = self.image_results, self.task.metric_key, condition.attack
        row = dict(
            self._summarize_perturbations(),
            queries=sum(result.query_count for result in results),
            dead_gradients=self.invalid_gradient_count,
            threat=attack.describe_threat(),
            **self._describe_search(condition),
            settings=condition.settings,
            algorithm_version=self.algorithm_version,
            **summarize_attack_results(results, attack.threat.eps),
        )
        if self.algorithm_version != attack.version:
            row['current_algorithm_version'] = attack.version
        if self.invalid_gradient_count:
            row[f'measured_{key}'] = self.task.compute_primary_metric(self.measured_matches)
        if len(stages := list(zip(*self.candidate_matches, strict=True))) > 1:
            row[f'stages_{key}'] = list(map(self.task.compute_primary_metric, stages))
        return row

    def serialize(
        self, clean: 'Evaluation', context: MetricContext, is_in_mpc: bool = False
    ) -> SerializedRow:
        """Return everything that is stored about this row.

        Args:
            clean: The clean row.
            context: See :class:`MetricContext`.
            is_in_mpc: Whether the intervals of mPC or rPC need the resamples of this row.
        """
        row_id, fields = get_condition_id(self.condition), {}
        if isinstance(condition := self.condition, AttackCondition):
            fields = self._serialize_attack(condition)
            context = replace(context, target=getattr(condition.attack.objective, 'target', None))
        elif isinstance(condition, CorruptionCondition):
            fields = self._summarize_perturbations()
        metrics, curves = self.task.compute_row(
            self.counted_matches, clean.counted_matches, context
        )
        if is_in_mpc:
            interval, resamples = self.task.bootstrap_corruption_metric(self.counted_matches)
            metrics, curves = metrics | interval, curves | resamples
        if self.image_results[0].detected_as_adversarial:
            pairs = zip(self.image_results, self.selected_indices, strict=True)
            metrics['flagged'] = float(np.mean([r.detected_as_adversarial[i] for r, i in pairs]))
        outcomes = self.task.list_outcomes(self.counted_matches, context.operating_point)
        return SerializedRow(row_id | metrics | fields, row_id | curves, outcomes)
