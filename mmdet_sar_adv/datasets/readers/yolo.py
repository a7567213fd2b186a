"""YOLO text files, where a line has a class index and a box or polygon in relative coordinates."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...structures.polygons import fit_rotated_box
from ..images import read_image_size
from ..record import AnnotationIndex, Box, Record, compute_bounding_box, parse_finite_floats
from ..tree import DirectoryIndex
from .sidecars import SidecarReader, find_annotation_directories
from .split_lists import read_split_list
from .text import iter_fields, read_boxes, read_lines
from .yolo_metadata import YoloMetadata, read_yolo_metadata

_MAX_OVERHANG = 1  # in image sizes; a coordinate further outside the image is in pixels
_BOX_TOLERANCE = 0.05  # how far a box may plausibly extend outside the image


@dataclass
class _LabelParser:
    """Parses label files. A score and a track id may follow the coordinates."""

    metadata: YoloMetadata
    paths: list[Path]

    def _iter_long_rows(self) -> Iterator[list[float]]:
        """Yield the values after the class index of all lines that have at least six."""
        for fields in iter_fields(self.paths):
            if len(fields) > 6:
                with contextlib.suppress(ValueError):
                    yield parse_finite_floats(fields[1:])

    @cached_property
    def has_polygons(self) -> bool:
        return any(len(values) >= 8 for values in self._iter_long_rows())

    @cached_property
    def has_track_ids(self) -> bool:
        """Whether one of the last two columns is always an integer, unlike a polygon's vertex."""
        return any(
            all(values[column].is_integer() for values in self._iter_long_rows())
            for column in (-1, -2)
        )

    @cached_property
    def has_only_boxes(self) -> bool:
        """Whether no line has four vertices, and each long line starts with a plausible box."""
        rows = (values[:4] for values in self._iter_long_rows())
        extents = (max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) for x, y, w, h in rows)
        return not self.has_polygons and max(extents) <= 0.5 + _BOX_TOLERANCE

    def _select_coordinates(self, values: list[float]) -> list[float]:
        count = len(values)
        if count < 4:
            raise ValueError(f'expected a class and at least four numbers, found {count}')
        if count == 5 and not (0 <= values[4] <= 1 or values[4].is_integer()):
            raise ValueError(
                f'the sixth column ({values[4]:g}) is neither a score nor a track id. '
                'Write a rotated box as four corners'
            )
        if count <= 5 or self.metadata.has_keypoints or (count == 7 and self.has_only_boxes):
            return values[:4]
        if count % 2:
            return values[:-1]
        if count != 8 and self.has_track_ids:
            return values[:-2]
        if count == 6 and self.has_only_boxes:
            raise ValueError(
                f'{values} could be a triangle, or a box and two other columns. '
                'Remove the extra columns, or repeat a vertex of the triangle'
            )
        return values

    def parse_record(self, path: Path, image: Path) -> Record:
        height, width = size = read_image_size(image)
        names = self.metadata.class_names

        def parse_fields(fields: list[str]) -> Box:
            index, *values = parse_finite_floats(fields)
            if not index.is_integer() or index < 0 or (names and index not in names):
                raise ValueError(f'{fields[0]} is not a class index')
            values = self._select_coordinates(values)
            if any(abs(value - 0.5) > 0.5 + _MAX_OVERHANG for value in values):
                raise ValueError(f'expected fractions of the image size, found {fields[1:9]}')
            points = [round(v * (height if i % 2 else width), 6) for i, v in enumerate(values)]
            if len(points) == 4:
                x, y, half_width, half_height = *points[:2], points[2] / 2, points[3] / 2
                points = [x - half_width, y - half_height, x + half_width, y + half_height]
            name = names.get(int(index), str(int(index)))
            rotated = fit_rotated_box(points) if len(points) > 4 else None
            return Box(name, compute_bounding_box(points, size), len(points) > 4, rotated=rotated)

        return Record(image, read_boxes(path, parse_fields), size)


def _get_image_directory(label_directory: Path) -> Path:
    """Replace the last ``labels`` of a path with ``images``, by Ultralytics' convention."""
    head, separator, tail = f'{label_directory.as_posix()}/'.rpartition('/labels/')
    return Path(f'{head}/images/{tail}') if separator else label_directory


def _find_declared_directories(tree: DirectoryIndex, metadata: YoloMetadata) -> set[Path]:
    """Return the label directories of the images in ``metadata.split_paths``."""
    roots = {path for paths in metadata.split_paths.values() for path in paths}
    for path in [path for path in roots if path.is_file()]:
        roots |= {(path.parent / line).parent for _, line in read_lines(path) if '/' in line}
    images = {directory: _get_image_directory(directory) for directory in tree.directories}
    return {each for each, path in images.items() if not roots.isdisjoint((path, *path.parents))}


def _apply_split_paths(
    tree: DirectoryIndex, index: AnnotationIndex, metadata: YoloMetadata
) -> None:
    """Replace the splits that directory names suggest with those that the YAML file defines."""
    records_by_image, records_by_directory = index.map_images_to_records(), defaultdict(list)
    for image, record in records_by_image.items():
        if image == record.source:  # a label file whose image is missing
            image = _get_image_directory(image.parent) / image.name
        for directory in image.parents if record.source or not record.error else ():
            records_by_directory[directory].append(record)
    splits: dict[str, list[Record]] = defaultdict(list)
    for split, paths in metadata.split_paths.items():
        for path in paths:
            if path.is_file():
                splits[split] += read_split_list(tree, path, records_by_image)
                index.source_files.add(path)
            elif path.is_dir():
                splits[split] += records_by_directory[path]
            else:
                error = f'{path}: listed under "{split}" in the YAML file, but does not exist'
                splits[split].append(Record(path, [], error=error))
    # A directory called test is not a test split if the file lists it for training.
    training_images = {record.image for record in splits.get('train', ())}
    for name, records in list(index.splits.items()):
        is_training_data = records and training_images.issuperset(r.image for r in records)
        if is_training_data and name.startswith(('val', 'test')):
            del index.splits[name]
    index.splits.update({name: list(dict.fromkeys(rs)) for name, rs in splits.items() if rs})


def read_yolo(tree: DirectoryIndex) -> AnnotationIndex | None:
    """Read the YOLO label files under ``tree``."""
    if not (directories := find_annotation_directories(tree, '.txt', lambda *_: True)):
        return None
    metadata = read_yolo_metadata(tree, directories)
    parser = _LabelParser(metadata, [path for paths in directories.values() for path in paths])
    reader = SidecarReader(tree, 'yolo', parser.parse_record, allows_missing_files=True)
    index = reader.read(directories, _find_declared_directories(tree, metadata))
    if metadata.split_paths:
        _apply_split_paths(tree, index, metadata)
    index.classes = [name for _, name in sorted(metadata.class_names.items())]
    index.source_files.update(metadata.source_files)
    return index
