"""The sentences that state the result of a report."""

from collections.abc import Mapping, Sequence

from ..metrics import get_primary_metric, get_task
from .corruptions import format_corruption_summary
from .ranking import format_lead
from .results import NON_ADAPTIVE_SUFFIX, describe_invalid_gradients, format_condition, split_rows
from .threats import format_threat_model


def get_caveat(row: Mapping) -> str | None:
    """Return what must be shown wherever the result of ``row`` is."""
    return row.get('threat', {}).get('caveat')


def format_row_name(row: Mapping) -> str:
    """Return, for example, ``pgd at eps 4 on retinanet``."""
    detector = f' on {row["detector"]}' if 'detector' in row else ''
    return format_condition(row) + detector


def _format_non_adaptive_summary(rows: Sequence[Mapping], headline: Mapping) -> str:
    rows = [
        r for r in rows if r.get('threat') == headline['threat'] and not r.get('dead_gradients')
    ]
    non_adaptive = [row for row in rows if row['attack'].endswith(NON_ADAPTIVE_SUFFIX)]
    if 'flagged' not in headline or not non_adaptive:
        return ''
    if len(non_adaptive) == len(rows):
        return ' These attackers do not know of the defence. One who does may leave far less.'
    value = min(map(get_primary_metric, non_adaptive))
    return f' An attacker who does not know of the defence leaves {value:.3f}.'


def _format_hiding_summary(rows: Sequence[Mapping]) -> str:
    rows_by_name = {row['attack']: row for row in rows if not row.get('dead_gradients')}
    if 'missed' not in (row := rows_by_name.get('hide', {})):
        return ''
    return (
        f' Under {format_condition(row)}, {row["missed"]} of '
        f'{row["found"] + row["misplaced"] + row["missed"]} ships have no overlapping detection, '
        f'against {rows[0]["missed"]} on clean images.'
    )


def _format_benchmark_summary(content: Mapping) -> str:
    clean, row = content['rows'][0], content['rows'][content['headline']]
    task = get_task(row)
    low, high = (row if 'threat' in row else clean)[f'{task.metric_key}_interval']
    failed_count = sum(check['status'] == 'failed' for check in content['checks'])
    if 'threat' in row:
        result = (
            f'Under {row["attack"]}, with changes of up to {format_threat_model(row["threat"])}'
            + (f' ({row["effective_eps"]:.3g} after rounding)' if 'effective_eps' in row else '')
            + f', {task.metric_name} goes from {get_primary_metric(clean):.3f} to '
            f'{get_primary_metric(row):.3f}'
        )
    else:
        result = f'Clean {task.metric_name} is {get_primary_metric(clean):.3f}'
    return (
        f'{result} (95% interval {low:.3f} to {high:.3f}) on {content["image_count"]} images'
        + ", against the detector's own clean detections" * (content['labels'] == 'model')
        + f', but {failed_count} of the checks failed, so that result is in doubt'
        * bool(failed_count)
        + '.'
        + (_format_non_adaptive_summary(content['rows'], row) if 'threat' in row else '')
        + _format_hiding_summary(content['rows'])
    )


def _format_comparison_summary(content: Mapping) -> str:
    best, *others = content['ranking']
    task = get_task(best)
    return (
        f'With changes of up to {format_threat_model(best["threat"])}, {best["detector"]} keeps '
        f'the most {task.metric_name} on {content["image_count"]} images: '
        + format_lead(get_primary_metric(best), others, task.metric_key)
        + ('; some checks failed.' if content['checks'] else '.')
    )


def format_summary(content: Mapping) -> str:
    """State the result of results.json or comparison.json, or why it is inconclusive."""
    is_comparison = 'ranking' in content
    reported = content['ranking'] if is_comparison else [content['rows'][content['headline']]]
    sentences = [
        f'Inconclusive: {format_row_name(row)} had a '
        f'{describe_invalid_gradients(row["dead_gradients"])}.'
        for row in (*reported, *content['rows'])
        if row.get('dead_gradients')
    ][:1]
    if reported and not any(row.get('dead_gradients') for row in reported):
        formatter = _format_comparison_summary if is_comparison else _format_benchmark_summary
        sentences += [formatter(content), *filter(None, [get_caveat(reported[0])])]
    if split_rows(content)[1]:
        ending = '; some checks failed.' if not reported and content['checks'] else '.'
        sentences.append(format_corruption_summary(content) + ending)
    if content.get('access') == 'predictions':
        sentences.append(
            'No white-box attack was run, since the model gives no gradients. An attacker who has '
            'its weights may leave far less.'
        )
    return ' '.join(sentences)
