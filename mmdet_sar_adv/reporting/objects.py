"""The stored outcome of each ground-truth object in each row."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..metrics import ObjectOutcomes

# The keys of objects.npz. Lists of text are in its JSON header.
_HEADER_KEYS = 'image_names', 'shore_groups', 'class_names'
_OBJECT_KEYS = 'image_indices', 'annotation_indices', 'labels', 'boxes', 'areas', 'corners'
_OUTCOME_KEYS = 'outcomes', 'scores', 'ious', 'predicted_labels', 'false_alarm_counts'


@dataclass(frozen=True, eq=False, repr=False)
class ObjectTable:
    """The G non-crowd objects of N images, with their outcomes in each row of results.json.

    Attributes:
        image_names: (N,) file names, or the keys of chips.
        shore_groups: (N,) ``'inshore'``, ``'offshore'`` or ``''``.
        class_names: The name of each class index.
        image_indices: (G,) the image of each object.
        annotation_indices: (G,) the index of each object among the boxes of its image.
        labels: (G,) class indices.
        boxes: (G, 4) as (x1, y1, x2, y2), or (G, 5) as (cx, cy, width, height, clockwise radians),
            in pixels of the stored image.
        areas: (G,) in square pixels.
        corners: (G, 4, 2) WGS 84 longitude and latitude of each box; NaN without georeferencing.
        rows: The outcomes in each row.
    """

    image_names: Sequence[str]
    shore_groups: Sequence[str]
    class_names: Sequence[str]
    image_indices: np.ndarray
    annotation_indices: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    corners: np.ndarray
    rows: Sequence[ObjectOutcomes]

    def __repr__(self) -> str:
        counts = len(self.image_names), len(self.labels), len(self.rows)
        return 'ObjectTable(images={}, objects={}, rows={})'.format(*counts)

    def to_npz(self, results_key: list) -> bytes:
        """Serialise the table. ``results_key`` identifies the results that it belongs to."""
        header = dict({key: getattr(self, key) for key in _HEADER_KEYS}, results_key=results_key)
        arrays = {key: getattr(self, key) for key in _OBJECT_KEYS}
        arrays |= zip(_OUTCOME_KEYS, map(np.stack, zip(*self.rows, strict=True)), strict=True)
        arrays['header'] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(buffer := io.BytesIO(), **arrays)
        return buffer.getvalue()

    @classmethod
    def read_npz(cls, path: Path, results_key: list) -> 'ObjectTable | None':
        """Read the output of :meth:`to_npz`; return None if it belongs to other results."""
        with path.open('rb') as file, np.load(file) as arrays:
            if (header := json.loads(arrays['header'].tobytes()))['results_key'] != results_key:
                return None
            rows = zip(*(arrays[key] for key in _OUTCOME_KEYS), strict=True)
            return cls(
                **{key: header[key] for key in _HEADER_KEYS},
                **{key: arrays[key] for key in _OBJECT_KEYS},
                rows=list(map(ObjectOutcomes._make, rows)),
            )
