"""The data structures that annotation readers produce, and their parsing utilities."""

import functools
import json
import math
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from ..errors import InputError

MAX_ANNOTATION_BYTES = {'.xml': 32 * 2**20, '.txt': 64 * 2**20, '.json': 2 * 2**30}
_MAX_METADATA_BYTES = 2**20  # YAML files and class name lists

ImageSize = tuple[int, int]  # height, width


class Box(NamedTuple):
    """One annotated object.

    Attributes:
        class_name: The class as spelled in the annotation.
        corners: (x1, y1, x2, y2) in pixels.
        is_derived: Whether ``corners`` were computed from a rotated box or a polygon.
        is_crowd: COCO's ``iscrowd``.
        area: COCO's ``area`` in square pixels, if stated.
        rotated: (cx, cy, width, height, clockwise radians), if the object has a rotated box or a
            polygon. It is not clipped to the image.
    """

    class_name: str
    corners: tuple[float, ...]
    is_derived: bool = False
    is_crowd: bool = False
    area: float | None = None
    rotated: tuple[float, ...] | None = None


@dataclass(eq=False)
class Record:
    """The boxes that one annotation file gives for one image.

    Attributes:
        image: The image file.
        boxes: The annotated objects.
        size: (height, width) in pixels, if known.
        id: COCO's image id.
        error: Why the record is invalid. It is raised only for a split that contains the record.
        label: The class of a chip.
        source: The annotation file.
        identity: Equal for records of one image, or of its same-name copies in other splits.
    """

    image: Path
    boxes: list[Box]
    size: ImageSize | None = None
    id: int | str | None = None
    error: str | None = None
    label: str | None = None
    source: Path | None = None
    identity: Path = field(init=False)

    def __post_init__(self) -> None:
        self.identity = self.image


@dataclass
class AnnotationIndex:
    """The content of a dataset directory.

    Attributes:
        layout: The name of the annotation format.
        records: One record for each annotated image.
        splits: The records of each split that the directory defines.
        classes: The class names, in the order that the annotations declare.
        source_files: The annotation, list and metadata files that were read.
        unlabelled: Images that are excluded because they have no annotation.
        assumed_empty: YOLO images without a label file, which have no objects.
    """

    layout: str
    records: list[Record]
    splits: dict[str, list[Record]] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    source_files: set[Path] = field(default_factory=set)
    unlabelled: list[Path] = field(default_factory=list)
    assumed_empty: list[Path] = field(default_factory=list)

    def map_images_to_records(self) -> dict[Path, Record]:
        """Return the record of each image file, including the copies that only splits contain."""
        records = (r for split in (*self.splits.values(), self.records) for r in split)
        return {record.image: record for record in records}


@functools.lru_cache(maxsize=1024)
def get_class_key(name: str) -> str:
    """Return a key that is equal for class names that differ in case, spacing or Unicode form."""
    return ' '.join(unicodedata.normalize('NFKC', name).replace('\0', '').casefold().split())


def read_annotation(path: Path) -> bytes:
    """Read an annotation file, raising ``InputError`` if it exceeds its format's size limit."""
    limit = MAX_ANNOTATION_BYTES.get(path.suffix.lower(), _MAX_METADATA_BYTES)
    try:
        if path.stat().st_size > limit:
            raise InputError(f'{path}: larger than the limit of {limit // 2**20} MiB')
        return path.read_bytes()
    except OSError as error:
        raise InputError(f'{path}: {error.strerror}') from error


def read_json_object(path: Path, list_key: str) -> dict | None:
    """Return a JSON file's object if it has a list under ``list_key``, otherwise None."""
    data = read_annotation(path)
    try:
        content = json.loads(data, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path}: invalid JSON: {error}') from error
    has_list = isinstance(content, dict) and isinstance(content.get(list_key), list)
    return content if has_list else None


@contextmanager
def translate_parse_errors(location: object) -> Iterator[None]:
    """Convert the exceptions of a malformed annotation to an ``InputError`` at ``location``."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, KeyError, OverflowError, SyntaxError, TypeError, ValueError) as error:
        cause = f'no {error} field' if isinstance(error, KeyError) else error
        raise InputError(f'{location}: invalid annotation: {cause}') from error


def parse_finite_floats(values: Sequence[Any]) -> list[float]:
    """Convert ``values`` to floats, raising ``ValueError`` unless all are finite numbers."""
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f'expected numbers, found {list(values)[:8]}')
    return numbers


def parse_image_size(height: Any, width: Any) -> ImageSize | None:
    """Return a stated (height, width), or None if either is absent or zero."""
    height, width = map(int, parse_finite_floats([height or 0, width or 0]))
    return (height, width) if height and width else None


def compute_bounding_box(points: Sequence[float], size: ImageSize | None) -> tuple[float, ...]:
    """Return the (x1, y1, x2, y2) box around points x, y, x, y, ..., clipped to ``size``."""
    if len(points) < 4 or len(points) % 2:
        raise ValueError(f'expected pairs of coordinates, found {len(points)} number(s)')
    xs, ys = points[::2], points[1::2]
    height, width = size or (math.inf, math.inf)
    return max(min(xs), 0), max(min(ys), 0), min(max(xs), width), min(max(ys), height)


def compute_rotated_corners(
    x: float, y: float, width: float, height: float, degrees: float
) -> list[float]:
    """Return the eight corner coordinates of a box that is rotated about its centre (x, y)."""
    return cv2.boxPoints(((x, y), (width, height), degrees)).ravel().tolist()
