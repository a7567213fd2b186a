"""Checks for signs that a metric overstates robustness, after Carlini et al. (arXiv 1902.06705)."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..datasets.splits import find_duplicate_files
from ..metrics import get_primary_metric
from ..reporting.results import describe_invalid_gradients, has_lp_budget
from ..threats import ScattererThreat
from .conditions import AttackCondition
from .results import Evaluation
from .runner import BenchmarkRunner

# Differences in AP50 or accuracy that chance explains on the few images that the checks use.
_TOLERANCE, _LAST_STEP_TOLERANCE, _NOISE_TOLERANCE = 0.05, 0.1, 0.01
# At a quarter of the pixel range, a working attack breaks any detector.
_LARGE_EPS, _LARGE_L2_EPS_FACTOR, _MAX_METRIC_AT_LARGE_EPS = 64, 16, 0.15
_MIN_CLEAN_METRIC = 0.05
STEPS_PER_IMAGE = 14  # of all baselines together, for the time estimate

AttackRow = tuple[AttackCondition, Evaluation]


class CheckResult(NamedTuple):
    """The outcome of a check. ``passed`` is None if the check could not run."""

    passed: bool | None
    detail: str

    def to_dict(self, check_id: str) -> dict[str, str]:
        """Return an entry of ``checks`` in results.json."""
        status = 'skipped' if self.passed is None else 'passed' if self.passed else 'failed'
        return dict(check=check_id, status=status, detail=self.detail)


_NO_WHITE_BOX_ATTACK = CheckResult(None, 'No white-box attack was run.')
_NO_LP_BUDGET = CheckResult(None, 'It needs an attack that is bounded by an Lp norm.')


def check_clean_metric(clean: Evaluation) -> CheckResult:
    """Fail if the model is so poor on clean images that the data is probably misread."""
    detail = f'Clean {clean.task.metric_name} is {clean.primary_metric:.3f}.'
    if clean.primary_metric >= _MIN_CLEAN_METRIC:
        return CheckResult(True, detail)
    return CheckResult(
        False,
        f'{detail} Likely causes: the checkpoint is untrained or belongs to another config or '
        'dataset; the classes are named or ordered differently in the data and the model; the '
        'annotations belong to other images, another image size or another box format (see '
        '"mmdet-sar-adv inspect DATA --sheet FILE.png"); the pixels are scaled differently than in '
        'training (mapping and limits of LoadSARImage); or the objects have another size (--tile).',
    )


def check_train_test_overlap(files: Sequence[Path], training_files: Sequence[Path]) -> CheckResult:
    """Fail if one of the scored ``files`` is a copy of a training image."""
    if not training_files:
        return CheckResult(None, "The detector's training images were not found.")
    if paths := find_duplicate_files(files, training_files):
        names = ', '.join(path.name for path in paths[:3]) + ', ...' * (len(paths) > 3)
        return CheckResult(False, f'{len(paths)} of the images are also training images: {names}.')
    return CheckResult(True, f'No image is among the {len(training_files)} training images.')


class SanityChecks:
    """Tests the strongest white-box row under the headline's threat model, on a subset of images.

    Args:
        runner: Runs the baseline attacks.
        rows: The attack rows of the benchmark.
        headline: The condition of the headline row.
        source: A surrogate detector, as ``dict(config=..., checkpoint=...)``.

    Attributes:
        baseline_rows: The settings and metrics of the baseline attacks that were run.
    """

    def __init__(
        self,
        runner: BenchmarkRunner,
        rows: Sequence[AttackRow],
        headline: AttackCondition,
        source: dict | None = None,
    ) -> None:
        self._runner, self._rows, self._source = runner, rows, source
        self._task, self._indices = runner.task, runner.worker.sanity_check_indices
        self._threat, self._batch_size = headline.attack.threat, headline.settings.get('batch_size')
        self._same_threat_rows = [row for row in rows if row[0].attack.threat == self._threat]
        self.baseline_rows: list[dict] = []

    def run(self) -> dict[str, CheckResult]:
        """Run all checks, and return the results by their id in results.json."""
        white_box = [row for row in self._same_threat_rows if row[0].attack.white_box]
        skipped = None if white_box and self._threat.eps else _NO_WHITE_BOX_ATTACK
        if all(self._runner.records[index].crowd.all() for index in self._indices):
            skipped = CheckResult(None, 'The images that the checks use have no boxes.')
        results = dict(dead_gradients=self._check_gradients())
        checks: dict[str, Callable[[AttackCondition, Evaluation], CheckResult]] = dict(
            one_step=self._check_one_step,
            noise=self._check_noise,
            transfer=self._check_transfer,
            budget=self._check_budget,
            convergence=self._check_convergence,
        )
        if not all(has_lp_budget(c.attack.describe_threat()) for c, _ in white_box):
            checks |= dict.fromkeys(checks.keys() - {'convergence'}, lambda *_: _NO_LP_BUDGET)
        if isinstance(self._threat, ScattererThreat):
            checks['noise'] = self._check_random_placement
        for check_id, check in checks.items():
            results[check_id] = skipped or check(*min(white_box, key=lambda r: r[1].primary_metric))
        return results

    def _compute_subset_metrics(self, evaluation: Evaluation) -> dict:
        return self._task.compute_metrics([evaluation.measured_matches[i] for i in self._indices])

    def _run_baseline(self, attack_type: str, **overrides: object) -> dict:
        settings = dict(self._threat.to_dict(), type=attack_type, **overrides)
        settings |= dict(batch_size=self._batch_size) if self._batch_size else {}
        # The directory is named by the cache key, so another headline never conflicts with it.
        key = repr((AttackCondition('', settings).get_cache_key(), self._indices))
        digest = hashlib.sha256(key.encode()).hexdigest()[:8]
        condition = AttackCondition(f'checks/{attack_type.lower()}-{digest}', settings)
        evaluation = self._runner.submit(condition, self._indices).result()
        metrics = self._task.compute_metrics(evaluation.measured_matches)
        self.baseline_rows.append(
            dict(settings=settings, image_count=len(self._indices), **metrics)
        )
        return metrics

    def _compare_to_baseline(self, row: AttackRow, baseline: dict, name: str) -> CheckResult:
        value, baseline_value = map(
            get_primary_metric, (self._compute_subset_metrics(row[1]), baseline)
        )
        return CheckResult(
            baseline_value > value - _TOLERANCE,
            f'{name} leaves {baseline_value:.3f} {self._task.metric_name} where {row[0].name} '
            f'leaves {value:.3f}, on {len(self._indices)} images.',
        )

    def _check_gradients(self) -> CheckResult:
        if count := max(evaluation.invalid_gradient_count for _, evaluation in self._rows):
            return CheckResult(False, f'There was a {describe_invalid_gradients(count)}.')
        if any(condition.attack.white_box for condition, _ in self._rows):
            return CheckResult(True, 'Every image had a gradient.')
        return _NO_WHITE_BOX_ATTACK

    def _check_one_step(self, condition: AttackCondition, evaluation: Evaluation) -> CheckResult:
        if condition.attack.gradient_evaluation_count <= 1:
            return CheckResult(None, f'{condition.name} takes one step itself.')
        objective = condition.settings.get('objective') or condition.attack.default_objective
        baseline = self._run_baseline('FGSM', objective=objective)
        return self._compare_to_baseline((condition, evaluation), baseline, 'One step')

    def _check_noise(self, condition: AttackCondition, evaluation: Evaluation) -> CheckResult:
        noise, metrics = self._run_baseline('Noise'), self._compute_subset_metrics(evaluation)
        result = self._compare_to_baseline((condition, evaluation), noise, 'Noise')
        key = 'ap' if 'ap' in metrics else self._task.metric_key  # one object moves AP50 too much
        is_no_stronger = metrics[key] >= noise[key] - _NOISE_TOLERANCE
        if result.passed and is_no_stronger and get_primary_metric(metrics) > 0:
            return CheckResult(False, f'{result.detail} The gradient is no better than noise.')
        return result

    def _check_random_placement(
        self, condition: AttackCondition, evaluation: Evaluation
    ) -> CheckResult:
        baseline = next(
            other for c, other in self._same_threat_rows if not c.attack.gradient_evaluation_count
        )
        metrics = self._compute_subset_metrics(baseline)
        return self._compare_to_baseline((condition, evaluation), metrics, 'Random placement')

    def _check_transfer(self, condition: AttackCondition, evaluation: Evaluation) -> CheckResult:
        transferred = [other for c, other in self._same_threat_rows if c.attack.transferred]
        baselines = list(map(self._compute_subset_metrics, transferred))
        if self._source and self._threat.space == 'stored':
            baselines.append(self._run_baseline('Rank', sources=[self._source]))
        if not baselines:
            return CheckResult(None, 'No second detector was given.')
        strongest, name = (
            min(baselines, key=get_primary_metric),
            'An attack made on another detector',
        )
        return self._compare_to_baseline((condition, evaluation), strongest, name)

    def _check_budget(self, condition: AttackCondition, evaluation: Evaluation) -> CheckResult:
        name, threat = self._task.metric_name, self._threat
        for (small, before), (large, after) in itertools.permutations(self._rows, 2):
            small_eps, large_eps = small.attack.threat.eps, large.attack.threat.eps
            if (
                small.attack.white_box
                and small_eps < large_eps
                and dict(small.settings, eps=large_eps) == large.settings
                and after.primary_metric > before.primary_metric + _TOLERANCE
            ):
                return CheckResult(
                    False,
                    f'Under {small.name}, {name} rises from {before.primary_metric:.3f} at eps '
                    f'{small_eps:g} to {after.primary_metric:.3f} at eps {large_eps:g}.',
                )
        eps = (
            threat.eps * _LARGE_L2_EPS_FACTOR
            if threat.norm == 'l2'
            else max(_LARGE_EPS, threat.eps)
        )
        limit = _MAX_METRIC_AT_LARGE_EPS
        if threat.norm != 'linf' or threat.region != 'image':
            limit = get_primary_metric(self._compute_subset_metrics(evaluation)) + _TOLERANCE
        value = get_primary_metric(self._run_baseline('Rank', eps=eps))
        return CheckResult(value <= limit, f'At eps {eps:g}, rank leaves {value:.3f} {name}.')

    def _check_convergence(self, condition: AttackCondition, evaluation: Evaluation) -> CheckResult:
        # A cached row of an earlier release has recorded other images than ``self._indices``.
        matches = {
            index: self._runner.match(index, result.penultimate_detections)
            for index, result in enumerate(evaluation.image_results)
            if result.penultimate_detections is not None
        }
        if all(self._runner.records[index].crowd.all() for index in matches):
            return CheckResult(None, f'{condition.name} has no record of the step before its last.')
        before = self._task.compute_primary_metric(list(matches.values()))
        after = self._task.compute_primary_metric([evaluation.measured_matches[i] for i in matches])
        passed = before - after <= _LAST_STEP_TOLERANCE
        return CheckResult(
            passed,
            f'The last step of {condition.name} takes {self._task.metric_name} from {before:.3f} '
            f'to {after:.3f}.' + ' Increase --steps.' * (not passed),
        )
