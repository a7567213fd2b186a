"""Tables as LaTeX that needs no package and fits one column of an IEEE paper.

Widths are estimated in em for Times. A table that is too wide is stacked in parts, each with the
label columns. One that is too long continues in further floats. Text wraps within its column.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from .tables import Table

# IEEEtran's column is 252 pt, which is 31.5 em in \footnotesize, and about 70 such lines high.
_COLUMN_WIDTH, _COLUMN_GAP, _MAX_LINE_COUNT, _MAX_LEGEND_LINE_COUNT = 31, 0.7, 56, 30
_MAX_LABELS_WIDTH, _MAX_HEADER_WIDTH, _MAX_CAPTION_WORD_WIDTH = 16, 6, 18
_MIN_WRAPPED_WIDTH = 3.5  # a narrower header stays on one line
# Upper bounds. Other capitals and symbols are at most ``_DEFAULT_WIDTH`` wide.
_CHARACTER_WIDTHS = {
    **dict.fromkeys('0123456789bdghknopquvxy$#*{}\\', 0.5),
    **dict.fromkeys('acez?', 0.45),
    **dict.fromkeys('frsIJ-()[]!', 0.39),
    **dict.fromkeys('ijlt:;/', 0.28),
    **dict.fromkeys(' .,', 0.25),
    **dict.fromkeys('FPS+=_', 0.57),
    **dict.fromkeys('MW@%', 0.95),
}
_DEFAULT_WIDTH, _NON_ASCII_WIDTH = 0.78, 1
_ESCAPES = str.maketrans({
    **{character: f'\\{character}' for character in '&%$#_{}'},
    '\\': r'\textbackslash{}', '~': r'\textasciitilde{}', '^': r'\textasciicircum{}',
    '<': r'\textless{}', '>': r'\textgreater{}', '|': r'\textbar{}', '[': '{[}', ']': '{]}',
    '*': '{*}', '`': '{}`',
})  # fmt: skip


def _estimate_width(text: str) -> float:
    return sum(
        _CHARACTER_WIDTHS.get(c, _DEFAULT_WIDTH if c.isascii() else _NON_ASCII_WIDTH) for c in text
    )


def _split_word(word: str, width: float) -> Iterator[str]:
    piece = ''
    for character in word:
        if piece and _estimate_width(piece + character) > width:
            yield piece
            piece = ''
        piece += character
    yield piece


def _escape(text: str, word_width: float = math.inf) -> str:
    """Escape LaTeX syntax, and let the words wider than ``word_width`` break."""
    text = ''.join(' ' if unicodedata.category(c) == 'Cc' else c for c in text)
    words = (
        r'\allowbreak{}'.join(piece.translate(_ESCAPES) for piece in _split_word(word, word_width))
        for word in text.split()
    )
    return re.sub('-(?=-)', '-{}', ' '.join(words))  # or --steps becomes a dash


def _count_lines(text: str, width: float) -> int:
    """Return an upper estimate of the lines that ``text`` wraps to."""
    return 1 if (ratio := _estimate_width(text) / width) <= 1 else math.ceil(1.3 * ratio)


def _format_cell(text: str, width: float, is_left_aligned: bool, position: str) -> str:
    if _count_lines(text, width) == 1:
        return _escape(text)
    alignment = r'\raggedright' if is_left_aligned else r'\raggedleft'
    return (
        rf'\parbox[{position}]{{{width:.2f}em}}{{{alignment}\strut {_escape(text, width)}\strut}}'
    )


def _choose_widths(columns: Sequence[Sequence[str]], label_count: int) -> list[float]:
    """Return the width of each column. Headers wrap to two lines, and the widest labels wrap."""
    widths = []
    for header, *cells in columns:
        words = header.split()
        two_lines = [(' '.join(words[:i]), ' '.join(words[i:])) for i in range(len(words) + 1)]
        header_width = min(_MAX_HEADER_WIDTH, *(max(map(_estimate_width, t)) for t in two_lines))
        header_width = max(header_width, min(_estimate_width(header), _MIN_WRAPPED_WIDTH))
        widths.append(max(1, header_width, *map(_estimate_width, cells)) + 0.01)
    limit: float = _MAX_LABELS_WIDTH
    while (
        sum(min(width, limit) + _COLUMN_GAP for width in widths[:label_count]) > _MAX_LABELS_WIDTH
    ):
        limit *= 0.95
    return [min(width, limit) for width in widths[:label_count]] + widths[label_count:]


def _partition(sizes: Sequence[float], capacity: float) -> list[range]:
    """Return consecutive ranges of ``sizes`` whose sums are within ``capacity``, if possible."""
    starts, total = [0], 0.0
    for index, size in enumerate(sizes):
        if total and total + size > capacity:
            starts.append(index)
            total = 0
        total += size
    return list(map(range, starts, [*starts[1:], len(sizes)]))


def _partition_columns(
    headers: Sequence[str], widths: Sequence[float], label_count: int
) -> list[list[int]]:
    """Return the column indices of each part. An interval stays beside its metric."""
    groups = [
        list(group)
        for _, group in groupby(
            range(label_count, len(headers)), lambda i: i - headers[i].endswith('% interval')
        )
    ]
    capacity = _COLUMN_WIDTH + _COLUMN_GAP - sum(w + _COLUMN_GAP for w in widths[:label_count])
    sizes = [sum(widths[index] + _COLUMN_GAP for index in group) for group in groups]
    return [
        [*range(label_count), *(index for position in part for index in groups[position])]
        for part in _partition(sizes, capacity)
    ]


def format_latex(table: Table) -> str:
    """Return ``table`` environments. The legend replaces the columns that describe the threat."""
    all_columns = list(zip(*table.cells, strict=True))
    columns = [c for i, c in enumerate(all_columns) if i not in table.legend_column_indices]
    label_count = table.text_column_count - len(table.legend_column_indices)
    widths = _choose_widths(columns, label_count)
    header, *rows = zip(*columns, strict=True)
    legend = ' '.join([table.note, *table.legend, *table.caveats]).strip()
    legend_line_count = min(_count_lines(legend, _COLUMN_WIDTH), _MAX_LEGEND_LINE_COUNT)
    heights = [max(map(_count_lines, row, widths)) for row in rows]

    def format_line(cells: Sequence[str], indices: Sequence[int], position: str = 't') -> str:
        texts = (_format_cell(cells[i], widths[i], i < label_count, position) for i in indices)
        return ' & '.join(texts) + r' \\'

    capacity, tabulars, line_counts = _MAX_LINE_COUNT - legend_line_count, [], []
    header_line_count = max(map(_count_lines, header, widths)) + 1
    for indices in _partition_columns(header, widths, label_count):
        alignment = ('l' * label_count).ljust(len(indices), 'r')
        for row_indices in _partition(heights, capacity - header_line_count):
            line_counts.append(header_line_count + sum(heights[index] for index in row_indices))
            tabulars.append('\n'.join([
                rf'\begin{{tabular}}{{@{{}}{alignment}@{{}}}}', r'\hline',
                format_line(header, indices, 'b'), r'\hline',
                *(format_line(rows[index], indices) for index in row_indices), r'\hline',
                r'\end{tabular}\par\medskip',
            ]))  # fmt: skip
    floats = []
    for part in _partition(line_counts, capacity):
        caption = _escape(table.title + ' (continued)' * bool(part.start), _MAX_CAPTION_WORD_WIDTH)
        floats.append('\n'.join([
            r'\begin{table}', rf'\caption{{{caption}}}',
            rf'\centering\footnotesize\setlength{{\tabcolsep}}{{{_COLUMN_GAP / 2}em}}',
            r'\renewcommand{\arraystretch}{1.1}', *tabulars[part.start : part.stop],
            rf'\raggedright {_escape(legend, _COLUMN_WIDTH)}\par', r'\end{table}',
        ]))  # fmt: skip
    return '\n\n'.join(floats)
