"""YOLO class names and split paths: ``data.yaml``, ``classes.txt`` and ``*.names``."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import yaml

from ...errors import InputError
from ..record import get_class_key, read_annotation
from ..tree import DirectoryIndex
from .text import read_lines


@dataclass
class YoloMetadata:
    """The settings of a YOLO dataset.

    Attributes:
        class_names: The name of each class index.
        split_paths: The image directories and list files of each split. Some may not exist.
        has_keypoints: Whether the columns after a box are keypoints.
        source_files: The files that define these settings.
    """

    class_names: dict[int, str] = field(default_factory=dict)
    split_paths: dict[str, list[Path]] = field(default_factory=dict)
    has_keypoints: bool = False
    source_files: list[Path] = field(default_factory=list)


def _is_in_tree(tree: DirectoryIndex, path: Path) -> bool:
    return path in tree.directories or path.name in tree.directories.get(path.parent, ())


def _resolve_path(tree: DirectoryIndex, base: Path, prefix: str, entry: str) -> Path:
    """Return the longest suffix of ``prefix/entry`` that exists under ``base``.

    Files often keep an absolute path of another machine, and Roboflow writes ``../train/images``.
    """
    path = PurePosixPath(*(text.strip().replace('\\', '/') for text in (prefix, entry)))
    parts = path.parts
    # A single trailing name of a longer entry, such as images, would match the wrong directory.
    start_count = len(parts) - (len(set(PurePosixPath(entry).parts) - {'..'}) > 1)
    for start in range(max(start_count, 1)):
        candidate = Path(os.path.normpath(base.joinpath(*parts[start:])))
        if _is_in_tree(tree, candidate):
            return candidate
    return base / path


def _read_yaml(tree: DirectoryIndex, path: Path) -> YoloMetadata:
    data = read_annotation(path)
    try:
        content = yaml.safe_load(data)
        items = content.items() if isinstance(content, dict) else ()
        settings = {str(key).strip().lower(): value for key, value in items}
        names = settings.get('names') or []
        names = [names] if isinstance(names, str) else names
        names = names if isinstance(names, dict) else dict(enumerate(names))
        if any(isinstance(name, dict | list | None) for name in names.values()):
            raise ValueError('names must be a list of strings')
        class_names = {int(index): str(name).strip() for index, name in names.items()}
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f'{path}: invalid YAML: {" ".join(str(error).split())}') from error
    metadata = YoloMetadata(class_names, has_keypoints='kpt_shape' in settings)
    for split in ('train', 'val', 'test'):
        entries = value if isinstance(value := settings.get(split), list) else [value]
        paths = [
            _resolve_path(tree, path.parent, str(settings.get('path') or ''), entry)
            for entry in entries
            if isinstance(entry, str) and entry.strip()
        ]
        # Exports often name a split that they do not contain.
        if any(_is_in_tree(tree, each) for each in paths):
            metadata.split_paths[split] = paths
    return metadata


def read_yolo_metadata(tree: DirectoryIndex, label_directories: Iterable[Path]) -> YoloMetadata:
    """Combine the metadata files in and above the label directories.

    Raises:
        InputError: Two files disagree on class names or split paths. ``data.yaml`` takes
            precedence for split paths.
    """
    if tree.yaml_file:
        return replace(_read_yaml(tree, tree.yaml_file), source_files=[tree.yaml_file])
    ancestors = {path for each in label_directories for path in (each, *each.parents)}
    paths = tree.find_files('.yaml', '.yml', '.names', 'classes.txt')
    combined, names_source, splits_source = YoloMetadata(), None, tree.root
    for path in sorted(paths, key=lambda path: path.stem.lower() != 'data'):
        if path.parent not in ancestors:
            continue
        if path.suffix.lower() in ('.yaml', '.yml'):
            metadata = _read_yaml(tree, path)
        else:
            metadata = YoloMetadata(dict(enumerate(line for _, line in read_lines(path))))
        if not combined.class_names:
            combined.class_names, names_source = metadata.class_names, path
        for index, name in metadata.class_names.items():
            if get_class_key(combined.class_names.get(index, name)) != get_class_key(name):
                raise InputError(
                    f'{names_source} and {path} name the classes differently. Keep one'
                )
        if not combined.split_paths:
            combined.split_paths, splits_source = metadata.split_paths, path
        elif metadata.split_paths not in ({}, combined.split_paths):
            if splits_source.stem.lower() != 'data':
                raise InputError(
                    f'{splits_source} and {path} define different splits. Rename one to data.yaml'
                )
            continue
        combined.has_keypoints |= metadata.has_keypoints
        combined.source_files.append(path)
    return combined
