"""Text files with one entry per line: split lists, and YOLO and DOTA labels."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ...errors import InputError
from ..record import Box, read_annotation, translate_parse_errors

_DOTA_HEADER_PREFIXES = ('imagesource', 'gsd')


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that is not blank or a comment."""
    data = read_annotation(path)
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, or as the byte order mark says
    except UnicodeDecodeError as error:
        raise InputError(f'{path}: not UTF-8 text; save it as UTF-8') from error
    for line_number, line in enumerate(text.splitlines(), 1):
        if (line := line.strip()).strip(',;"\x1a') and not line.startswith('#'):
            yield line_number, line


def _read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for line_number, line in read_lines(path):
        if not line.lower().startswith(_DOTA_HEADER_PREFIXES):
            # With other separators, a comma is a decimal comma, which the parsers reject.
            has_other_separators = re.search(r'[^\s,][\s;]+[^\s,]', line)
            separator = r',?[\s;]+' if has_other_separators else r'[\s,]+'
            fields = re.split(separator, line.strip(',; '))
            yield line_number, [field.strip('"') for field in fields]


def iter_fields(paths: Iterable[Path]) -> Iterator[list[str]]:
    """Yield the fields of each line of label files, skipping unreadable files."""
    for path in paths:
        with contextlib.suppress(InputError):
            yield from (fields for _, fields in _read_rows(path))


def read_boxes(path: Path, parse_fields: Callable[[list[str]], Box]) -> list[Box]:
    """Parse each line of a label file. An error names the file and the line."""
    boxes = []
    for line_number, fields in _read_rows(path):
        with translate_parse_errors(f'{path}, line {line_number}'):
            boxes.append(parse_fields(fields))
    return boxes


def is_dota_directory(directory: Path, paths: Sequence[Path]) -> bool:
    """Return whether label files are DOTA's, whose ninth field is a name and not a number."""
    fields = next(iter_fields(paths), [])
    has_class_name = len(fields) > 8 and not re.fullmatch(r'[-+\d.,eE]+', fields[8])
    return has_class_name or directory.name.lower() == 'labeltxt'
