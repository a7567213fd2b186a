"""Split lists: text files that name one image per line."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path

from ...errors import InputError
from ..record import Record
from ..split_names import infer_split_name, split_words
from ..tree import IMAGE_SUFFIXES, DirectoryIndex
from .text import read_lines


def find_split_lists(tree: DirectoryIndex, annotations: Iterable[Path]) -> dict[str, Path]:
    """Return the lists in and above annotation directories by split name. The nearest wins."""
    lists = {}
    ancestors = {path for directory in annotations for path in (directory, *directory.parents)}
    for base in sorted(path for path in ancestors if path in tree.directories):
        image_sets = tree.find_child(base, 'imagesets', 'imageset', 'splits')
        for directory in (base, tree.find_child(base, 'images'), image_sets):
            for path in tree.list_files(directory, '.txt'):
                if (stem := path.stem.lower()) not in tree.images and is_list_name(path.stem):
                    lists[stem.removeprefix('autosplit_')] = path
        main_lists = tree.list_files(tree.find_child(image_sets, 'main'), '.txt')
        lists.update({path.stem.lower(): path for path in main_lists})
    return lists


def is_list_name(stem: str) -> bool:
    """Return whether a file name starts or ends with a split name."""
    words = split_words(Path(stem)) if re.fullmatch(r'[\w-]*[^\W_]', stem) else ['']
    return words[0].startswith(('train', 'val', 'test')) or bool(infer_split_name(Path(words[-1])))


def parse_list_entry(tree: DirectoryIndex, line: str) -> tuple[list[str], str]:
    """Return the directory names and the stem, in lower case, of a line of a split list."""
    *parent_names, name = line.strip('"\',; ').replace('\\', '/').lower().split('/')
    if name not in tree.images:
        name = re.sub(r'\s+(1|0|-1)$', '', name)  # the flag in VOC's per-class lists
    if name not in tree.images and name.endswith((*IMAGE_SUFFIXES, '.xml', '.txt', '.json')):
        name = name.rpartition('.')[0]
    return parent_names, name


def _count_common_parents(image: Path, parent_names: list[str]) -> int:
    pairs = zip(reversed(image.parent.parts), reversed(parent_names), strict=False)
    return len(list(takewhile(lambda pair: pair[0].lower() == pair[1], pairs)))


def read_split_list(
    tree: DirectoryIndex, path: Path, records: Mapping[Path, Record]
) -> list[Record]:
    """Return the records that a list names, given the record of each annotated image file."""
    listed = []
    for line_number, line in read_lines(path):
        parent_names, stem = parse_list_entry(tree, line)
        images = [p for p in tree.find_images(stem, path.parent, parent_names) if p in records]
        if len(images) > 1:
            counts = {image: _count_common_parents(image, parent_names) for image in images}
            images = [image for image in images if counts[image] == max(counts.values())]
        if len({records[image].identity for image in images}) > 1:
            raise InputError(
                f'{path}, line {line_number}: {line!r} matches both {images[0]} and {images[-1]}. '
                'Add the directory to the line'
            )
        error = f'{path}, line {line_number}: no annotated image is named {line!r}'
        listed.append(records[images[0]] if images else Record(path.parent / line, [], error=error))
    return list(dict.fromkeys(listed))
