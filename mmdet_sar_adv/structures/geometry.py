"""Coordinate operations on both box types, for NumPy arrays and tensors of any leading shape.

The last dimension gives the type:

- 4: an upright box, as (x1, y1, x2, y2) in pixels.
- 5: a rotated box, as (cx, cy, width, height, angle). The angle is in radians, from the x axis to
  the width axis, and is clockwise on the screen, where y points down. It may have any value. This
  is the convention of MMRotate and Ultralytics.

Where a rotated box is compared with an upright one, its enclosing upright box takes its place.
"""

import sys
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar('Array', np.ndarray, 'Tensor')


def _get_namespace(array: object) -> Any:
    """Return ``numpy`` or ``torch``, without importing torch for an array."""
    return np if isinstance(array, np.ndarray) else sys.modules['torch']


def _concatenate(*parts: Array) -> Array:
    return _get_namespace(parts[0]).concatenate(parts, -1)


def is_rotated(boxes: Array) -> bool:
    """Return whether ``boxes`` is (..., 5)."""
    return boxes.shape[-1] == 5


def to_box_array(boxes: ArrayLike | None, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return a new (n, 4) or (n, 5) array. None and an empty list give (0, 4)."""
    array = np.array([] if boxes is None else boxes, dtype)
    return array.reshape(-1, 5 if is_rotated(array) else 4)


def compute_centers(boxes: Array) -> Array:
    """Return the (..., 2) centres."""
    return boxes[..., :2] if is_rotated(boxes) else (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_sizes(boxes: Array) -> Array:
    """Return the (..., 2) width and height, along the box's own axes."""
    return boxes[..., 2:4] if is_rotated(boxes) else boxes[..., 2:] - boxes[..., :2]


def compute_areas(boxes: Array) -> Array:
    """Return the (...) areas in square pixels."""
    sizes = compute_sizes(boxes)
    return sizes[..., 0] * sizes[..., 1]


def rotate_vectors(vectors: Array, angles: Array) -> Array:
    """Rotate (..., 2) ``vectors`` clockwise on the screen by (..., 1) ``angles`` in radians."""
    xp = _get_namespace(vectors)
    x, y, cos, sin = vectors[..., :1], vectors[..., 1:], xp.cos(angles), xp.sin(angles)
    return _concatenate(x * cos - y * sin, x * sin + y * cos)


def to_rotated(boxes: Array) -> Array:
    """Return (..., 5) boxes. An upright box gets the angle 0."""
    if is_rotated(boxes):
        return boxes
    angles = _get_namespace(boxes).zeros_like(boxes[..., :1])
    return _concatenate(compute_centers(boxes), compute_sizes(boxes), angles)


def to_upright(boxes: Array) -> Array:
    """Return the (..., 4) enclosing boxes."""
    if not is_rotated(boxes):
        return boxes
    xp, width, height = _get_namespace(boxes), boxes[..., 2:3], boxes[..., 3:4]
    cos, sin = abs(xp.cos(boxes[..., 4:])), abs(xp.sin(boxes[..., 4:]))
    extents = _concatenate(width * cos + height * sin, width * sin + height * cos) / 2
    return _concatenate(boxes[..., :2] - extents, boxes[..., :2] + extents)


def to_common_type(first: Array, second: Array) -> tuple[Array, Array]:
    """Return both unchanged if both are rotated, and otherwise their enclosing boxes."""
    if is_rotated(first) and is_rotated(second):
        return first, second
    return to_upright(first), to_upright(second)


def compute_corners(boxes: Array) -> Array:
    """Return the (..., 4, 2) corners, anticlockwise on the screen from the top left at angle 0."""
    xp = _get_namespace(boxes)
    lower, upper = boxes[..., :2], boxes[..., 2:4]
    if is_rotated(boxes):
        lower, upper = -upper / 2, upper / 2
    pairs = (lower, lower), (lower, upper), (upper, upper), (upper, lower)
    corners = xp.stack([_concatenate(x[..., :1], y[..., 1:]) for x, y in pairs], -2)
    if not is_rotated(boxes):
        return corners
    return boxes[..., None, :2] + rotate_vectors(corners, boxes[..., None, 4:])


def translate_boxes(boxes: Array, shifts: Array) -> Array:
    """Add (..., 2) ``shifts`` in pixels to the position of each box."""
    if is_rotated(boxes):
        return _concatenate(boxes[..., :2] + shifts, boxes[..., 2:])
    return boxes + _concatenate(shifts, shifts)


def scale_boxes(boxes: Array, factors: Array, inverse: bool = False) -> Array:
    """Multiply x and y by (..., 2) ``factors`` or, with ``inverse``, divide them.

    Unequal factors turn a rotated box into a parallelogram. The result is then MMRotate's
    approximation of it, so that it equals the box that such a detector reports.
    """
    if not is_rotated(boxes):
        factors = _concatenate(factors, factors)
        return boxes / factors if inverse else boxes * factors
    xp, factors = _get_namespace(boxes), 1 / factors if inverse else factors
    x, y = factors[..., :1], factors[..., 1:]
    cos, sin = xp.cos(boxes[..., 4:]), xp.sin(boxes[..., 4:])
    stretches = _concatenate(xp.hypot(x * cos, y * sin), xp.hypot(x * sin, y * cos))
    angles = xp.arctan2(x * sin, y * cos)
    return _concatenate(boxes[..., :2] * factors, boxes[..., 2:4] * stretches, angles)


def find_nearest_points(boxes: Array, points: Array) -> Array:
    """Return the point of each box that is nearest to the (..., 2) ``points``."""
    if not is_rotated(boxes):
        return points.clip(boxes[..., :2], boxes[..., 2:])
    centers, half_sizes, angles = boxes[..., :2], boxes[..., 2:4] / 2, boxes[..., 4:]
    offsets = rotate_vectors(points - centers, -angles).clip(-half_sizes, half_sizes)
    return centers + rotate_vectors(offsets, angles)
