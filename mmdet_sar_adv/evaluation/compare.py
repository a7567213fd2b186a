"""Ranks finished benchmarks."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import permutations, product
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files import lock_directory, require_empty_directory
from ..metrics import get_primary_metric, get_task
from ..metrics.bootstrap import compute_confidence_interval
from ..metrics.corruption import resample_mpc, summarize_corruption_rows
from ..reporting import FORMAT, StoredResults, is_inconclusive, write_report
from ..reporting.checks import describe_missing_checks
from ..reporting.requirements import (
    Requirements,
    evaluate_requirements,
    parse_requirements,
    validate_requirements,
)
from ..reporting.results import format_condition, get_row_key, translate_format_errors
from .checks import CheckResult

_IGNORED_SETTING_KEYS = ('batch_size', 'generator')
_CORRUPTION_SETTING_KEYS = ('corruption_version', 'azimuth_axis')
RowKey = tuple[str, float]  # attack name and eps, or corruption name and severity


class _Benchmark:
    """A named benchmark, with its clean and attack rows, and its corruption rows."""

    def __init__(self, directory: Path, name: str) -> None:
        self.name, self.results = name, StoredResults.load(directory)
        self.content = self.results.content
        with translate_format_errors(directory / 'results.json'):
            rows = self.content['rows']
            self.rows = {get_row_key(row): row for row in rows if 'corruption' not in row}
            self.corruption_rows = {get_row_key(row): row for row in rows if 'corruption' in row}

    def get_settings(self, key: RowKey) -> dict:
        row = self.rows[key]
        settings = {k: v for k, v in row['settings'].items() if k not in _IGNORED_SETTING_KEYS}
        return {**settings, **row['threat'], 'type': settings['type'].lower()}

    def get_corruption_settings(self, key: RowKey) -> dict:
        return {name: self.corruption_rows[key][name] for name in _CORRUPTION_SETTING_KEYS}

    def get_curves(self, key: RowKey) -> dict | None:
        return self.results.get_curves(self.rows[key])

    def merge_curves(self, row: dict) -> dict:
        """Return ``row`` with its entry of curves.json."""
        if not (curves := self.results.get_curves(row)):
            raise InputError(f'{self.name}: curves.json is missing or stale. Repeat its benchmark')
        return row | curves


def _require_comparable(
    first: _Benchmark,
    second: _Benchmark,
    keys: Sequence[RowKey],
    corruption_keys: Sequence[RowKey],
) -> None:
    prefix = f'{first.name} and {second.name} cannot be compared:'
    if sum(each.content.get('box_type') == 'rotated' for each in (first, second)) == 1:
        raise InputError(
            f'{prefix} only one was scored on rotated boxes. Run both benchmarks on upright labels'
        )
    if first.content['hashes']['data'] != second.content['hashes']['data']:
        raise InputError(f'{prefix} they were scored on different images or boxes')
    if first.content['counting'] != second.content['counting']:
        raise InputError(f'{prefix} they count boxes at different thresholds')
    settings = [(key, first.get_settings(key), second.get_settings(key)) for key in keys]
    settings += [
        (key, first.get_corruption_settings(key), second.get_corruption_settings(key))
        for key in corruption_keys
    ]
    for key, expected, actual in settings:
        for name in expected | actual:
            if expected.get(name) != actual.get(name):
                values = f'{expected.get(name)!r} and {actual.get(name)!r}'
                raise InputError(f'{prefix} {key[0]} has {name}={values}')


def _list_failed_checks(runs: Sequence[_Benchmark], keys: Sequence[RowKey]) -> list[dict]:
    checks = [dict(check, detector=run.name) for run in runs for check in run.content['checks']]
    for key in keys:
        versions = {run.name: run.rows[key].get('algorithm_version', 1) for run in runs}
        for name, version in versions.items():
            detail = (
                f'{key[0]} at eps {key[1]:g} was run with the older algorithm version {version}.'
            )
            result = CheckResult(version == max(versions.values()), detail)
            checks.append(dict(result.to_dict('algorithm_version'), detector=name))
    return [check for check in checks if check['status'] == 'failed']


def compute_paired_interval(first: Mapping | None, second: Mapping | None) -> list[float] | None:
    """Return the 95% interval of the first metric minus the second, from entries of curves.json."""
    if not first or not second:
        return None
    key = next(key for key in first if key.startswith('resampled_'))
    return compute_confidence_interval(np.array(first[key], float) - np.array(second[key], float))


def _build_transfer_matrices(
    runs: Sequence[_Benchmark], keys: Sequence[RowKey], metric_key: str
) -> list[dict]:
    """Return, for each attack, the metric by source detector and by scored detector."""
    matrices = []
    for attack, eps in keys:
        matrix: dict[str, dict] = {run.name: {} for run in runs}
        for source, target in product(runs, runs):
            name = attack if source is target else f'{attack}-from-{source.name}'
            row = target.rows.get((name, eps), {})
            matrix[source.name][target.name] = (
                None if row.get('dead_gradients') else row.get(metric_key)
            )
        if any(matrix[source][target] is not None for source, target in permutations(matrix, 2)):
            matrices.append({'attack': attack, 'eps': eps, metric_key: matrix})
    return matrices


def _rank_by_attacks(
    runs: Sequence[_Benchmark], keys: Sequence[RowKey]
) -> dict[_Benchmark, RowKey]:
    """Return each run with its worst row at the headline's budget, the most robust run first."""
    threats = {key: runs[0].rows[key]['threat'] for key in keys}
    if (threat := runs[0].results.headline['threat']) not in threats.values():
        threat = threats[keys[-1]]
    ranked_keys = [key for key in keys if threats[key] == threat]
    worst_keys = {
        run: min((get_primary_metric(run.rows[k]), i, k) for i, k in enumerate(ranked_keys))[2]
        for run in runs
    }
    order = sorted(runs, key=lambda run: -get_primary_metric(run.rows[worst_keys[run]]))
    return {run: worst_keys[run] for run in order}


