"""Tables as Markdown and CSV, with user-supplied text escaped."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

CSV_LINE_END = '\r\n'
_FORMULA_PATTERN = re.compile(r'\s*[=+\-@]')


def escape_markdown(text: str) -> str:
    """Escape Markdown and HTML syntax. An underscore inside a word needs no escape."""
    return re.sub(r'[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])', r'\\\g<0>', ' '.join(text.split()))


def _format_cell(value: object, spec: str) -> str:
    if isinstance(value, list):
        return ' to '.join(format(bound, spec) for bound in value)
    return '-' if value is None else format(value, spec)


@dataclass
class Table:
    """A table of strings.

    Attributes:
        title: Its heading.
        cells: The header, then each row.
        text_column_count: The number of leading columns that hold labels, not metrics.
        note: Names the images that were scored.
        legend: A sentence for the threat of each attack.
        legend_column_indices: The label columns that say the same as ``legend``.
        caveats: Shown with each LaTeX table, since a paper takes one table alone.
    """

    title: str
    cells: list[list[str]]
    text_column_count: int = 1
    note: str = ''
    legend: Sequence[str] = ()
    legend_column_indices: Sequence[int] = ()
    caveats: Sequence[str] = ()

    @classmethod
    def from_rows(cls, title: str, rows: Sequence[Mapping], columns: Mapping) -> 'Table':
        """Format ``rows``, without empty columns. ``columns`` maps keys to (title, format)."""
        used = {k: v for k, v in columns.items() if any(row.get(k) is not None for row in rows)}
        body = [[_format_cell(row.get(k), spec) for k, (_, spec) in used.items()] for row in rows]
        text_column_count = sum(spec == 's' for _, spec in used.values())
        return cls(title, [[name for name, _ in used.values()], *body], text_column_count)

    @property
    def is_text_only(self) -> bool:
        """Whether the table has no numeric column."""
        return self.text_column_count == len(self.cells[0])

    def get_notes(self) -> str:
        """Return ``note``, and the legend unless the columns state the threats."""
        return ' '.join([self.note, *(() if self.legend_column_indices else self.legend)])

    def to_markdown(self, escape: bool = True) -> str:
        """Return a Markdown table; ``escape=False`` is for a terminal."""
        cells = [[escape_markdown(c) if escape else c for c in line] for line in self.cells]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ['-' * width for width in widths])
        return '\n'.join('| ' + ' | '.join(map(str.ljust, line, widths)) + ' |' for line in cells)


def flatten_row(row: Mapping) -> dict:
    """Return a row of results.json under the column names of results.csv."""
    flat = {}
    for key, value in row.items():
        if key.endswith('_interval'):
            flat[f'{key}_low'], flat[f'{key}_high'] = value or (None, None)
        elif key == 'threat':
            flat.update(value)
        elif key.endswith('_by_class'):
            flat.update({f'{key.partition("_")[0]} of {name}': v for name, v in value.items()})
        elif key == 'skipped_stages':
            flat[key] = '; '.join(value)
        elif not isinstance(value, dict | list):
            flat[key] = value
    return flat


def format_csv_lines(lines: Iterable[Sequence]) -> list[str]:
    """Return CSV lines without line ends. Text that starts like a formula gets an apostrophe."""
    texts: list[str] = []
    csv.writer(SimpleNamespace(write=texts.append)).writerows(
        [f"'{v}" if isinstance(v, str) and _FORMULA_PATTERN.match(v) else v for v in line]
        for line in lines
    )
    return [text.removesuffix(CSV_LINE_END) for text in texts]


def format_csv(rows: Sequence[Mapping]) -> str:
    """Return all values of ``rows``, unrounded."""
    flat_rows = list(map(flatten_row, rows))
    keys = list(dict.fromkeys(key for row in flat_rows for key in row))
    lines = format_csv_lines([keys, *([row.get(key) for key in keys] for row in flat_rows)])
    return CSV_LINE_END.join([*lines, ''])
