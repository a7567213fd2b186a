"""Exact operations on the areas that boxes cover, for (n, 4) or (n, 5) NumPy arrays."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike

from .geometry import compute_corners, is_rotated, rotate_vectors, to_upright


def to_polygons(boxes: np.ndarray) -> np.ndarray:
    """Return (n,) Shapely polygons."""
    if not is_rotated(boxes):
        return shapely.box(*boxes.T)
    return shapely.polygons(compute_corners(np.nan_to_num(boxes.astype(np.float64))))


def fit_rotated_box(points: ArrayLike) -> tuple[float, ...]:
    """Return the rotated box of least area around points x, y, x, y, ..., as MMRotate fits it."""
    center, size, degrees = cv2.minAreaRect(np.array(points, np.float32).reshape(-1, 2))
    return *center, *size, math.radians(degrees)


def fit_segmentation(segmentation: object) -> tuple[float, ...] | None:
    """Return the rotated box around COCO's list of polygons; None for anything else."""
    if not isinstance(segmentation, list) or not segmentation:
        return None
    try:
        points = np.array([value for polygon in segmentation for value in polygon], np.float64)
        return fit_rotated_box(points) if len(points) >= 6 and np.isfinite(points).all() else None
    except (TypeError, ValueError, OverflowError):
        return None


def _enclose_at_angle(points: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Return the (5,) box with the (1,) ``angle`` around (m, 2) ``points``."""
    aligned = rotate_vectors(points, -angle)
    lower, upper = aligned.min(0), aligned.max(0)
    return np.concatenate([rotate_vectors((lower + upper) / 2, angle), upper - lower, angle])


def enclose_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return one box around all ``boxes``. A rotated one has the angle of the first."""
    if not is_rotated(boxes):
        return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
    return _enclose_at_angle(compute_corners(boxes).reshape(-1, 2), boxes[0, 4:])


def crop_boxes(boxes: np.ndarray, window: Sequence[float] | np.ndarray) -> np.ndarray:
    """Shrink each box to its part inside the upright ``window``, keeping its angle.

    A box outside the window has no area afterwards.
    """
    lower, upper = (np.tile(np.array(part, boxes.dtype), 2) for part in (window[:2], window[2:]))
    upright = to_upright(boxes)
    clipped = upright.clip(lower, upper)
    if not is_rotated(boxes):
        return clipped
    cropped, is_outside = boxes.copy(), (clipped[:, 2:] <= clipped[:, :2]).any(1)
    cropped[is_outside, 2:4] = 0
    indices = np.flatnonzero((clipped != upright).any(1) & ~is_outside)
    parts = shapely.intersection(to_polygons(boxes[indices]), shapely.box(*window))
    for index, part in zip(indices, parts, strict=True):
        points = shapely.get_coordinates(part) if part.area else boxes[index, None, :2]
        cropped[index] = _enclose_at_angle(points, boxes[index, 4:])
    return cropped


def compute_intersection_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n,) area that each box of ``first`` shares with that of ``second``.

    Both must have the same type.
    """
    if is_rotated(first):
        return shapely.area(shapely.intersection(to_polygons(first), to_polygons(second)))
    sizes = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    return sizes.clip(0).prod(1)


def fill_box(mask: np.ndarray, box: np.ndarray, value: bool) -> None:
    """Set every pixel of the (H, W) ``mask`` that the (4,) or (5,) ``box`` overlaps."""
    upright = to_upright(box).clip(min=0)
    left, top, right, bottom = map(int, (*np.floor(upright[:2]), *np.ceil(upright[2:])))
    window = mask[top:bottom, left:right]
    if not is_rotated(box):
        window[:] = value
        return
    offsets = np.indices(window.shape)[::-1].transpose(1, 2, 0) + (left, top) + (0.5 - box[:2])
    # The window separates along the image's axes, and this along those of the box.
    limits = (box[2:4] + abs(math.cos(box[4])) + abs(math.sin(box[4]))) / 2
    window[(np.abs(rotate_vectors(offsets, -box[4:])) < limits).all(2)] = value
