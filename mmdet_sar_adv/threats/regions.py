"""The pixels that an attacker may change: a named region, mask files, or a function."""

import inspect
import os
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from ..errors import InputError
from ..structures import Scene
from ..structures.polygons import fill_box

MaskFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
Region = str | os.PathLike | MaskFunction

_NAMED_REGIONS = ('image', 'ships', 'background')
_MASK_SUFFIXES = ('.png', '.tif', '.tiff', '.bmp')  # JPEG's artefacts would be non-zero
_FUNCTION_PATTERN = re.compile(r'[\w.]+:[\w.]+')


def resolve_region(region: Region) -> str | Path | MaskFunction:
    """Return the name, the existing path or the function that ``region`` denotes."""
    if callable(region) or (isinstance(region, str) and region in _NAMED_REGIONS):
        return region
    if isinstance(region, str | os.PathLike) and region != '' and (path := Path(region)).exists():
        if path.is_dir() or path.suffix.lower() in _MASK_SUFFIXES:
            return path
        raise InputError(f'region={str(path)!r}: a mask file must be PNG, TIFF or BMP')
    if isinstance(region, str) and _FUNCTION_PATTERN.fullmatch(region):
        try:
            if callable(function := pkgutil.resolve_name(region)):
                return function
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f'region={region!r} cannot be imported: {error}') from error
    raise InputError(
        f'region={region!r} is not one of {_NAMED_REGIONS}, an existing mask file or directory, '
        "a function, or 'module:function'"
    )


def serialize_region(region: Region, require_importable: bool = True) -> str:
    """Return a string that denotes ``region`` in stored results and in other processes."""
    if not callable(region):
        return os.fspath(region)
    name = f'{region.__module__}:{getattr(region, "__qualname__", "<object>")}'
    if require_importable and not _FUNCTION_PATTERN.fullmatch(name):
        raise InputError(
            f'region={name} cannot be stored with the results. Use a function that is defined at '
            'the top level of a module'
        )
    return name


def list_region_files(region: Region) -> list[Path]:
    """Return the files that determine ``region``: its masks, or the source of its function."""
    if isinstance(resolved := resolve_region(region), Path):
        paths = sorted(resolved.iterdir()) if resolved.is_dir() else [resolved]
        return [path for path in paths if path.suffix.lower() in _MASK_SUFFIXES]
    source = getattr(inspect.getmodule(resolved), '__file__', None) if callable(resolved) else None
    return [Path(source)] if source else []


def _find_mask_file(directory: Path, key: str) -> Path:
    names = (key + case(suffix) for suffix in _MASK_SUFFIXES for case in (str.lower, str.upper))
    if path := next(filter(Path.is_file, map(directory.joinpath, names)), None):
        return path
    raise InputError(f'region={str(directory)!r} has no mask {key + ".png"!r} (or TIFF or BMP)')


def _read_mask(path: Path) -> np.ndarray:
    data = np.fromfile(path, np.uint8)
    if not data.size or (image := cv2.imdecode(data, cv2.IMREAD_UNCHANGED)) is None:
        raise InputError(f'{path}: not a readable mask')
    image = np.atleast_3d(image)
    # A mask that is painted on a transparent layer may have any colour, including black.
    if image.shape[2] == 4 and not image[..., 3].all():
        return image[..., 3] > 0
    return np.nan_to_num(image[..., :3]).any(2)


def build_region_mask(region: Region, scene: Scene) -> np.ndarray:
    """Return (H, W) booleans, true for the pixels of ``scene`` inside ``region``."""
    resolved, boxes = resolve_region(region), scene.get_ground_truth()[0]
    if isinstance(resolved, str):
        mask = np.full(scene.size, resolved != 'ships')
        for box in boxes if resolved != 'image' else ():
            fill_box(mask, box, resolved == 'ships')
        return mask
    if isinstance(resolved, Path):
        resolved = _find_mask_file(resolved, scene.key) if resolved.is_dir() else resolved
        mask = _read_mask(resolved)
    else:
        mask = np.asarray(resolved(scene.image.copy(), boxes)).astype(bool)
    if mask.shape != scene.size:
        raise InputError(
            f'Image {scene.key!r} has the shape {scene.size}, but its mask from '
            f'{getattr(resolved, "__name__", resolved)} has the shape {mask.shape}'
        )
    return mask
