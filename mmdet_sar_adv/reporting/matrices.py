"""One metric over two factors, which a report shows as a table and as a heat map."""

from collections.abc import Mapping
from typing import NamedTuple

from ..metrics import get_primary_metric, get_task
from .results import format_condition, get_row_key, split_rows
from .tables import Table
from .threats import format_threat_cells


class Matrix(NamedTuple):
    """One metric by row and by column.

    Attributes:
        title: What the values are.
        row_title: What the rows are.
        column_title: What the columns are.
        values: The metric by row label, and then by column label; None if it is not known.
    """

    title: str
    row_title: str
    column_title: str
    values: Mapping[str, Mapping[str, float | None]]

    @property
    def column_labels(self) -> list[str]:
        """The keys of each row of ``values``."""
        return list(next(iter(self.values.values())))

    def to_table(self, header_prefix: str = '') -> Table:
        """Return the table. ``header_prefix`` precedes the label of each column."""
        rows = [{None: name, **values} for name, values in self.values.items()]
        columns = {label: (header_prefix + label, '.3f') for label in self.column_labels}
        return Table.from_rows(self.title, rows, {None: (self.row_title, 's'), **columns})


def build_attack_matrix(content: Mapping) -> Matrix:
    """Return the metric of comparison.json by detector and attack; None where inconclusive."""
    rows = split_rows(content)[0]
    values: dict[str, dict] = {row['detector']: {} for row in rows}
    for row in rows:
        label = f'{row["attack"]} {format_threat_cells(row)["eps"]}' if 'threat' in row else 'clean'
        value = None if row.get('dead_gradients') else get_primary_metric(row)
        values[row['detector']][label] = value
    name = get_task(rows[0]).metric_name
    return Matrix(
        f'{name[0].upper()}{name[1:]} by detector and attack', 'detector', 'attack', values
    )


def build_transfer_matrices(content: Mapping) -> list[tuple[dict, Matrix]]:
    """Return each transferred attack of comparison.json as one of its rows and its matrix."""
    rows, matrices = {get_row_key(row): row for row in split_rows(content)[0]}, []
    for transfer in content.get('transfer', ()):
        task = get_task(row := rows[get_row_key(transfer)])
        title = f'Transfer of {format_condition(row)}: {task.metric_name}'
        matrices.append((row, Matrix(title, 'made on', 'scored on', transfer[task.metric_key])))
    return matrices
