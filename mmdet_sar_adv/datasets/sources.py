"""The image files and ground truth of any MMDetection dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ..errors import InputError
from ..structures.geometry import compute_areas, to_rotated
from ..structures.scene import Scene
from .images import read_image_size, require_8bit_image
from .instances import read_instance_boxes

if TYPE_CHECKING:
    from mmcv.transforms import LoadImageFromFile
    from mmengine.dataset import BaseDataset

_Item = TypeVar('_Item')
_MIN_OBLIQUE_SINE = 1e-4  # of twice the angle


@dataclass(frozen=True, eq=False)
class ImageRecord:
    """An image file with its ground truth.

    Attributes:
        path: The image file.
        boxes: (n, 4) boxes as (x1, y1, x2, y2) in pixels, unless :meth:`select_boxes` has replaced
            them with ``rotated_boxes``.
        labels: (n,) class indices.
        crowd: (n,) booleans; True for boxes that the metrics ignore.
        labelled: False if the ground truth is unknown, as opposed to empty.
        chip_key: The key of a classification chip, whose single box carries its class.
        annotated_areas: (n,) values of COCO's ``area`` field, NaN where there is none.
        annotated_size: The (height, width) that ``boxes`` refer to, if it is known.
        rotated_boxes: (n, 5) boxes as (cx, cy, width, height, clockwise radians), if annotated.
    """

    path: Path
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    labelled: bool = True
    chip_key: str = ''
    annotated_areas: np.ndarray | None = field(default=None, repr=False)
    annotated_size: tuple[int, int] | None = None
    rotated_boxes: np.ndarray | None = field(default=None, repr=False)

    @property
    def key(self) -> str:
        """The identifier under which results are stored."""
        return self.chip_key or self.path.stem

    @property
    def areas(self) -> np.ndarray:
        """(n,) object areas in square pixels: the annotated area, or else that of the box."""
        box_areas = compute_areas(self.boxes)
        if self.annotated_areas is None or len(self.annotated_areas) != len(box_areas):
            return box_areas
        return np.where(np.isnan(self.annotated_areas), box_areas, self.annotated_areas)

    @classmethod
    def from_instances(
        cls, path: str | Path, instances: Sequence[dict], chip_key: str = ''
    ) -> 'ImageRecord':
        """Build a record from the ``instances`` of an MMDetection data info."""
        boxes, rotated_boxes = read_instance_boxes(instances)
        return cls(
            Path(path),
            boxes,
            np.array([instance['bbox_label'] for instance in instances], np.int64),
            np.array([instance.get('ignore_flag', 0) for instance in instances], bool),
            chip_key=chip_key,
            annotated_areas=np.array([instance.get('area') for instance in instances], np.float64),
            rotated_boxes=rotated_boxes,
        )

    def select_boxes(self, is_rotated: bool) -> 'ImageRecord':
        """Return the ground truth for a model: rotated if the model and the annotation both are."""
        if not is_rotated or self.rotated_boxes is None:
            return self
        return replace(self, boxes=self.rotated_boxes)

    def load(self, loader: 'LoadImageFromFile') -> Scene:
        """Read the pixels with a pipeline's loader, and attach the boxes that are not crowds.

        Raises:
            InputError: The file is unreadable, or its size is not ``annotated_size``.
        """
        scene = self._read_scene(loader)
        if self.annotated_size not in (None, scene.size):
            raise InputError(
                f'{self.path}: is loaded with (height, width) {scene.size}, but its annotation '
                f'refers to {self.annotated_size}. Correct the annotation or the image; if the '
                "file has an EXIF orientation, check the loader's color_type"
            )
        if not self.labelled:
            return scene
        return replace(scene, boxes=self.boxes[~self.crowd], labels=self.labels[~self.crowd])

    def _read_scene(self, loader: 'LoadImageFromFile') -> Scene:
        if not hasattr(loader, 'load_raster'):
            require_8bit_image(self.path)
        elif raster := loader.load_raster(self.path):
            return Scene(np.empty(0), key=self.key).with_raster(raster)
        try:
            return Scene(loader(dict(img_path=str(self.path)))['img'], key=self.key)
        except Exception as error:  # each mmcv backend raises its own exception types
            read_image_size(self.path, decode=True)
            raise InputError(f'{self.path}: not a readable image: {error}') from error


def sample_evenly(items: Sequence[_Item], count: int) -> list[_Item]:
    """Return at most ``count`` evenly spaced items, starting with the first."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def iter_leaf_datasets(dataset: 'BaseDataset') -> Iterator['BaseDataset']:
    """Yield the datasets inside any nesting of dataset wrappers."""
    children = getattr(
        dataset, 'datasets', [dataset.dataset] if hasattr(dataset, 'dataset') else []
    )
    if not children:
        yield dataset
    for child in children:
        yield from iter_leaf_datasets(child)


def unify_box_types(records: Sequence[ImageRecord]) -> list[ImageRecord]:
    """Give all records ``rotated_boxes`` if any such box is oblique, and otherwise none of them."""
    rotated = [r.rotated_boxes for r in records if r.rotated_boxes is not None]
    if not any((np.abs(np.sin(2 * boxes[:, 4])) > _MIN_OBLIQUE_SINE).any() for boxes in rotated):
        return [replace(r, rotated_boxes=None) for r in records] if rotated else list(records)
    return [
        replace(r, rotated_boxes=to_rotated(r.boxes)) if r.rotated_boxes is None else r
        for r in records
    ]


def get_image_records(dataset: 'BaseDataset') -> list[ImageRecord]:
    """Return a record for each image. A dataset without any box is marked as unlabelled."""
    records = []
    for info in map(dataset.get_data_info, range(len(dataset))):
        record = ImageRecord.from_instances(
            info['img_path'], info.get('instances', ()), info.get('chip_key', '')
        )
        size = int(info.get('height') or 0), int(info.get('width') or 0)
        records.append(replace(record, annotated_size=size) if all(size) else record)
    if any(len(record.boxes) for record in records):
        return unify_box_types(records)
    return [replace(record, labelled=False) for record in records]


def require_distinct_keys(records: Sequence[ImageRecord]) -> None:
    """Raise ``InputError`` if two records have the same key."""
    records_by_key: dict[str, ImageRecord] = {}
    for record in records:
        if (other := records_by_key.setdefault(record.key, record)) is not record:
            raise InputError(f'{record.path} and {other.path} share a name. Rename one of them')
