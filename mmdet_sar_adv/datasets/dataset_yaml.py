"""Finds the directory of a YOLO dataset that is given by its YAML file."""

import os
from pathlib import Path

import yaml

from ..errors import InputError


def is_dataset_yaml(path: str | Path) -> bool:
    """Return whether ``path`` has the suffix of a YAML file, and is not a directory."""
    return Path(path).suffix.lower() in ('.yaml', '.yml') and not Path(path).is_dir()


def _get_entry_root(base: Path, entry: Path) -> Path:
    """Return the directory that holds both the images of a split and their labels."""
    is_inside = entry.is_relative_to(base)
    for path in (entry, *entry.parents):
        if is_inside and path == base:
            return base
        if path.name == 'images':
            return path.parent
    return entry.parent


def find_dataset_root(path: Path) -> Path:
    """Return the closest directory above all splits that the YAML file at ``path`` lists.

    If none exists as written, as after the dataset has moved, it is the directory of the file.

    Raises:
        InputError: The file is missing, or defines no splits.
    """
    try:
        settings = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f'{path}: cannot read the dataset file: {error.strerror}') from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f'{path}: invalid YAML: {" ".join(str(error).split())}') from error
    settings = settings if isinstance(settings, dict) else {}
    values = filter(None, map(settings.get, ('train', 'val', 'test')))
    entries = [
        entry for value in values for entry in (value if isinstance(value, list) else [value])
    ]
    if not entries:
        raise InputError(f'{path}: not a YOLO dataset file, since it has no train, val or test')
    base = Path(os.path.normpath(path.parent / str(settings.get('path') or '')))
    paths = [Path(os.path.normpath(base / str(entry))) for entry in entries]
    roots = [_get_entry_root(base, each) for each in paths if each.exists()]
    return Path(os.path.commonpath(roots)) if roots else path.parent
