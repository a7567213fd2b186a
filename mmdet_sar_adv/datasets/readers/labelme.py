"""LabelMe JSON, with one file for each image."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ...structures.polygons import fit_rotated_box
from ..images import read_image_size
from ..record import (
    AnnotationIndex,
    Box,
    Record,
    compute_bounding_box,
    parse_finite_floats,
    parse_image_size,
    read_json_object,
    translate_parse_errors,
)
from ..tree import DirectoryIndex
from .sidecars import SidecarReader

_RESERVED_LABELS = ('__ignore__', '_background_')


def _parse_record(path: Path, image: Path) -> Record:
    with translate_parse_errors(path):
        if (content := read_json_object(path, 'shapes')) is None:
            raise ValueError('expected a list under "shapes"')
        size = parse_image_size(content.get('imageHeight'), content.get('imageWidth'))
        size = size or read_image_size(image)
        objects: dict[tuple, list[float]] = defaultdict(list)
        for index, shape in enumerate(content['shapes']):
            label, kind = str(shape['label'] or '').strip(), shape.get('shape_type') or 'polygon'
            if not label:
                raise ValueError(f'shape {index} has no label')
            points = parse_finite_floats([value for x, y in shape['points'] for value in (x, y)])
            kind = kind.strip().lower()
            if kind == 'circle':  # the centre and a point on the circumference
                (x, y), radius = points[:2], math.dist(points[:2], points[2:])
                points = [x - radius, y - radius, x + radius, y + radius]
            elif kind in ('point', 'points'):  # keypoints have no area
                points = points[:2] * 2
            # Polygons with the same label and group_id are parts of one object.
            is_part = kind == 'polygon' and shape.get('group_id') not in (None, '')
            objects[label, kind, str(shape['group_id']) if is_part else index] += points
        boxes = [
            Box(
                label,
                compute_bounding_box(points, size),
                kind != 'rectangle',
                rotated=fit_rotated_box(points) if len(points) >= 6 else None,
            )
            for (label, kind, _), points in objects.items()
            if label not in _RESERVED_LABELS
        ]
    return Record(image, boxes, size)


def _read_image_name(path: Path) -> str:
    return str((read_json_object(path, 'shapes') or {}).get('imagePath') or '')


def _has_shapes(path: Path) -> bool:
    with contextlib.suppress(InputError):
        return read_json_object(path, 'shapes') is not None
    return True  # invalid JSON, which is reported for the splits that contain it


def _select_files(tree: DirectoryIndex, paths: Sequence[Path]) -> list[Path]:
    """Return a directory's LabelMe files, including malformed ones that are named like images."""
    if not any(map(_has_shapes, paths)):
        return []
    return [path for path in paths if path.stem.lower() in tree.images or _has_shapes(path)]


def read_labelme(tree: DirectoryIndex) -> AnnotationIndex | None:
    """Read the LabelMe files under ``tree``."""
    directories = {
        directory: paths
        for directory in tree.directories
        if (paths := _select_files(tree, tree.list_files(directory, '.json')))
    }
    reader = SidecarReader(tree, 'labelme', _parse_record, read_image_name=_read_image_name)
    return reader.read(directories) if directories else None
