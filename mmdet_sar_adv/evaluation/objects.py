"""Collects the ground truth and the outcomes of a benchmark for objects.npz."""

from collections.abc import Sequence

import numpy as np

from ..datasets import ImageRecord
from ..datasets.georeferencing import locate_points
from ..metrics import MetricContext, ObjectOutcomes
from ..reporting.objects import ObjectTable
from ..structures.geometry import compute_corners


def build_object_table(
    records: Sequence[ImageRecord], context: MetricContext, rows: Sequence[ObjectOutcomes]
) -> ObjectTable:
    """Return the non-crowd objects of ``records`` with their outcomes in ``rows``."""
    is_counted = ~np.concatenate([record.crowd for record in records])

    def concatenate(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays)[is_counted]

    return ObjectTable(
        image_names=[record.chip_key or record.path.name for record in records],
        shore_groups=[
            ' '.join(name for name, mask in context.subset_masks.items() if mask[index])
            for index in range(len(records))
        ],
        class_names=list(context.class_names),
        image_indices=concatenate([np.full(len(r.labels), i) for i, r in enumerate(records)]),
        annotation_indices=concatenate([np.arange(len(record.labels)) for record in records]),
        labels=concatenate([record.labels for record in records]),
        boxes=concatenate([record.boxes for record in records]).astype(float),
        areas=concatenate([record.areas for record in records]).astype(float),
        corners=concatenate([locate_points(r.path, compute_corners(r.boxes)) for r in records]),
        rows=rows,
    )
