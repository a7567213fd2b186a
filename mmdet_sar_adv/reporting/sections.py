"""The summary sentence and the tables of a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..metrics import get_primary_metric, get_task
from .corruptions import build_corruption_tables, format_corruption_summary
from .ranking import DIFFERENCE_COLUMNS, format_lead
from .results import (
    NON_ADAPTIVE_SUFFIX,
    describe_invalid_gradients,
    format_condition,
    has_lp_budget,
    split_rows,
)
from .tables import Table

_LABEL_COLUMNS = dict(
    detector=('detector', 's'), attack=('attack', 's'), status=('status', 's'), eps=('eps', 'g')
)
_CORRUPTION_LABEL_COLUMNS = dict(
    detector=('detector', 's'), corruption=('corruption', 's'), severity=('severity', 'd')
)
_PRIMARY_COLUMNS = dict(
    effective_eps=('effective eps', '.3g'),
    ap50=('AP50', '.3f'),
    ap50_interval=('95% interval', '.3f'),
    accuracy=('accuracy', '.3f'),
    accuracy_interval=('95% interval', '.3f'),
    **DIFFERENCE_COLUMNS,
)
_SECONDARY_COLUMNS = dict(
    ap75=('AP75', '.3f'),
    ap=('AP', '.3f'),
    precision=('precision', '.3f'),
    recall=('recall', '.3f'),
    false_alarms_per_image=('false alarms', '.2f'),
    success_rate=('success', '.3f'),
    target_rate=('on target', '.3f'),
    flagged=('flagged', '.3f'),
    disturbance_rate=('disturbance', '.3f'),
    psnr=('PSNR', '.1f'),
    attack_seconds=('seconds', '.1f'),
)
_BREAKDOWN_COLUMNS = {
    f'{key}_{subset}': (f'{key.upper()} {subset}', '.3f')
    for key, subsets in [
        ('ap', ('small', 'medium', 'large')),
        ('ap50', ('inshore', 'offshore')),
        ('ap', ('inshore', 'offshore')),
    ]
    for subset in subsets
}
_CHECK_TITLES = dict(
    clean_metric='The model works on clean images',
    dead_gradients='Gradients are valid',
    one_step='Many steps beat one',
    noise='The attack beats noise',
    transfer='White-box beats transfer',
    budget='Accuracy falls with the budget',
    convergence='The attack has converged',
    overlap='No training image is tested',
    algorithm_version='Algorithm versions agree',
)


def format_threat_model(threat: Mapping) -> str:
    """Describe the ``threat`` entry of a row, as what follows "changes of up to"."""
    if threat['norm'] == 'scatterer':
        return (
            '{count} scatterer(s) of {eps:g} grey levels within {distance:g} pixels of each ship'
        ).format(**threat)
    unit = dict(linf='grey levels a pixel', l2='grey levels in L2 norm', db='dB a pixel')
    regions = dict(image='', ships=', on the ships only', background=', on the background only')
    region = regions.get(threat['region'], f', inside the mask {threat["region"]}')
    space = ', on the resized input' * (threat['space'] == 'input')
    bounds = [f'{threat["eps"]:g} {unit[threat["norm"]]}'] * has_lp_budget(threat)
    bounds += [f'a PSNR floor of {threat["min_psnr"]:g} dB'] if 'min_psnr' in threat else []
    return f'{" and ".join(bounds)}{region}{space}'


def _get_caveat(row: Mapping) -> str | None:
    return row.get('threat', {}).get('caveat')


def _format_row_name(row: Mapping) -> str:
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
        f'Inconclusive: {_format_row_name(row)} had a '
        f'{describe_invalid_gradients(row["dead_gradients"])}.'
        for row in (*reported, *content['rows'])
        if row.get('dead_gradients')
    ][:1]
    if reported and not any(row.get('dead_gradients') for row in reported):
        formatter = _format_comparison_summary if is_comparison else _format_benchmark_summary
        sentences += [formatter(content), *filter(None, [_get_caveat(reported[0])])]
    if split_rows(content)[1]:
        ending = '; some checks failed.' if not reported and content['checks'] else '.'
        sentences.append(format_corruption_summary(content) + ending)
    if content.get('access') == 'predictions':
        sentences.append(
            'No white-box attack was run, since the model gives no gradients. An attacker who has '
            'its weights may leave far less.'
        )
    return ' '.join(sentences)


def _iter_row_notes(row: Mapping) -> Iterator[str]:
    if count := row.get('dead_gradients'):
        yield f'Inconclusive: zero or NaN gradient on {count} image(s).'
    if 'threat' in row and (not has_lp_budget(row['threat']) or 'min_psnr' in row['threat']):
        yield f'Changes of up to {format_threat_model(row["threat"])}.'
    if caveat := _get_caveat(row):
        yield caveat
    if 'effective_eps' in row:
        yield f'Rounding to the stored type reduces eps to as little as {row["effective_eps"]:.3g}.'
    if '+' in row.get('gradient_precision', ''):
        yield f'The gradient precision differs between images: {row["gradient_precision"]}.'
    if row.get('shared_channels') is False and row['threat']['space'] == 'stored':
        yield 'The channels of colour images were perturbed independently.'
    yield from (f'Skipped stage: {stage}' for stage in row.get('skipped_stages', ()))
    if version := row.get('current_algorithm_version'):
        yield (
            f'Cached images from algorithm version {row["algorithm_version"]}. For the current '
            f'version {version}, choose another --out.'
        )


def _build_metrics_table(title: str, rows: Sequence[Mapping], columns: Mapping) -> Table:
    """Build a table in which an inconclusive row has no metrics."""
    caveats = sorted(set(filter(None, map(_get_caveat, rows))))
    rows = [
        {key: row.get(key) for key in _LABEL_COLUMNS} | dict(status='inconclusive')
        if row.get('dead_gradients')
        else row
        for row in rows
    ]
    return replace(Table.from_rows(title, rows, {**_LABEL_COLUMNS, **columns}), caveats=caveats)


def _build_main_tables(rows: Sequence[Mapping]) -> list[Table]:
    columns = _PRIMARY_COLUMNS | _SECONDARY_COLUMNS
    if any(row.get('queries') for row in rows):
        columns['queries'] = 'queries', 'd'
    notes = [[_format_row_name(row), note] for row in rows for note in _iter_row_notes(row)]
    has_attacks = any('threat' in row for row in rows)
    title = 'Accuracy under attack' if has_attacks else 'Accuracy on clean images'
    main_table = _build_metrics_table(title, rows, columns)
    return [main_table, *([Table('Notes', [['row', 'note'], *notes], 2)] if notes else [])]


def _build_breakdown_table(rows: Sequence[Mapping]) -> Table:
    task = get_task(rows[0])
    key = f'{task.metric_key}_by_class'
    rows = [{**row, **{(name,): v for name, v in row.get(key, {}).items()}} for row in rows]
    names = rows[0].get(key, {})
    columns = {(name,): ('AP50 of ' * task.has_boxes + name, '.3f') for name in names}
    title = 'By size, location and class' if task.has_boxes else 'Accuracy by class'
    return _build_metrics_table(
        title, rows, {**_BREAKDOWN_COLUMNS, **(columns if len(names) > 1 else {})}
    )


def _build_checks_tables(checks: Sequence[Mapping]) -> list[Table]:
    rows = [
        dict(c, check=_CHECK_TITLES[c['check']], status=c['status'].replace('failed', 'FAILED'))
        for c in checks
    ]
    columns = {key: (key, 's') for key in ('detector', 'check', 'status', 'detail')}
    return [Table.from_rows('Checks for false robustness', rows, columns)] if rows else []


def _build_attack_tables(content: Mapping, rows: Sequence[Mapping]) -> list[Table]:
    check_tables = _build_checks_tables(content['checks'])
    if 'ranking' not in content:
        return [*_build_main_tables(rows), *check_tables, _build_breakdown_table(rows)]
    key, name = get_task(rows[0]).metric_key, get_task(rows[0]).metric_name
    columns = _PRIMARY_COLUMNS | {f'clean_{key}': (f'clean {name}', '.3f')}
    title = 'Ranking, each under its worst attack'
    tables = [_build_metrics_table(title, content['ranking'], columns)] * bool(content['ranking'])
    tables += check_tables
    for transfer in content['transfer']:
        matrix = [{None: source, **values} for source, values in transfer[key].items()]
        targets = {target: (f'scored on {target}', '.3f') for target in transfer[key]}
        title = f'Transfer of {_format_row_name(transfer)}: {name}'
        tables.append(Table.from_rows(title, matrix, {None: ('made on', 's'), **targets}))
    return [*tables, *_build_main_tables(rows), _build_breakdown_table(rows)]


def build_tables(content: Mapping) -> list[Table]:
    """Build the tables of results.json or comparison.json."""
    rows, corruption_rows = split_rows(content)
    tables = _build_attack_tables(content, rows)
    if corruption_rows:
        columns = _CORRUPTION_LABEL_COLUMNS | _PRIMARY_COLUMNS | _SECONDARY_COLUMNS
        details = Table.from_rows('Accuracy under corruption', corruption_rows, columns)
        tables += [*build_corruption_tables(content), details]
    return tables


def format_table(rows: Sequence[Mapping]) -> str:
    """Format the main metrics of ``rows`` and their notes for a terminal."""
    return '\n\n'.join(table.to_markdown(escape=False) for table in _build_main_tables(rows))


def format_results(content: Mapping) -> str:
    """Format the tables and the summary of results.json or comparison.json for a terminal."""
    tables = (
        f'{table.title}\n{table.to_markdown(escape=False)}' for table in build_tables(content)
    )
    return '\n\n'.join([*tables, format_summary(content)])
