"""The summary sentence, the tables and the heat map data for corruption rows."""

from collections.abc import Mapping, Sequence

from ..metrics import get_task
from .matrices import Matrix
from .ranking import DIFFERENCE_COLUMNS, format_lead
from .results import format_condition, split_rows
from .tables import Table

_MPC_COLUMNS = dict(
    mpc=('mPC', '.3f'),
    mpc_interval=('95% interval', '.3f'),
    rpc=('rPC', '.3f'),
    rpc_interval=('rPC 95% interval', '.3f'),
)


def build_corruption_matrix(content: Mapping) -> Matrix:
    """Return the matrix of results.json or comparison.json, which must have corruption rows."""
    rows = split_rows(content)[1]
    task = get_task(rows[0])
    values: dict[str, dict[str, float]] = {}
    if ranking := content.get('corruption_ranking'):
        for name in ranking[0]['corruptions']:
            values[name] = {e['detector']: e['corruptions'][name]['mpc'] for e in ranking}
        title = f'Mean {task.corruption_metric_name} under each corruption'
        return Matrix(title, 'corruption', 'detector', values)
    for row in rows:
        value = row[task.corruption_metric_key]
        values.setdefault(row['corruption'], {})[str(row['severity'])] = value
    title = f'{task.corruption_metric_name} by corruption and severity'
    return Matrix(title[0].upper() + title[1:], 'corruption', 'severity', values)


def _describe_suite(rows: Sequence[Mapping]) -> str:
    """Return which part of the suite the corruption ``rows`` cover."""
    names, severities = ({row[key] for row in rows} for key in ('corruption', 'severity'))
    noun = 'severities' if len(severities) > 1 else 'severity'
    return f'{len(names)} corruption(s) at {noun} {", ".join(map(str, sorted(severities)))}'


def describe_corruptions(rows: Sequence[Mapping]) -> str:
    """Return the part of the suite that ``rows`` cover, with its version and azimuth axis."""
    axes = [f'; {row["azimuth_axis"]} azimuth axis' for row in rows if row['azimuth_axis']]
    version = rows[0]['corruption_version']
    return f'{_describe_suite(rows)}; suite version {version}' + ''.join(axes[:1])


def format_corruption_summary(content: Mapping) -> str:
    """State mPC and rPC of results.json, or the highest mPC of comparison.json."""
    (clean, *_), rows = split_rows(content)
    key, name = get_task(clean).corruption_metric_key, get_task(clean).corruption_metric_name
    prefix = f'Under {_describe_suite(rows)}, '
    if 'corruption_ranking' in content:
        best, *others = content['corruption_ranking']
        sentence = f'{prefix}{best["detector"]} has the highest mean {name} (mPC): '
        return sentence + format_lead(best['mpc'], others, 'mpc')
    low, high = content['mpc_interval']
    worst = min(rows, key=lambda row: row[key])
    return (
        f'{prefix}the mean {name} (mPC) is {content["mpc"]:.3f} (95% interval {low:.3f} to '
        f'{high:.3f})'
        + (f', or {content["rpc"]:.1%} (rPC) of the clean {clean[key]:.3f}' if clean[key] else '')
        + f'; {format_condition(worst)} leaves {worst[key]:.3f}'
    )


def build_corruption_tables(content: Mapping) -> list[Table]:
    """Build the tables of mPC for results.json or comparison.json with corruption rows."""
    matrix = build_corruption_matrix(content)
    if ranking := content.get('corruption_ranking'):
        ranking_columns = {'detector': ('detector', 's'), **_MPC_COLUMNS, **DIFFERENCE_COLUMNS}
        return [Table.from_rows('Ranking by mPC', ranking, ranking_columns), matrix.to_table()]
    summaries = content['corruptions']
    rows = [{None: name, **values, **summaries[name]} for name, values in matrix.values.items()]
    rows.append({None: 'mean', **{key: content[key] for key in _MPC_COLUMNS}})
    columns = {label: (f'severity {label}', '.3f') for label in matrix.column_labels}
    return [
        Table.from_rows(matrix.title, rows, {None: ('corruption', 's'), **columns, **_MPC_COLUMNS})
    ]
