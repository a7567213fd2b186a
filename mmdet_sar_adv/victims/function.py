"""Any function from an image to boxes as a :class:`BlackBoxModel`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device

from ..errors import InputError
from ..structures import Detections, ImageBatch, Instances
from .pipeline import InferencePipeline
from .validation import ROTATED_BOX_FORMAT, UPRIGHT_BOX_FORMAT, find_invalid_boxes

_EXPECTED_OUTPUT = (
    'Return (boxes, scores) or (boxes, scores, labels), a dict with those keys, or rows of '
    '(x1, y1, x2, y2, score, label). With Victim(function, rotated=True), a box is '
    f'{ROTATED_BOX_FORMAT}'
)


def _to_array(values: Any) -> np.ndarray:
    values = values.detach().float().cpu().numpy() if isinstance(values, torch.Tensor) else values
    return np.array(values, np.float32)


def _split_fields(output: Any, box_length: int) -> list[np.ndarray]:
    """Return the boxes and, as far as ``output`` has them, the scores and labels."""
    if isinstance(output, Mapping):
        keys = ('boxes', 'scores', 'labels')[: 2 + ('labels' in output)]
        return [_to_array(output[key]) for key in keys]
    if isinstance(output, tuple) and output:
        return list(map(_to_array, output))
    rows = _to_array(output)
    rows = rows if rows.size else rows.reshape(0, box_length)
    if rows.ndim != 2:
        raise ValueError(f'the rows have the shape {rows.shape}')
    return [rows[:, :box_length], *rows[:, box_length:].T]


def _parse_detections(output: Any, class_count: int, is_rotated: bool) -> Detections:
    length, box_format = (5, ROTATED_BOX_FORMAT) if is_rotated else (4, UPRIGHT_BOX_FORMAT)
    boxes, *columns = _split_fields(output, length)
    boxes = boxes if boxes.size else boxes.reshape(0, length)
    shapes = [field.shape for field in (boxes, *columns)]
    if boxes.shape[1:] != (length,) or len(columns) > 2 or set(shapes[1:]) - {boxes.shape[:1]}:
        raise ValueError(f'the fields have the shapes {shapes}')
    scores = columns[0] if columns else np.ones(len(boxes))
    labels = columns[1] if len(columns) > 1 else np.zeros(len(boxes))
    if (is_invalid := find_invalid_boxes(boxes)).any():
        raise ValueError(f'the box {boxes[is_invalid][0].tolist()} is not {box_format}')
    if not (is_valid := (scores >= 0) & (scores <= 1)).all():
        raise ValueError(f'the score {scores[~is_valid][0]:g} is not from 0 to 1')
    if not (is_valid := np.isin(labels, range(class_count))).all():
        raise ValueError(
            f'the label {labels[~is_valid][0]:g} is not an index into the {class_count} '
            'class(es) of Victim(..., classes=[...])'
        )
    return Detections(boxes, scores.astype(np.float32), labels.astype(np.int64))


class FunctionModel:
    """Calls ``function`` for each image, and validates its output.

    Args:
        function: Maps (H, W, 3) grey levels, as ``cv2.imread`` returns them, to (n, 4) boxes in
            pixels, with scores from 0 to 1 (by default 1) and class indices (by default 0).
        pipeline: Supplies the loader, which determines the channels of an image.
        num_classes: The number of classes.
        is_rotated: Whether the boxes are (n, 5), as (cx, cy, width, height, clockwise radians).

    Attributes:
        device: Where surrogates and corruptions are computed.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], Any],
        pipeline: InferencePipeline,
        num_classes: int,
        is_rotated: bool = False,
    ) -> None:
        self.function, self.pipeline, self.num_classes = function, pipeline, num_classes
        self.device, self.is_rotated = torch.device(get_device()), is_rotated

    def predict(self, images: ImageBatch) -> Instances:
        """Return the detections. ``function`` receives a copy of each image."""
        detections = []
        for stored, meta in zip(images.to_arrays(), images.metas, strict=True):
            output = self.function(self.pipeline(stored, meta)[0].copy())
            try:
                image = _parse_detections(output, self.num_classes, self.is_rotated)
            except (KeyError, TypeError, ValueError) as error:
                name = getattr(self.function, '__name__', type(self.function).__name__)
                cause = f'it has no key {error}' if isinstance(error, KeyError) else error
                raise InputError(
                    f'{name} returned an invalid {type(output).__name__}: {cause}. '
                    + _EXPECTED_OUTPUT
                ) from error
            detections.append(image)
        return Instances.from_detections(detections)
