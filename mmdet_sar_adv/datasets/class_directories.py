"""Chips that are stored as ``<split>/<class>/<chip>``."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from .split_names import split_words
from .tree import DirectoryIndex

_SPLIT_DIRECTORY_NAMES = dict(
    train=('train', 'training', '17_deg'), test=('test', 'testing', '15_deg')
)


def find_split_directory(tree: DirectoryIndex, split: str) -> Path | None:
    """Return the directory that is named after a split, or else ends with it (``mstar_test``)."""
    names = _SPLIT_DIRECTORY_NAMES.get(split, (split,))
    matches = [directory for directory in tree.directories if directory.name.lower() in names]
    matches = [directory for directory in matches if directory != tree.root] or matches
    for directory in () if matches else list(tree.directories)[1:]:
        if any(word in names for word in split_words(Path(directory.name))[-1:]):
            matches.append(directory)
    if len(matches) > 1:
        raise InputError(
            f'{matches[0]} and {matches[1]} both match the split {split!r}. '
            'Set --data to one dataset, or --split to the name of one directory'
        )
    return matches[0] if matches else None


def list_chips_by_class(
    tree: DirectoryIndex, directory: Path, known_classes: Iterable[str] = ()
) -> dict[str, list[Path]]:
    """Return the images at any depth below each subdirectory of ``directory``.

    Names that differ only in case are one class, spelled as in ``known_classes`` or as first seen.
    """
    chips: dict[str, list[Path]] = defaultdict(list)
    spellings = {name.casefold(): name for name in known_classes}
    for descendant in tree.directories:
        if directory in descendant.parents and (images := tree.list_images(descendant)):
            name = descendant.relative_to(directory).parts[0]
            chips[spellings.setdefault(name.casefold(), name)] += images
    return dict(sorted(chips.items(), key=lambda item: item[0].casefold()))


def find_chip_splits(tree: DirectoryIndex) -> dict[str, dict[str, list[Path]]]:
    """Return the chips by class of ``train`` and ``test``, where they have at least two classes."""
    splits: dict[str, dict[str, list[Path]]] = {}
    for split in _SPLIT_DIRECTORY_NAMES:
        if directory := find_split_directory(tree, split):
            splits[split] = list_chips_by_class(tree, directory, splits.get('train', ()))
    return {split: chips for split, chips in splits.items() if len(chips) > 1}
