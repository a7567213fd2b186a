"""Checks on the images and boxes that callers pass in."""

import numpy as np

from ..errors import InputError
from ..structures import Scene
from ..structures.geometry import compute_sizes, is_rotated

UPRIGHT_BOX_FORMAT = '(x1, y1, x2, y2)'
ROTATED_BOX_FORMAT = '(cx, cy, width, height, angle in radians)'


def find_invalid_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return which of (..., 4 or 5) boxes have a NaN, a negative size or an angle in degrees."""
    has_valid_angle = (np.abs(boxes[..., 4:]) <= 2 * np.pi).all(-1)
    return ~(np.isfinite(boxes).all(-1) & (compute_sizes(boxes) >= 0).all(-1) & has_valid_angle)


def validate_scene(scene: Scene) -> None:
    """Raise :class:`InputError` unless ``scene`` holds grey levels and valid boxes."""
    if not isinstance(scene, Scene) or not isinstance(scene.image, np.ndarray):
        value = scene.image if isinstance(scene, Scene) else scene
        raise InputError(f'Expected Scene(image) with a NumPy array, not {type(value).__name__}')
    image, name = scene.image, f'Image {scene.key!r}' if scene.key else 'The image'
    is_float = image.dtype.kind == 'f'
    if not (image.ndim in (2, 3) and image.size and (is_float or image.dtype == np.uint8)) or (
        np.atleast_3d(image).shape[2] > 4 and scene.meta is None
    ):
        raise InputError(
            f'{name} must be (H, W) or (H, W, C) pixels in grey levels, uint8 or float, '
            f'not {image.dtype} of shape {image.shape}'
        )
    if is_float and not np.isfinite(image).all():
        raise InputError(f'{name} has NaN or infinite pixels')
    if scene.meta is not None:  # the output of a pipeline may have any range
        return
    if is_float and image.max() <= 1 and (image % 1).any():
        raise InputError(f'{name} has no value above 1. Pixels are grey levels from 0 to 255')
    if np.size(scene.boxes if scene.boxes is not None else []) == 0:
        return
    boxes = np.atleast_2d(scene.boxes)
    if is_rotated(boxes):
        if (is_invalid := find_invalid_boxes(boxes)).any() or boxes[..., :4].max() < 1:
            raise InputError(
                f'{name}: boxes of five values must be {ROTATED_BOX_FORMAT} in pixels, '
                f'not {(boxes[is_invalid] if is_invalid.any() else boxes)[:3].tolist()}'
            )
    elif boxes.shape[-1] != 4 or not (boxes[..., 2:] >= boxes[..., :2]).all() or boxes.max() < 1:
        raise InputError(
            f'{name}: boxes must be (x1, y1, x2, y2) in pixels, with x1 <= x2 and y1 <= y2, '
            f'not {boxes[:3].tolist()}'
        )
    if scene.labels is not None and np.shape(scene.labels) != (len(boxes),):
        raise InputError(
            f'{name} has {len(boxes)} boxes and labels of shape {np.shape(scene.labels)}'
        )
