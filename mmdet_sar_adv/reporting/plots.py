"""The plots of a report. A colour stands for one attack, and a line style for its variants."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..metrics import get_task
from ..metrics.average_precision import RECALL_THRESHOLDS
from ..metrics.rates import RATE_KEYS
from .corruptions import build_corruption_matrix
from .figures import COLUMN_WIDTH_INCHES, Plot, assign_colors, render_figure, use_report_style
from .matrices import Matrix, build_transfer_matrices
from .results import StoredResults, get_row_id, get_row_key, has_lp_budget, split_rows
from .survival import SEVERITY_AXIS, SurvivalSeries, build_survival_series

_HEIGHT_INCHES, _LINE_INCHES = 2.3, 0.15
_LEGEND_CHARACTERS, _TICK_CHARACTERS, _HEAT_MAP_CHARACTERS = 60, 24, 30  # that fit side by side
_OUTCOME_COLORS = dict(found='#d9d9d9', misplaced='#8c8c8c', missed='#262626')
_LINE_STYLES = '-', '--', '-.', ':', (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3))
_MARKERS = 'os^Dv<>'
_AXIS_LABELS = {
    'linf': 'eps (grey levels)',
    'l2': 'eps (grey levels, L2 norm)',
    'db': 'eps (dB)',
    SEVERITY_AXIS: 'severity',
}


def _format_label(row: Mapping) -> str:
    label, strength = get_row_key(row)
    if 'corruption' in row:
        label += f', severity {strength}'
    elif 'threat' in row:
        label += f', eps\N{NO-BREAK SPACE}{strength:g}' * has_lp_budget(row['threat'])
        label += ' (simulation)' * ('caveat' in row['threat'])
    return f'{row["detector"]}: {label}' if 'detector' in row else label


def _wrap_labels(labels: Sequence[str], width: int) -> tuple[list[str], int]:
    """Return the wrapped labels, and the largest number of lines in one."""
    wrapped = [textwrap.wrap(label, width) for label in labels]
    return list(map('\n'.join, wrapped)), max(map(len, wrapped))


def _create_axes(**properties: Any) -> tuple[Figure, Axes]:
    figure = Figure((COLUMN_WIDTH_INCHES, _HEIGHT_INCHES), layout='constrained')
    return figure, figure.add_subplot(**properties)


def _add_legend(figure: Figure, entries: Mapping[str, Any]) -> None:
    """Extend ``figure`` by a legend of ``entries``, which maps labels to artists."""
    labels, line_count = _wrap_labels(list(entries), _LEGEND_CHARACTERS - 15)
    column_count = max(1, min(3, _LEGEND_CHARACTERS // (max(map(len, entries)) + 7)))
    line_count *= math.ceil(len(labels) / column_count)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * line_count)
    options: dict = dict(
        loc='outside lower center', ncols=column_count, frameon=False, columnspacing=1
    )
    legend = figure.legend(list(entries.values()), ['label'] * len(labels), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # legend() omits a label that starts with an underscore


def _plot_heat_map(name: str, matrix: Matrix, maximum: float | None = None) -> Plot:
    values = np.array([list(row.values()) for row in matrix.values.values()], float)
    figure, axes = _create_axes(xlabel=matrix.column_title, ylabel=matrix.row_title)
    row_labels, row_line_count = _wrap_labels(list(matrix.values), _TICK_CHARACTERS)
    labels, _ = _wrap_labels(matrix.column_labels, _TICK_CHARACTERS)
    label_length = min(max(map(len, labels)), _TICK_CHARACTERS)
    is_rotated = label_length * len(labels) > _HEAT_MAP_CHARACTERS
    height = len(values) * (0.05 + _LINE_INCHES * row_line_count) + 0.07 * label_length * is_rotated
    figure.set_size_inches(
        max(COLUMN_WIDTH_INCHES, 1.5 + 0.4 * len(labels)), max(_HEIGHT_INCHES, 0.6 + height)
    )
    maximum = maximum or np.nan_to_num(values).max() or 1
    axes.pcolormesh(
        *(np.arange(n + 1) - 0.5 for n in values.shape[::-1]), values, vmin=0, vmax=maximum
    )
    axes.invert_yaxis()
    axes.set_xticks(range(len(labels)), labels, rotation=90 * is_rotated)
    axes.set_yticks(range(len(values)), row_labels)
    for (row, column), value in np.ndenumerate(values):
        text = '-' if np.isnan(value) else f'{value:.3f}'
        color = 'white' if value <= 0.6 * maximum else 'black'
        axes.text(column, row, text, color=color, size=8, ha='center', va='center', in_layout=False)
    return render_figure(name, matrix.title, figure)


class _Plotter:
    """Draws the conclusive rows of ``results``."""

    def __init__(self, results: StoredResults) -> None:
        self._results, content = results, results.content
        self._task = get_task(content['rows'][0])
        self._colors = assign_colors(get_row_key(row)[0] for row in content['rows'])
        rows = split_rows(content)[0]
        compared = content.get('ranking', rows)
        compared = [*compared, *[results.headline] * ('corruption' in results.headline)]
        self._rows, self._compared_rows = (
            [row for row in source if not row.get('dead_gradients')] for source in (rows, compared)
        )
        self._detectors = list(dict.fromkeys(row.get('detector') for row in rows))

    def _get_line_style(self, row: Mapping) -> dict:
        """Vary the dashes by detector or, for one detector, by the budget of an attack."""
        name, strength = get_row_key(row)
        index = self._detectors.index(row.get('detector'))
        if len(self._detectors) == 1:
            index = sum(r['attack'] == name and r['eps'] < strength for r in self._compared_rows)
        return dict(color=self._colors[name], linestyle=_LINE_STYLES[index % len(_LINE_STYLES)])

    def _plot_metric_vs_eps(self, norm: str, name: str) -> Plot:
        """Draw the attacks under ``norm``; the eps of other norms would not share the axis."""
        key, lines, series = self._task.metric_key, {}, defaultdict(list)
        figure, axes = _create_axes(
            xlabel=_AXIS_LABELS[norm], ylabel=self._task.metric_name, ylim=(0, 1)
        )
        clean_rows = {row.get('detector'): row for row in self._rows if 'threat' not in row}
        for row in self._rows:
            if row.get('threat', {}).get('norm') == norm and has_lp_budget(row['threat']):
                series[row.get('detector'), row['attack']].append(row)
        for (detector, attack), rows in series.items():
            points = [clean_rows[detector], *sorted(rows, key=lambda row: row['eps'])]
            eps, values = ([row[column] for row in points] for column in ('eps', key))
            index, color = self._detectors.index(detector), self._colors[attack]
            style = _LINE_STYLES[index % len(_LINE_STYLES)] if len(rows) > 1 else 'none'
            options: dict = dict(
                color=color, linestyle=style, marker=_MARKERS[index % len(_MARKERS)]
            )
            label = f'{detector}: {attack}' if detector else attack
            (lines[label],) = axes.plot(eps, values, clip_on=False, **options)
            axes.plot(
                0, values[0], clip_on=False, zorder=3, color='black', marker=options['marker']
            )
            low, high = np.transpose([r.get(f'{key}_interval') or [r[key]] * 2 for r in points])
            axes.vlines(eps, low, high, colors=['black', *[color] * len(rows)], alpha=0.5)
        _add_legend(figure, lines)
        return render_figure(name, 'Accuracy against budget, with 95% intervals', figure)

    def _plot_survival(self, all_series: Sequence[SurvivalSeries], name: str) -> Plot:
        axis, lines = all_series[0].axis, {}
        noun = 'ships' if self._task.has_boxes else 'chips'
        figure, axes = _create_axes(
            xlabel=_AXIS_LABELS[axis], ylabel=f'fraction of {noun} not yet lost', ylim=(0, 1)
        )
        axes.locator_params('x', integer=axis == SEVERITY_AXIS)
        for series in all_series:
            options: dict = dict(
                where='post', marker='o', color=self._colors[series.name], clip_on=False
            )
            (lines[series.name],) = axes.step(
                series.strengths, series.compute_fractions(), **options
            )
        _add_legend(figure, lines)
        title = f'Survival of the {noun}, by {"severity" if axis == SEVERITY_AXIS else "budget"}'
        return render_figure(name, title, figure)

    def _plot_precision_recall(self, rows: Sequence[Mapping]) -> Plot:
        figure, axes = _create_axes(
            xlabel='recall', ylabel='precision', xlim=(0, 1), ylim=(0, 1.02)
        )
        lines = {}
        for row in rows:
            precision = (self._results.get_curves(row) or {})['precision']
            (line,) = axes.plot(RECALL_THRESHOLDS, precision, **self._get_line_style(row))
            lines[_format_label(row)] = line
        _add_legend(figure, lines)
        return render_figure('precision-recall', 'Precision against recall, at IoU 0.5', figure)

    def _plot_threshold_sweep(self, rows: Sequence[Mapping]) -> Plot:
        figure, lines = Figure((COLUMN_WIDTH_INCHES, 3.3), layout='constrained'), {}
        for axes, key in zip(figure.subplots(len(RATE_KEYS), sharex=True), RATE_KEYS, strict=True):
            for row in rows:
                sweep, style = self._results.get_sweep(row), self._get_line_style(row)
                thresholds = [point['score_thr'] for point in sweep]
                values = np.array([point[key] for point in sweep], float)
                (lines[_format_label(row)],) = axes.plot(thresholds, values, **style)
            axes.axvline(self._results.content['counting']['score'], color='0.7', zorder=0)
            if key == 'false_alarms_per_image':
                axes.set(xlabel='score threshold', ylabel='false alarms\nper image', ylim=(0, None))
            else:
                axes.set(ylabel=key, ylim=(0, 1.03), xlim=(0, 1))
        _add_legend(figure, lines)
        return render_figure('threshold-sweep', 'Detections against the score threshold', figure)

    def _plot_error_breakdown(self, rows: Sequence[Mapping]) -> Plot:
        labels, line_count = _wrap_labels(list(map(_format_label, rows)), _TICK_CHARACTERS)
        height = max(_HEIGHT_INCHES, 0.7 + len(rows) * (0.05 + _LINE_INCHES * line_count))
        figure, bars = Figure((COLUMN_WIDTH_INCHES, height), layout='constrained'), {}
        object_axes, alarm_axes = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
        positions, offsets = np.arange(len(rows)), np.zeros(len(rows))
        for outcome, color in _OUTCOME_COLORS.items():
            counts = [row.get(outcome, 0) for row in rows]
            bars[outcome] = object_axes.barh(positions, counts, left=offsets, color=color)
            offsets = offsets + counts
        rates = [row.get('false_alarms_per_image', 0) for row in rows]
        alarm_axes.barh(positions, rates, color=[self._colors[get_row_key(r)[0]] for r in rows])
        object_axes.set(xlabel='ships', yticks=positions, yticklabels=labels)
        object_axes.invert_yaxis()
        object_axes.locator_params('x', integer=True)
        alarm_axes.set(xlabel='false alarms\nper image', xlim=(0, None))
        _add_legend(figure, bars)
        return render_figure('what-went-wrong', 'Errors by type', figure)

    def iter_plots(self) -> Iterator[Plot]:
        """Yield the plots that suit the task and the stored data."""
        results, content, rows = self._results, self._results.content, self._compared_rows
        threats = [row['threat'] for row in self._rows if 'threat' in row]
        headline_norm = results.headline.get('threat', {}).get('norm')
        norms = dict.fromkeys(threat['norm'] for threat in threats if has_lp_budget(threat))
        for index, norm in enumerate(sorted(norms, key=lambda norm: norm != headline_norm)):
            yield self._plot_metric_vs_eps(
                norm, 'accuracy-against-budget' + f'-{norm}' * bool(index)
            )
        series = build_survival_series(content['rows'], results.objects) if results.objects else []
        for axis in dict.fromkeys(each.axis for each in series):
            name = 'survival' if axis == 'linf' else f'survival-{axis}'
            yield self._plot_survival([each for each in series if each.axis == axis], name)
        for row, matrix in build_transfer_matrices(content):
            yield _plot_heat_map(f'transfer-{get_row_id(row)}', matrix, maximum=1)
        if split_rows(content)[1]:
            yield _plot_heat_map('corruptions', build_corruption_matrix(content))
        if self._task.has_boxes and rows:
            if rows_with_curves := list(filter(results.get_curves, rows)):
                yield self._plot_precision_recall(rows_with_curves)
            yield self._plot_error_breakdown(rows)
            if rows_with_sweeps := list(filter(results.get_sweep, rows)):
                yield self._plot_threshold_sweep(rows_with_sweeps)


def plot_results(results: StoredResults) -> list[Plot]:
    """Render the plots of a report, without the inconclusive rows."""
    with use_report_style():
        return list(_Plotter(results).iter_plots())
