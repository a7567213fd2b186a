"""The corruptions as a transform of a data pipeline."""

from collections.abc import Sequence

import numpy as np
from mmdet.registry import TRANSFORMS

from ..corruptions import SEVERITIES, AzimuthAxis, build_corruptions, corrupt_scenes
from ..seeds import derive_seed
from ..structures import Scene
from .base import RandomPerturbation


@TRANSFORMS.register_module()
class SARCorruption(RandomPerturbation):
    """Applies one corruption at one severity, both drawn uniformly for each image.

    Lengths are in pixels of the image that it receives, so directly after the loader it produces
    the corruptions of ``benchmark``.

    Args:
        names: Names of corruptions, ``'all'`` or ``'basic'``.
        prob: The probability that an image is corrupted.
        severities: The severities to draw from.
        azimuth_axis: ``'vertical'``, ``'horizontal'``, or ``'random'`` to draw it for each image.
        static: Give an image the same corruption each time it is loaded.

    Example:
        >>> step = dict(type='SARCorruption', names='all', prob=0.5)
    """

    def __init__(
        self,
        names: str | Sequence[str] = 'all',
        prob: float = 0.5,
        severities: int | Sequence[int] = SEVERITIES,
        azimuth_axis: AzimuthAxis = 'random',
        static: bool = False,
    ) -> None:
        super().__init__(prob, static)
        self.names, self.corruptions = names, build_corruptions(names, severities, azimuth_axis)

    def perturb_image(self, scene: Scene, results: dict, seed: int) -> np.ndarray:
        """Return the corrupted image.

        Raises:
            InputError: The corruption acts on power, and the radiometric scale is ambiguous.
        """
        corruption = self.corruptions[derive_seed(seed, 'corruption') % len(self.corruptions)]
        return corrupt_scenes([scene], corruption, seed)[0].image

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.names!r}, prob={self.prob})'
