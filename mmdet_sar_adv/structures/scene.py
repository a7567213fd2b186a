"""An image with its ground truth, and a model's detections in an image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .geometry import compute_areas, to_box_array, translate_boxes
from .polygons import crop_boxes

if TYPE_CHECKING:
    from ..datasets.intensity_mapping import MappedRaster
    from ..datasets.radiometry import GainResponse

_MIN_VISIBLE_FRACTION = 0.4  # a crop drops the boxes that keep less of their area than this


class Detections(NamedTuple):
    """The detections in one image, in descending order of score.

    Attributes:
        boxes: (n, 4) as (x1, y1, x2, y2), or (n, 5) as (cx, cy, width, height, clockwise radians),
            in pixels of the stored image.
        scores: (n,) confidence scores.
        labels: (n,) class indices.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def take(self, index: np.ndarray | slice | list[int]) -> 'Detections':
        """Return the detections that a NumPy ``index`` selects."""
        return Detections(self.boxes[index], self.scores[index], self.labels[index])

    def __repr__(self) -> str:
        scores = (
            f', scores={self.scores.max():.3f} to {self.scores.min():.3f}'
            if len(self.scores)
            else ''
        )
        return f'Detections(count={len(self.scores)}{scores})'


@dataclass(frozen=True, eq=False)
class Scene:
    """One image to attack.

    Attributes:
        image: (H, W) or (H, W, C) pixels in grey levels, in OpenCV's channel order.
        boxes: The ground truth in ``image``: (n, 4) as (x1, y1, x2, y2) or, for a rotated
            detector, (n, 5) as (cx, cy, width, height, clockwise radians). None means unlabelled,
            as opposed to empty: the model's clean detections are then used as labels.
        labels: (n,) class indices; 0 if omitted.
        key: Identifies the image. With the seed, it determines the attack's randomness.
        meta: MMDetection's metainfo, if ``image`` is the output of a pipeline.
        padding: (H, W) booleans; True for pixels that no attack may change: padding, nodata and
            saturated samples.
        raster: The file's stored samples, if ``image`` is their mapping to grey levels.
        gain_response: For an image that derives from a raster, how its levels respond to a gain.
            Without it or ``raster``, levels are proportional to the amplitude.
    """

    image: np.ndarray
    boxes: np.ndarray | None = None
    labels: np.ndarray | None = None
    key: str = ''
    meta: dict | None = field(default=None, repr=False)
    padding: np.ndarray | None = field(default=None, repr=False)
    raster: 'MappedRaster | None' = field(default=None, repr=False)
    gain_response: 'GainResponse | None' = field(default=None, repr=False)

    def __repr__(self) -> str:
        shape, dtype = np.shape(self.image), getattr(self.image, 'dtype', None)
        box_count = None if self.boxes is None else len(self.boxes)
        return f'Scene(key={self.key!r}, shape={shape}, dtype={dtype}, box_count={box_count})'

    @property
    def size(self) -> tuple[int, int]:
        """The (height, width) in pixels."""
        return self.image.shape[0], self.image.shape[1]

    @property
    def quantization_step(self) -> float:
        """Grey levels between two adjacent stored values; 0 for floating-point samples."""
        return self.raster.quantization_step if self.raster else float(self.image.dtype.kind != 'f')

    def to_chw(self) -> np.ndarray:
        """Return the image as (C, H, W), with a single channel if all channels are equal."""
        channels = np.atleast_3d(self.image).transpose(2, 0, 1)
        is_grey = all(np.array_equal(channel, channels[0]) for channel in channels[1:])
        return channels[:1] if is_grey else channels

    def get_ground_truth(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes as (n, 4 or 5) float32 and the labels as (n,) int64."""
        boxes = to_box_array(self.boxes, np.float32)
        labels = np.zeros(len(boxes)) if self.labels is None else self.labels
        return boxes, np.array(labels, np.int64)

    def crop(self, window: Sequence[int]) -> 'Scene':
        """Return the pixels and boxes inside ``window``, which is (left, top, right, bottom)."""
        left, top, right, bottom = window
        image = self.image[top:bottom, left:right]
        boxes, labels = self.get_ground_truth()
        boxes = translate_boxes(boxes, -np.array([left, top], np.float32))
        clipped = crop_boxes(boxes, (0, 0, *image.shape[1::-1]))
        is_kept = compute_areas(clipped) > _MIN_VISIBLE_FRACTION * compute_areas(boxes)
        return Scene(
            image, clipped[is_kept], labels[is_kept], self.key, gain_response=self.gain_response
        )

    def with_raster(self, raster: 'MappedRaster') -> 'Scene':
        """Return the scene with the image, padding and gain response of ``raster``."""
        image, padding = raster.render()
        return replace(
            self, image=image, padding=padding, raster=raster, gain_response=raster.gain_response
        )

    def with_image(self, image: np.ndarray) -> 'Scene':
        """Return the scene with another image.

        The stored samples of a raster move by at most the same number of levels, and the result
        holds their mapping, which is what a saved file gives when it is loaded again.
        """
        if not self.raster:
            return replace(self, image=image)
        level_delta = np.subtract(image, self.image, dtype=np.float32)
        return self.with_raster(self.raster.apply_level_delta(level_delta))

    def compute_gain_delta(self, amplitude_factor: float) -> np.ndarray:
        """Return (C, H, W) absolute level changes if the amplitude is multiplied by the factor.

        Raises:
            InputError: It is ambiguous whether a raster holds amplitude, power or decibels.
        """
        levels = self.raster.compute_levels() if self.raster else np.atleast_3d(self.image)
        if self.gain_response:
            delta = self.gain_response.compute_delta(levels, amplitude_factor, self.key)
        else:
            delta = levels * np.float32(amplitude_factor - 1)
        return np.abs(np.nan_to_num(delta), dtype=np.float32).transpose(2, 0, 1)

    def compute_perturbation(self, attacked: 'Scene') -> np.ndarray:
        """Return the array from which :meth:`apply_perturbation` rebuilds ``attacked``.

        For a raster it holds the stored samples; otherwise it is the (H, W, C) int16 difference,
        with a single channel for a grey image.
        """
        if attacked.raster:
            return attacked.raster.raster.pixels
        delta = np.subtract(attacked.image, self.image, dtype=np.int16)
        return np.atleast_3d(delta)[..., : len(self.to_chw())]

    def apply_perturbation(self, perturbation: np.ndarray) -> 'Scene':
        """Return the scene with a result of :meth:`compute_perturbation` applied."""
        # Format 1 stored a difference for some 8-bit TIFF files that are now read as rasters.
        if self.raster and perturbation.dtype == self.raster.raster.pixels.dtype:
            return self.with_raster(self.raster.with_pixels(perturbation))
        image = np.atleast_3d(self.image)
        image = (image + perturbation[..., : image.shape[2]]).astype(np.uint8)
        return self.with_image(image.reshape(self.image.shape))
