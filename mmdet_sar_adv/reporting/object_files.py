"""The CSV files with a line for each object or image in each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..metrics import get_task
from ..metrics.matching import get_size_classes
from ..structures.geometry import is_rotated, to_upright
from .objects import ObjectTable
from .results import get_row_id
from .survival import build_survival_series
from .tables import CSV_LINE_END, format_csv_lines

Columns = dict[str, Sequence]


def describe_rows(rows: Sequence[Mapping]) -> list[dict]:
    """Return the columns that identify each row in a CSV file, named as in results.csv."""
    keys = 'detector', 'attack', 'eps', 'corruption', 'severity'
    used_keys = [key for key in keys if any(key in row for row in rows)]
    return [
        dict(row=get_row_id(row))
        | {key: row.get(key) for key in used_keys}
        | dict(inconclusive=bool(row.get('dead_gradients')))
        for row in rows
    ]


def describe_objects(table: ObjectTable, has_boxes: bool) -> Columns:
    """Return the (G,) columns that are the same in every row."""
    image_indices = table.image_indices.tolist()
    columns: Columns = {
        'image': [table.image_names[index] for index in image_indices],
        'class': [table.class_names[label] for label in table.labels.tolist()],
    }
    if has_boxes:
        columns['object'] = table.annotation_indices.tolist()
        bounds = to_upright(table.boxes).T.round(3).tolist()
        columns |= zip(('x1', 'y1', 'x2', 'y2'), bounds, strict=True)
        if is_rotated(table.boxes):
            values = table.boxes.T.round(4).tolist()
            columns |= zip(('cx', 'cy', 'width', 'height', 'angle'), values, strict=True)
        columns['area'] = table.areas.round(3).tolist()
        columns['size'] = get_size_classes(table.areas)
        columns['shore'] = [table.shore_groups[index] for index in image_indices]
    return columns


def _format_numbers(values: np.ndarray) -> list[str]:
    """Return six significant digits, or an empty cell for NaN."""
    return [f'{value:g}' if value == value else '' for value in values.tolist()]


def _join_columns(rows: Sequence[Mapping], fixed: Columns, varying: Iterable[Columns]) -> str:
    """Return a line for each row and item. The cells that repeat are escaped only once.

    Args:
        rows: The rows of results.json.
        fixed: The columns that describe the items.
        varying: For each row, its columns of formatted cells.
    """
    labels = describe_rows(rows)
    chunks: list[str] = []
    prefixes = format_csv_lines(list(label.values()) for label in labels)
    items = format_csv_lines(zip(*fixed.values(), strict=True))
    for prefix, columns in zip(prefixes, varying, strict=True):
        chunks += [] if chunks else [','.join([*labels[0], *fixed, *columns])]
        lines = zip([prefix] * len(items), items, *columns.values(), strict=True)
        chunks.append(CSV_LINE_END.join(map(','.join, lines)))
    return CSV_LINE_END.join([*chunks, ''])


def format_objects_csv(rows: Sequence[Mapping], table: ObjectTable) -> str:
    """Return objects.csv, with a line for each ground-truth object and row."""
    task, all_series = get_task(rows[0]), build_survival_series(rows, table)
    class_cells = [*format_csv_lines([name] for name in table.class_names), '']  # -1 is the last
    survival_cells: dict[int, Columns] = {}
    for series in all_series:
        cells: Columns = {series.column_name: _format_numbers(series.min_lost_strengths)}
        survival_cells |= dict.fromkeys(series.row_indices, cells)
    empty_cells: Columns = {series.column_name: [''] * len(table.labels) for series in all_series}

    def iter_columns() -> Iterator[Columns]:
        for index, row in enumerate(table.rows):
            columns: Columns = dict(score=_format_numbers(row.scores))
            if task.has_boxes:
                columns['iou'] = _format_numbers(row.ious)
            else:
                columns['predicted_class'] = [class_cells[i] for i in row.predicted_labels.tolist()]
            columns['outcome'] = [task.outcome_names[i] for i in row.outcomes.tolist()]
            yield columns | empty_cells | survival_cells.get(index, {})

    return _join_columns(rows, describe_objects(table, task.has_boxes), iter_columns())


def format_images_csv(rows: Sequence[Mapping], table: ObjectTable) -> str:
    """Return images.csv, with the counts and rates of a detector for each image and row."""
    outcome_names, image_count = get_task(rows[0]).outcome_names, len(table.image_names)

    def iter_columns() -> Iterator[Columns]:
        for row in table.rows:
            counts = np.zeros((len(outcome_names), image_count), int)
            np.add.at(counts, (row.outcomes, table.image_indices), 1)
            values = dict(zip(outcome_names, counts, strict=True))
            values['false_alarms'] = row.false_alarm_counts
            with np.errstate(invalid='ignore'):
                values['recall'] = counts[0] / counts.sum(0)
                values['precision'] = counts[0] / (counts[0] + row.false_alarm_counts)
            yield {name: _format_numbers(column) for name, column in values.items()}

    fixed: Columns = dict(image=table.image_names, shore=table.shore_groups)
    return _join_columns(rows, fixed, iter_columns())
