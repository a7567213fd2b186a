"""The settings that define what an attacker may change."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np

from ..errors import InputError, check_choice, check_number
from ..structures import Scene
from .regions import Region, build_region_mask, resolve_region, serialize_region

# An image is grey with chroma noise if the spread of its channels is at most this many levels in
# the median, and at most this fraction of its brightness in the mean.
_MAX_MEDIAN_CHROMA, _MAX_RELATIVE_CHROMA = 2, 0.4
_MAX_FRACTION_EPS = 32 / 255  # a smaller eps was probably written as a fraction of 255


def _is_grey(scene: Scene) -> bool:
    first, *others = channels = cv2.split(scene.image)
    if all(np.array_equal(first, channel) for channel in others):
        return True
    if scene.raster or len(channels) != 3:  # bands are separate measurements
        return False
    brightness = np.maximum.reduce(channels)
    spread = (brightness - np.minimum.reduce(channels))[brightness > 0]
    return bool(
        2 * np.count_nonzero(spread <= _MAX_MEDIAN_CHROMA) > spread.size
        and spread.sum() <= _MAX_RELATIVE_CHROMA * brightness.sum()
    )


@dataclass(frozen=True)
class ThreatModel:
    """What an attacker may change.

    Attributes:
        eps: The budget: grey levels of 255 for ``'linf'`` and ``'l2'``, decibels for ``'db'``.
        norm: ``'linf'``, ``'l2'``, or ``'db'`` for a factor on each pixel's amplitude.
        region: ``'image'``, ``'ships'`` (inside the ground-truth boxes), ``'background'``,
            a mask file, a directory of masks named as the images, or a function (also as
            ``'module:function'``) from an image and its (n, 4 or 5) boxes to (H, W) booleans.
        space: ``'stored'`` changes the file's pixels. ``'input'`` is the convention of most
            papers: the resized float tensor, with independent channels.
    """

    eps: float = 4
    norm: str = 'linf'
    region: Region = 'image'
    space: str = 'stored'
    caveat: ClassVar[str] = ''  # shown wherever a result is reported

    def __post_init__(self) -> None:
        check_choice('norm', self.norm, ('linf', 'l2', 'db'))
        check_choice('space', self.space, ('stored', 'input'))
        if self.has_mask_files and self.space != 'stored':
            raise InputError("A mask file describes the stored image: remove space='input'")
        check_number('eps', self.eps, maximum=math.inf if self.norm == 'l2' else 255)
        if self.norm != 'db' and 0 < self.eps < (1 if self.space == 'stored' else 0.2):
            advice = "use eps=1 or more, or space='input' for an eps from 0.2"
            if self.eps <= _MAX_FRACTION_EPS and abs(self.eps * 255 - round(self.eps * 255)) < 0.1:
                advice = f'write eps={self.eps * 255:.0f}, not {self.eps * 255:.0f}/255'
            raise InputError(
                f'eps={self.eps:.4g} rounds to no change. eps counts grey levels of 255: {advice}'
            )

    @property
    def has_mask_files(self) -> bool:
        """Whether ``region`` is read from files, and so needs no boxes."""
        return isinstance(resolve_region(self.region), Path)

    def require_augmentable(self, owner: str) -> None:
        """Raise :class:`InputError` if ``owner`` cannot apply this to an augmented image."""
        if self.space != 'stored':
            raise InputError(f"{owner} perturbs the image that it receives: remove space='input'")
        if self.has_mask_files:
            raise InputError(
                f'{owner} receives augmented images, which a mask file does not describe. '
                'Use a function of the image and its boxes as region'
            )

    def to_dict(self) -> dict:
        """Return the settings under their stored keys, which an attack also accepts."""
        return dict(
            eps=self.eps,
            norm=self.norm,
            region=serialize_region(self.region, require_importable=False),
            space=self.space,
        )

    def to_relative_step_size(self, step_size: float | None) -> float | None:
        """Convert ``step_size`` from the unit of ``eps`` to a fraction of ``eps``."""
        if step_size is None:
            return None
        check_number('step_size', step_size)
        if step_size < self.eps / 200:
            raise InputError(
                f'step_size={step_size:.4g} is too small: it has the unit of eps, not of eps/255'
            )
        return step_size / (self.eps or 1)

    def shares_channels(self, scene: Scene) -> bool:
        """Return whether all channels of ``scene`` receive the same perturbation."""
        return np.atleast_3d(scene.image).shape[2] == 1 or (
            self.space == 'stored' and _is_grey(scene)
        )

    def build_region_mask(self, scene: Scene) -> np.ndarray:
        """Return (H, W) booleans, true for the pixels that may change."""
        mask = build_region_mask(self.region, scene)
        return mask if scene.padding is None else mask & ~scene.padding

    def compute_effective_eps(self, scene: Scene) -> float:
        """Return the part of ``eps`` that survives rounding to the stored type of ``scene``.

        Raises:
            InputError: If no pixel can change. The message names the smallest usable ``eps``.
        """
        if scene.image.dtype != np.uint8 or not self.eps:
            return self.eps
        step, eps = scene.quantization_step or 1, self.eps
        minimum: float = math.ceil(step - 1e-3)  # attacks move a raster by whole grey levels
        if self.norm == 'linf':
            eps = math.floor(math.floor(eps) / step + 1e-3) * step
        elif self.norm == 'db':
            # The brightest pixel moves furthest, and about in proportion to ``gain - 1``.
            gain = 10 ** (eps / 20)
            largest_delta = float(scene.compute_gain_delta(gain).max()) or math.inf
            minimum = math.ceil(2000 * math.log10(1 + (gain - 1) * minimum / largest_delta)) / 100
        if self.eps < minimum:
            raise InputError(
                f'Image {scene.key!r}: eps={self.eps:g} (norm={self.norm!r}) is less than one '
                f'stored count, so no pixel can change. The smallest usable eps is {minimum:g}'
            )
        return self.eps if eps > 0.99 * self.eps else round(eps, 3)