def _rank_by_mpc(runs: Sequence[_Benchmark], keys: Sequence[RowKey]) -> list[dict]:
    """Return each run's mPC on the corruption rows ``keys``, the highest first."""
    entries: list[dict] = []
    resamples = {}
    for run in runs:
        rows = [run.merge_curves(run.corruption_rows[key]) for key in keys]
        summary = summarize_corruption_rows(run.merge_curves(run.content['rows'][0]), rows)
        entries.append(dict(summary, detector=run.name))
        resamples[run.name] = resample_mpc(rows)
    best, *others = sorted(entries, key=lambda entry: -entry['mpc'])
    for entry in others:
        differences = resamples[entry['detector']] - resamples[best['detector']]
        entry['difference'] = entry['mpc'] - best['mpc']
        entry['difference_interval'] = compute_confidence_interval(differences)
    return [best, *others]


def _require_replaceable(directory: Path, content: Mapping) -> None:
    """A comparison may replace only one of the same detectors on the same data."""
    with suppress(KeyError, OSError, TypeError, ValueError):
        if json.loads((directory / 'comparison.json').read_bytes())['hashes'] == content['hashes']:
            return
    require_empty_directory(directory)


def compare(
    directories: Sequence[str | Path], out: str | Path | None = None, require: Requirements = None
) -> dict:
    """Rank benchmarks by the lowest metric under their common attacks at the headline's budget.

    Their common corruption rows give a second ranking, by mPC.

    Args:
        directories: The output directory of each benchmark.
        out: The directory for the report; by default none is written.
        require: Limits such as ``'recall>=0.9'``, for each detector in the common rows.

    Returns:
        The content of comparison.json, whose ``inconclusive`` is true if a gradient was invalid.

    Raises:
        InputError: The benchmarks are not comparable, or ``out`` is locked or holds other files.
    """
    paths, requirements = list(map(Path, directories)), parse_requirements(require)
    names = [path.resolve().name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    if len(set(names)) < len(names):
        raise InputError('A directory is given twice')
    runs = list(map(_Benchmark, paths, names))
    clean_key, *keys = (key for key in runs[0].rows if all(key in run.rows for run in runs))
    corruption_keys = [
        key for key in runs[0].corruption_rows if all(key in run.corruption_rows for run in runs)
    ]
    if not keys and not corruption_keys:
        listings = (
            f'{run.name}: {", ".join(map(format_condition, run.content["rows"][1:])) or "none"}'
            for run in runs
        )
        raise InputError(
            f'These runs share no attack and budget, and no corruption. {"; ".join(listings)}'
        )
    for run in runs[1:]:
        _require_comparable(runs[0], run, keys, corruption_keys)

    worst_keys = _rank_by_attacks(runs, keys) if keys else {}
    runs = list(worst_keys) or runs
    best, metric_key = runs[0], get_task(runs[0].rows[clean_key]).metric_key

    def build_row(run: _Benchmark, key: RowKey, best_key: RowKey) -> dict:
        row = dict(run.rows[key], detector=run.name)
        if run is not best and not best.rows[best_key].get('dead_gradients'):
            curves = run.get_curves(key), best.get_curves(best_key)
            row['difference'] = row[metric_key] - best.rows[best_key][metric_key]
            row['difference_interval'] = compute_paired_interval(*curves)
        return row

    content: dict = dict(
        format=FORMAT,
        ranking=[
            build_row(run, worst_keys[run], worst_keys[best])
            | {f'clean_{metric_key}': run.rows[clean_key][metric_key]}
            for run in worst_keys
        ],
        rows=[
            *(build_row(run, key, key) for key in (clean_key, *keys) for run in runs),
            *(dict(r.corruption_rows[k], detector=r.name) for k in corruption_keys for r in runs),
        ],
        transfer=_build_transfer_matrices(runs, keys, metric_key),
        checks=_list_failed_checks(runs, keys),
        unchecked={r.name: cause for r in runs if (cause := describe_missing_checks(r.content))},
        **{
            key: best.content[key] for key in ('split', 'labels', 'counting') if key in best.content
        },
        image_count=best.content['image_count'],
        hashes={run.name: run.content['hashes'] for run in runs},
    )
    if corruption_keys:
        content['corruption_ranking'] = _rank_by_mpc(runs, corruption_keys)
    content['inconclusive'] = is_inconclusive(content)
    validate_requirements(requirements, content)
    content['requirements'] = evaluate_requirements(requirements, content)
    if out is not None:
        entries = {run.name: run.get_curves(key) for run, key in worst_keys.items()}
        curves = [dict(entry, detector=name, data=None) for name, entry in entries.items() if entry]
        _require_replaceable(out := Path(out), content)  # before the lock creates a file there
        with lock_directory(out):
            _require_replaceable(out, content)
            StoredResults(content, curves).save(out)
            write_report(out, StoredResults.load(out, 'comparison'))
    return content
