"""Requirements on reported metrics, such as ``recall.low@pgd_eps4>=0.9``."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import InputError
from ..metrics import get_primary_metric
from .checks import count_failed_checks
from .results import get_row_id, get_row_key
from .tables import flatten_row

HEADLINE_METRIC = 'headline'  # AP50 or accuracy in the headline row, as for --fail-under
_OPERATORS = {'>=': operator.ge, '<=': operator.le, '>': operator.gt, '<': operator.lt}
_PATTERN = re.compile(
    r'\s*(?P<metric>.+?)(?:\.(?P<bound>low|high))?(?:\s*@(?P<row>[\w.+-]+))?\s*'
    r'(?P<operator>[<>]=?)\s*(?P<limit>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*'
)
MPC_KEYS = 'mpc', 'mpc_interval', 'rpc', 'rpc_interval'
# Numeric columns of results.csv that describe a row, as opposed to measuring it.
_SETTING_KEYS = {'eps', 'severity', 'steps', 'threat', 'algorithm_version', 'corruption_version'}
_FRACTION_PATTERN = re.compile(r'ap|accuracy|recall|precision|success|target|mpc|headline')

Requirements = str | Sequence[str] | None
_Measurement = tuple[Mapping | None, dict]


@dataclass(frozen=True)
class Requirement:
    """A limit on one metric.

    Attributes:
        text: The requirement as the user wrote it.
        metric: A column of results.csv, or a metric of the whole run.
        row: The id of a row, or the name of an attack or corruption; None for all rows.
        operator: ``'>='``, ``'<='``, ``'>'`` or ``'<'``.
        limit: The right-hand side.
    """

    text: str
    metric: str
    row: str | None
    operator: str
    limit: float

    def is_met_by(self, value: float) -> bool:
        """Return whether ``value`` is within the limit."""
        return _OPERATORS[self.operator](value, self.limit)

    def selects_row(self, row: Mapping | None) -> bool:
        """Return whether the requirement applies to a row, or for None to the whole run."""
        return not self.row or bool(row and self.row in (get_row_id(row), get_row_key(row)[0]))


def _parse_requirement(text: str) -> Requirement:
    if not (match := _PATTERN.fullmatch(str(text))):
        raise InputError(
            f'--require {text!r}: expected METRIC[.low|.high][@ROW], then >=, <=, > or <, then a '
            "number, as in 'recall>=0.9'. Quote it, or the shell reads > as a redirection"
        )
    metric, limit = match['metric'], float(match['limit'])
    if _FRACTION_PATTERN.match(metric) and not 0 <= limit <= 1:
        raise InputError(f'--require {text!r}: {metric} is a fraction, from 0 to 1')
    metric += f'_interval_{match["bound"]}' if match['bound'] else ''
    row = match['row'] and match['row'].lower()
    return Requirement(text.strip(), metric, row, match['operator'], limit)


def parse_requirements(texts: Requirements) -> list[Requirement]:
    """Parse one requirement or several.

    Raises:
        InputError: A requirement has invalid syntax, or a limit that its metric cannot have.
    """
    return list(map(_parse_requirement, [texts] if isinstance(texts, str) else texts or ()))


def _list_measurements(content: Mapping, detector: str | None) -> list[_Measurement]:
    """Return each row of one detector with its metrics. The row of a run's metric is None."""
    rows = [row for row in content['rows'] if row.get('detector') == detector]
    summary = content
    if detector is None:
        headline = rows[content.get('headline', -1)]
    else:
        ranked = (row for row in content['ranking'] if row['detector'] == detector)
        headline = next(ranked, None) or min(rows, key=get_primary_metric)
        entries = content.get('corruption_ranking', ())
        summary = next((entry for entry in entries if entry['detector'] == detector), {})
    run_metrics = flatten_row({key: summary[key] for key in MPC_KEYS if key in summary})
    run_metrics['failed_checks'] = count_failed_checks(content, detector)
    measurements: list[_Measurement] = [(None, run_metrics)]
    for row in rows:
        flat = flatten_row({key: value for key, value in row.items() if key not in _SETTING_KEYS})
        if get_row_id(row) == get_row_id(headline):
            flat[HEADLINE_METRIC] = get_primary_metric(row)
        measurements.append((row, {k: v for k, v in flat.items() if not isinstance(v, str | bool)}))
    return measurements


