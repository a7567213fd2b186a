"""Writes scenes as a dataset that ``SSDDDataset`` and ``CocoDataset`` read."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..files import write_json
from ..structures.geometry import compute_corners
from .images import write_scene


def write_split(
    root: Path,
    split: str,
    scenes: Iterable[tuple],
    classes: Sequence[str],
) -> None:
    """Write ``images/`` and the COCO file ``annotations/<split>.json`` under ``root``.

    Args:
        root: The dataset's directory.
        split: The name of the split.
        scenes: Tuples of a scene with upright boxes, their (n,) crowd flags, and optionally their
            (n,) annotated areas in square pixels and their (n, 5) rotated boxes. Those become
            ``segmentation`` polygons, from which MMRotate also reads them.
        classes: The class name of each label.
    """
    images: list[dict] = []
    annotations: list[dict] = []
    for image_id, (scene, crowd, *optional_fields) in enumerate(scenes, 1):
        name, (height, width) = write_scene(root / 'images', scene), scene.size
        images.append(dict(id=image_id, file_name=name, height=height, width=width))
        boxes = np.reshape([] if scene.boxes is None else scene.boxes, (-1, 4)).tolist()
        labels = scene.get_ground_truth()[1]
        areas, rotated, *_ = *optional_fields, None, None
        for index, (x1, y1, x2, y2) in enumerate(boxes):
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=image_id,
                    category_id=int(labels[index]) + 1,
                    bbox=[x1, y1, x2 - x1, y2 - y1],
                    area=(x2 - x1) * (y2 - y1) if areas is None else float(areas[index]),
                    iscrowd=int(crowd[index]),
                )
            )
            if rotated is not None:
                annotations[-1]['segmentation'] = [compute_corners(rotated[index]).ravel().tolist()]
    categories = [dict(id=index, name=name) for index, name in enumerate(classes, 1)]
    content = dict(info={}, images=images, annotations=annotations, categories=categories)
    write_json(root / 'annotations' / f'{split}.json', content)
