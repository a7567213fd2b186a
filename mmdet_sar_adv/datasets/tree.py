"""An index of the files under a data directory."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from ..files import STAGING_DIRECTORY_NAME
from .dataset_yaml import find_dataset_root, is_dataset_yaml
from .rasters import is_mstar

IMAGE_SUFFIXES = ('.jpg', '.jpeg', '.png', '.bmp', '.tif', '.tiff', '.webp')
MAX_DEPTH = 12
# Hidden files, and the thumbnails and deleted files of archivers, file servers and Windows.
_IGNORED_NAME_PREFIXES = (
    '.',
    '__macosx',
    '@eadir',
    '@recycle',
    '#recycle',
    '#snapshot',
    '$recycle',
)
_NUMERIC_SUFFIX = re.compile(r'\.\d{3,4}$')
_MAX_UNINDEXED_IMAGE_COUNT = 8  # of one stem


def _is_benchmark_output(directory: Path) -> bool:
    return (directory / 'work/inputs.json').is_file()


def _is_generated_output(directory: Path, names: set[str]) -> bool:
    """Return whether ``attack``, ``benchmark`` or ``compare`` wrote a directory of these names."""
    if 'attack.json' in names and (directory / 'attack.json').is_file():
        with open(directory / 'attack.json', 'rb') as file:  # a COCO split may have this name
            if b'"attacked_boxes"' in file.read(2**20):
                return True
    return (
        STAGING_DIRECTORY_NAME in names
        or {'comparison.json', 'plots'} <= names
        or ('work' in names and _is_benchmark_output(directory))
    )


class DirectoryIndex:
    """Lists a directory tree once, following symbolic links.

    Hidden files are skipped, and so are the attacked copies and reports below ``root``.

    Attributes:
        root: The absolute data directory.
        yaml_file: The YAML file of a YOLO dataset, if it was given in place of the directory.
        directories: The sorted file names of each directory, in pre-order.
    """

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().absolute()
        self.yaml_file = self.root if is_dataset_yaml(self.root) else None
        if self.yaml_file:
            self.root = find_dataset_root(self.yaml_file)
        if not self.root.is_dir():
            raise InputError(f'{root}: no such data directory')
        self.directories: dict[Path, list[str]] = {}
        self._children: dict[Path | None, dict[str, Path]] = defaultdict(dict)
        self._location_indices: dict[str, defaultdict[object, set[Path]]] = {}
        self._walk(self.root, ())

    def _walk(self, directory: Path, ancestors: tuple[Path, ...]) -> None:
        if (resolved := directory.resolve()) in ancestors:  # a symbolic link cycle
            return
        if len(ancestors) > MAX_DEPTH:
            raise InputError(f'{directory}: more than {MAX_DEPTH} directories deep')
        with os.scandir(directory) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if ancestors and _is_generated_output(directory, {entry.name for entry in entries}):
            return
        entries = [e for e in entries if not e.name.lower().startswith(_IGNORED_NAME_PREFIXES)]
        names = [entry.name for entry in entries if not entry.is_dir()]
        children = [entry.name for entry in entries if entry.is_dir()]
        if not ancestors and _is_benchmark_output(directory):
            # --out was the data directory itself, unless the saved images are all that it holds.
            children = [name for name in children if name not in ('work', 'plots')]
            if children != ['images'] or any(n.lower().endswith(IMAGE_SUFFIXES) for n in names):
                children = [name for name in children if name != 'images']
        self.directories[directory] = names
        self._children[directory.parent][directory.name.lower()] = directory
        for name in children:
            self._walk(directory / name, (*ancestors, resolved))

    def list_files(self, directory: Path | None, *suffixes: str) -> list[Path]:
        """Return the files directly in ``directory`` that have one of the lower-case suffixes."""
        if directory is None:
            return []
        names = self.directories[directory]
        return [directory / name for name in names if name.lower().endswith(suffixes)]

    def find_files(self, *suffixes: str) -> list[Path]:
        """Return the files of all directories that have one of the lower-case suffixes."""
        return [path for each in self.directories for path in self.list_files(each, *suffixes)]

    def list_images(self, directory: Path) -> list[Path]:
        """Return the images directly in ``directory``, including raw MSTAR chips (``*.015``)."""
        names = filter(_NUMERIC_SUFFIX.search, self.directories[directory])
        chips = filter(is_mstar, (directory / name for name in names))
        return [*self.list_files(directory, *IMAGE_SUFFIXES), *chips]

    @cached_property
    def images(self) -> dict[str, list[Path]]:
        """All image files, by lower-case stem."""
        images = defaultdict(list)
        for directory in self.directories:
            for path in self.list_images(directory):
                images[path.stem.lower()].append(path)
        return dict(images)

    def find_images(self, stem: str, near: Path, parent_names: Sequence[str]) -> list[Path]:
        """Return the candidate images of a stem, in time independent of how many share the stem.

        Args:
            stem: The lower-case file name without its suffix.
            near: A directory. Of many candidates, those under its closest ancestor are kept.
            parent_names: Lower-case directory names. Of many candidates, those whose directory
                ends with the most of them are kept.
        """
        paths = self.images.get(stem, [])
        if len(paths) <= _MAX_UNINDEXED_IMAGE_COUNT:
            return paths
        if stem not in self._location_indices:
            index = self._location_indices[stem] = defaultdict(set)
            for path in paths:
                names = tuple(name.lower() for name in path.parent.parts)
                for key in (*path.parents, *(names[i:] for i in range(len(names) + 1))):
                    index[key].add(path)
        index = self._location_indices[stem]
        suffixes = [tuple(parent_names[i:]) for i in range(len(parent_names) + 1)]
        nearest, named = (
            next(index[key] for key in keys if key in index)
            for keys in ((near, *near.parents), suffixes)
        )
        return sorted(nearest & named or named)

    def has_name_containing(self, text: str) -> bool:
        """Return whether the lower-case name of any file or directory contains ``text``."""
        names = (n for each, files in self.directories.items() for n in (each.name, *files))
        return any(text in name.lower() for name in names)

    def find_child(self, directory: Path | None, *names: str) -> Path | None:
        """Return the first subdirectory of ``directory`` with one of the lower-case names."""
        children = self._children[directory]
        return next((children[name] for name in names if name in children), None)
