"""Converts annotations for MMDetection's data lists."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..errors import InputError
from ..structures.geometry import compute_corners, to_box_array, to_rotated, to_upright
from ..structures.polygons import fit_rotated_box, fit_segmentation
from .record import Box, compute_bounding_box, get_class_key


def create_class_mismatch_error(
    source: object, actual: Sequence[str], expected: Sequence[str]
) -> InputError:
    """Return the error for data whose classes are not those of the config or checkpoint."""
    return InputError(
        f'{source} has the classes {list(actual)[:10]}, but the config or checkpoint has '
        f'{list(expected)[:10]}. Set metainfo=dict(classes=...) on the dataset to match'
    )


def create_instances(
    boxes: Iterable[Box], labels: Mapping[str, int], dropped_counts: Counter[str]
) -> list[dict]:
    """Return the ``instances`` of a data list entry.

    Args:
        boxes: The objects of one image.
        labels: The label of each class key.
        dropped_counts: Incremented, by reason, for each box that is not returned.
    """
    instances = []
    for box in boxes:
        x1, y1, x2, y2 = box.corners
        if (label := labels.get(get_class_key(box.class_name))) is None:
            dropped_counts[f'of the class {box.class_name!r}, which is not in the config'] += 1
        elif x2 <= x1 or y2 <= y1:
            dropped_counts['without area'] += 1
        else:
            instance: dict = dict(
                bbox=[x1, y1, x2, y2], bbox_label=label, ignore_flag=int(box.is_crowd)
            )
            if box.rotated:
                instance['rbox'] = list(box.rotated)
            instances.append(instance if box.area is None else dict(instance, area=box.area))
    return instances


def read_instance_boxes(instances: Sequence[dict]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the (n, 4) boxes of ``instances``, and (n, 5) ones if any of them has another shape.

    That is an ``rbox``, ``mask`` polygons, or a ``bbox`` of 5 or 8 values as MMRotate has it.
    """
    upright, rotated = [], {}
    for index, instance in enumerate(instances):
        values = instance['bbox']
        box = instance.get('rbox') or fit_segmentation(instance.get('mask'))
        if len(values) == 8:
            box, values = box or fit_rotated_box(values), compute_bounding_box(values, None)
        elif len(values) == 5:
            box, values = tuple(values), to_upright(np.array(values, np.float64))
        upright.append(values)
        if box:
            rotated[index] = box
    boxes = to_box_array(upright)
    if not rotated:
        return boxes, None
    rotated_boxes = to_rotated(boxes)
    rotated_boxes[list(rotated)] = list(rotated.values())
    return boxes, rotated_boxes


def convert_instances(instances: Sequence[dict], box_type: str) -> list[dict]:
    """Return ``instances`` as MMRotate's pipelines load them.

    Args:
        instances: The output of :func:`create_instances`.
        box_type: ``'rbox'`` for a ``bbox`` of 5 values, ``'qbox'`` for one of 8 corner coordinates,
            or ``'mask'`` for a polygon beside the upright ``bbox``.
    """
    upright, rotated = read_instance_boxes(instances)
    values = to_rotated(upright) if rotated is None else rotated
    if box_type != 'rbox':
        values = compute_corners(values).reshape((-1, 1, 8) if box_type == 'mask' else (-1, 8))
    key = 'mask' if box_type == 'mask' else 'bbox'
    return [each | {key: value} for each, value in zip(instances, values.tolist(), strict=True)]