def _select_values(
    requirement: Requirement, measurements: Sequence[_Measurement]
) -> list[tuple[Mapping | None, float | None]]:
    return [
        (row, metrics[requirement.metric])
        for row, metrics in measurements
        if requirement.metric in metrics and requirement.selects_row(row)
    ]


def _list_detectors(content: Mapping) -> list[str | None]:
    return list(dict.fromkeys(row.get('detector') for row in content['rows']))


def validate_requirements(requirements: Sequence[Requirement], content: Mapping) -> None:
    """Raise ``InputError`` if a requirement names a row or a metric that ``content`` lacks."""
    measurements = [
        measurement
        for detector in (_list_detectors(content) if requirements else ())
        for measurement in _list_measurements(content, detector)
    ]
    for requirement in requirements:
        if not any(map(requirement.selects_row, content['rows'])):
            choices = ', '.join(dict.fromkeys(map(get_row_id, content['rows'])))
            raise InputError(f'--require {requirement.text!r}: no such row. Choose from: {choices}')
        if not _select_values(requirement, measurements):
            names = (
                re.sub('_interval_(low|high)$', r'.\1', name)
                for row, metrics in measurements
                if requirement.selects_row(row)
                for name in metrics
            )
            raise InputError(
                f'--require {requirement.text!r}: these results have no such metric. '
                f'Choose from: {", ".join(dict.fromkeys(names))}'
            )


def _evaluate_requirement(requirement: Requirement, measurements: Sequence[_Measurement]) -> dict:
    sign, candidates = 1 if '>' in requirement.operator else -1, []
    for row, value in _select_values(requirement, measurements) or [(None, None)]:
        if row and row.get('dead_gradients'):
            status, value = 'inconclusive', None
        else:
            status = 'met' if value is not None and requirement.is_met_by(value) else 'unmet'
        margin = math.inf if value is None else sign * value
        entry = dict(status=status, value=value, row=get_row_id(row) if row else None)
        candidates.append((('unmet', 'inconclusive', 'met').index(status), margin, entry))
    return dict(requirement=requirement.text, **min(candidates, key=lambda c: c[:2])[2])


def evaluate_requirements(requirements: Sequence[Requirement], content: Mapping) -> list[dict]:
    """Return the ``requirements`` entry of results.json or comparison.json.

    Each requirement is evaluated in the worst of its rows, and in a comparison for each detector.
    A metric that is undefined there, such as precision without detections, meets no requirement.
    """
    entries = []
    for detector in _list_detectors(content) if requirements else ():
        measurements = _list_measurements(content, detector)
        label = {} if detector is None else dict(detector=detector)
        entries += [_evaluate_requirement(each, measurements) | label for each in requirements]
    return entries


def list_unmet_requirements(content: Mapping) -> list[dict]:
    """Return the unmet entries of ``requirements`` in results.json or comparison.json."""
    return [entry for entry in content.get('requirements', ()) if entry['status'] == 'unmet']


def describe_requirement(entry: Mapping) -> str:
    """Return a sentence for an entry of ``requirements``."""
    value = 'undefined' if entry['value'] is None else f'{entry["value"]:.4g}'
    if (
        entry['value'] is not None
        and float(value) == _parse_requirement(entry['requirement']).limit
    ):
        value = repr(entry['value'])  # the rounded value would seem to contradict the status
    location = f' in row {entry["row"]}' if entry['row'] else ''
    location += f' for {entry["detector"]}' if 'detector' in entry else ''
    if entry['status'] == 'inconclusive':
        return f'{entry["requirement"]} is inconclusive{location}.'
    return f'{entry["requirement"]} is {entry["status"]}: the value is {value}{location}.'
