"""Collages of crops around the ships of several images, since most of a SAR image is empty sea."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..structures.geometry import scale_boxes, to_upright, translate_boxes
from ..structures.scene import Scene

_SHIP_CROP_PROBABILITY = 0.85  # the other crops are at random positions, to cover land and sea


def _get_box_size(box: np.ndarray) -> np.ndarray:
    return box[2:] - box[:2]


def _sample_cells(size: Sequence[int], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return ``count`` boxes that tile an image of (height, width) ``size``, largest first."""
    cells = [np.array([0, 0, size[1], size[0]])]
    while len(cells) < count:
        first, second = cells[0], cells[0].copy()
        lengths = _get_box_size(first)
        axis = int(lengths.argmax())
        split_position = first[axis] + round(lengths[axis] * rng.uniform(0.35, 0.65))
        first[axis + 2] = second[axis] = split_position
        cells = sorted([*cells, second], key=lambda cell: -_get_box_size(cell).prod())
    return cells


def _sample_target_box(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """Return the box that a crop should contain: a ship, or a random point."""
    boxes = scene.get_ground_truth()[0]
    if len(boxes) and rng.random() < _SHIP_CROP_PROBABILITY:
        return to_upright(rng.choice(boxes))
    return np.tile(rng.uniform(0, scene.size[::-1]), 2)


def _sample_crop(
    scene: Scene, target_box: np.ndarray, size: np.ndarray, zoom: float, rng: np.random.Generator
) -> Scene:
    """Return a crop of ``scene`` around ``target_box``, resized to (width, height) ``size``."""
    scene_size = np.array(scene.size[::-1])
    crop_size = np.clip(size / zoom, 1, None)
    crop_size = (crop_size / max(1, *(crop_size / scene_size))).round().clip(1).astype(int)
    corner = target_box[:2] + rng.uniform(size=2) * (_get_box_size(target_box) - crop_size)
    corner = corner.clip(0, scene_size - crop_size).astype(int)
    crop = scene.crop([*corner, *(corner + crop_size)])
    image = np.atleast_3d(cv2.resize(crop.image, size.tolist()))
    return Scene(image, scale_boxes(crop.get_ground_truth()[0], size / crop_size), crop.labels)


def build_collage(
    scenes: Sequence[Scene],
    size: Sequence[int],
    rng: np.random.Generator,
    zoom: tuple[float, float] = (1, 1),
    gain: tuple[float, float] = (1, 1),
) -> Scene:
    """Return a scene that is tiled with one crop of each of ``scenes``.

    Args:
        scenes: The source images, all with the same number of channels.
        size: The (height, width) of the result.
        rng: The source of all randomness.
        zoom: The range of the factor on each crop's size.
        gain: The range of the factor on each crop's grey levels.
    """
    targets = [(scene, _sample_target_box(scene, rng)) for scene in scenes]
    targets.sort(key=lambda target: -_get_box_size(target[1]).max())  # large ships, large cells
    first = np.atleast_3d(scenes[0].image)
    image, boxes, labels = np.empty((*size, first.shape[2]), first.dtype), [], []
    for cell, target in zip(_sample_cells(size, len(scenes), rng), targets, strict=True):
        zoom_factor, gain_factor = np.exp(rng.uniform(*np.log([zoom, gain]).T, size=2))
        crop = _sample_crop(*target, _get_box_size(cell), zoom_factor, rng)
        image[cell[1] : cell[3], cell[0] : cell[2]] = (crop.image * gain_factor).clip(0, 255)
        boxes.append(translate_boxes(crop.get_ground_truth()[0], cell[:2]))
        labels.append(crop.get_ground_truth()[1])
    return Scene(image, np.concatenate(boxes).astype(np.float32), np.concatenate(labels))
