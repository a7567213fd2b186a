"""The pipeline transform that loads any SAR image."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform, LoadImageFromFile
from mmdet.registry import TRANSFORMS
from mmengine.logging import print_log

from .images import is_raster, read_mapped_raster
from .intensity_mapping import IntensityMapping, MappedRaster, MappingKind
from .radiometry import RadiometricScale


def to_three_channels(image: np.ndarray) -> np.ndarray:
    """Return (H, W, 3) pixels: one channel is repeated, and two get their mean as the third."""
    image = np.atleast_3d(image)
    if image.shape[2] != 2:
        return image.repeat(3, 2) if image.shape[2] == 1 else image
    mean = image.mean(2, keepdims=True, dtype=np.float32)
    return np.dstack(
        [image, (mean.round() if image.dtype == np.uint8 else mean).astype(image.dtype)]
    )


@functools.cache
def _log_default_mapping() -> None:
    print_log(
        'Mapping 16-bit and float images to grey levels between their percentiles 0.1 and 99.9. '
        'Put LoadSARImage in the pipeline to choose another mapping',
        'current',
    )


@TRANSFORMS.register_module()
class LoadSARImage(LoadImageFromFile):
    """Loads GeoTIFF, 16-bit, float and complex TIFF, 16-bit PNG and raw MSTAR as grey levels.

    Attacks change the stored samples of such a file. Ordinary 8-bit files are loaded by
    ``LoadImageFromFile``, and ``mapping`` and ``limits`` do not apply to them.

    Args:
        mapping: ``'percentile'``, ``'linear'``, or ``'db'`` for ten times the logarithm.
        limits: The percentiles, values or decibels of levels 0 and 255. By default each band's
            percentiles 0.1 and 99.9, or under ``'linear'`` its extremes.
        nodata: The stored value of pixels without data, in place of the file's own. They are
            black, and are never attacked.
        bands: Up to three band indices, from 0. Two bands get their mean as a third channel.
        radiometric_scale: Whether the values are ``'amplitude'``, ``'power'`` or ``'decibels'``.
            By default it is inferred; what depends on it raises an error if it is ambiguous.
        iq: Whether consecutive bands are pairs of I and Q. By default it is inferred.
        **kwargs: The settings of ``LoadImageFromFile``.

    Example:
        >>> step = dict(type='LoadSARImage', mapping='db', limits=(-30, 5))
    """

    def __init__(
        self,
        mapping: MappingKind = 'percentile',
        limits: Sequence[float] | None = None,
        nodata: float | None = None,
        bands: Sequence[int] | None = None,
        radiometric_scale: RadiometricScale | None = None,
        iq: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mapping = IntensityMapping(mapping, limits, nodata, bands, radiometric_scale, iq)
        self.is_implicit = False

    @classmethod
    def from_default_loader(cls, step: BaseTransform) -> BaseTransform:
        """Replace a plain ``LoadImageFromFile``, which truncates samples to their top 8 bits.

        Any other ``step`` is returned unchanged.
        """
        if type(step) is not LoadImageFromFile or step.color_type == 'unchanged':
            return step
        loader = cls()
        loader.__dict__.update(vars(step), is_implicit=True)
        return loader

    def load_raster(self, path: str | Path) -> MappedRaster | None:
        """Return the file as a raster, or None if ``LoadImageFromFile`` should load it."""
        mapping = self.mapping
        if not Path(path).is_file():
            return None
        if not is_raster(path):
            if mapping.bands is mapping.nodata is mapping.radiometric_scale is None:
                return None
            mapping = replace(mapping, kind='linear', limits=None, iq=False)
        raster = read_mapped_raster(path, mapping)
        if self.is_implicit and raster.raster.pixels.dtype != np.uint8:
            _log_default_mapping()
        return raster

    def transform(self, results: dict) -> dict | None:
        """Set ``img``, ``img_shape`` and ``ori_shape``, and ``gain_response`` for a raster."""
        if (raster := self.load_raster(results['img_path'])) is None:
            return super().transform(results)
        image = raster.render()[0]
        image = to_three_channels(image) if self.color_type.startswith('color') else image
        image = image.astype(np.float32) if self.to_float32 else image
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        results['gain_response'] = raster.gain_response
        return results
