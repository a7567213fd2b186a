"""Synthetic SAR scenes for the demo and the tests: speckled sea, coast, ships with sidelobes."""

from pathlib import Path

import cv2
import numpy as np

from ..structures.scene import Scene
from .writer import write_split


def _sample_smooth_field(rng: np.random.Generator, size: int, cell_count: int) -> np.ndarray:
    return cv2.resize(
        rng.standard_normal((cell_count, cell_count)), (size, size), interpolation=cv2.INTER_CUBIC
    )


def _sample_land_mask(rng: np.random.Generator, size: int) -> np.ndarray:
    rows, columns = np.mgrid[:size, :size] / size - 0.5
    angle = rng.uniform(0, 2 * np.pi)
    inland_distance = (
        rows * np.sin(angle) + columns * np.cos(angle) + 0.05 * _sample_smooth_field(rng, size, 6)
    )
    return inland_distance > rng.uniform(0.25, 0.4)


def _sample_hull_mask(rng: np.random.Generator, size: int) -> np.ndarray:
    length = rng.uniform(16, 34)
    center = rng.uniform(length / 2 + 1, size - length / 2 - 1, 2).tolist()
    hull = np.zeros((size, size), np.uint8)
    cv2.ellipse(
        hull, (center, (length, length * rng.uniform(0.28, 0.42)), rng.uniform(0, 180)), 1, -1
    )
    return hull > 0


def _sample_sidelobes(rng: np.random.Generator, hull: np.ndarray) -> np.ndarray:
    """Return the sinc pattern, along range and azimuth, of one scatterer on the hull."""
    row, column = rng.choice(np.argwhere(hull))
    offsets = np.arange(len(hull))
    return np.outer(*(np.abs(np.sinc((offsets - peak) / 1.5)) for peak in (row, column)))


def generate_synthetic_scene(seed: int, size: int = 96) -> Scene:
    """Return a grey (size, size, 3) uint8 scene with up to four ships, determined by ``seed``."""
    rng = np.random.default_rng(seed)
    sea_level = rng.uniform(25, 45)
    amplitude = sea_level * (1 + 0.08 * _sample_smooth_field(rng, size, 5))
    is_occupied = (
        _sample_land_mask(rng, size) if rng.random() < 0.3 else np.zeros((size, size), bool)
    )
    amplitude[is_occupied] *= (2 + 0.3 * _sample_smooth_field(rng, size, size // 6))[is_occupied]

    boxes = []
    for _ in range(rng.integers(1, 5)):
        hull = _sample_hull_mask(rng, size)
        x, y, width, height = cv2.boundingRect(hull.astype(np.uint8))
        neighborhood = np.s_[max(y - 3, 0) : y + height + 3, max(x - 3, 0) : x + width + 3]
        if not is_occupied[neighborhood].any():
            is_occupied[neighborhood] = True
            amplitude += sea_level * (
                rng.uniform(0.9, 1.8) * hull + 2 * _sample_sidelobes(rng, hull)
            )
            boxes.append((x, y, x + width, y + height))

    look_count = 8
    speckle = np.sqrt(rng.gamma(look_count, 1 / look_count, amplitude.shape))
    image = (amplitude * speckle).clip(0, 255).astype(np.uint8)
    return Scene(
        np.dstack([image] * 3), np.array(boxes, np.float32).reshape(-1, 4), key=f'scene{seed}'
    )


def write_synthetic_dataset(root: Path, train: int, test: int) -> None:
    """Write a COCO dataset with ``train`` training images and ``test`` test images."""
    for split, seeds in (('train', range(test, test + train)), ('test', range(test))):
        scenes = map(generate_synthetic_scene, seeds)
        pairs = ((scene, np.zeros(len(scene.get_ground_truth()[0]))) for scene in scenes)
        write_split(root, split, pairs, ['ship'])
