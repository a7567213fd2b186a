"""DOTA text files, where a line has four corners, a class name and a difficulty."""

from pathlib import Path

from ...structures.polygons import fit_rotated_box
from ..images import read_image_size
from ..record import AnnotationIndex, Box, Record, compute_bounding_box, parse_finite_floats
from ..tree import DirectoryIndex
from .sidecars import SidecarReader, find_annotation_directories
from .text import is_dota_directory, read_boxes


def _parse_record(path: Path, image: Path) -> Record:
    size = read_image_size(image)

    def parse_fields(fields: list[str]) -> Box:
        if len(fields) < 9:
            raise ValueError(f'expected eight coordinates and a class, found {fields}')
        words = fields[8:-1] if len(fields) > 9 and fields[-1].isdecimal() else fields[8:]
        points = parse_finite_floats(fields[:8])
        is_horizontal = len(set(points[::2])) <= 2 and len(set(points[1::2])) <= 2
        corners = compute_bounding_box(points, size)
        return Box(' '.join(words), corners, not is_horizontal, rotated=fit_rotated_box(points))

    return Record(image, read_boxes(path, parse_fields), size)


def read_dota(tree: DirectoryIndex) -> AnnotationIndex | None:
    """Read the DOTA label files under ``tree``."""
    directories = find_annotation_directories(tree, '.txt', is_dota_directory)
    return SidecarReader(tree, 'dota', _parse_record).read(directories) if directories else None
