"""Conversion between the stored samples of a raster and the grey levels that a model receives.

Stored samples become physical values through the file's scale and offset, and the magnitude if
they are complex. Physical values become mapped values, through ``10 * log10`` under
``mapping='db'``. Mapped values between two limits become grey levels 0 to 255.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from ..errors import InputError, check_choice, check_number
from .radiometry import (
    GainResponse,
    RadiometricScale,
    detect_iq_pairs,
    infer_radiometric_scale,
    parse_radiometric_scale,
)
from .rasters import Raster

MappingKind = Literal['percentile', 'linear', 'db']

_DEFAULT_PERCENTILES = (0.1, 99.9)
_LIMIT_SAMPLE_SIZE, _INFERENCE_SAMPLE_SIZE = 4_000_000, 65_536  # in pixels, approximately
_LIMITS_TAG = 'MMDET_SAR_ADV_LIMITS'
_MIN_COMPLEX_GAIN = 1e-3  # a sample of magnitude 0 would lose its phase


@dataclass(frozen=True)
class IntensityMapping:
    """The settings of :class:`LoadSARImage`, which documents them."""

    kind: MappingKind = 'percentile'
    limits: Sequence[float] | None = None
    nodata: float | None = None
    bands: Sequence[int] | None = None
    radiometric_scale: RadiometricScale | None = None
    iq: bool | None = None

    def __post_init__(self) -> None:
        check_choice('mapping', self.kind, get_args(MappingKind))
        check_choice(
            'radiometric_scale', self.radiometric_scale, (*get_args(RadiometricScale), None)
        )
        check_choice('iq', self.iq, (True, False, None))
        if self.limits is not None:
            bounds = (0, 100) if self.kind == 'percentile' else (-np.inf, np.inf)
            for limit in np.ravel(self.limits).tolist():
                check_number('limits', limit, *bounds)
            if np.shape(self.limits) != (2,) or self.limits[0] >= self.limits[1]:
                raise InputError(f'limits={self.limits!r}: give the lower and then the upper limit')
        if self.bands is not None and not (
            np.ndim(self.bands) == 1 and 1 <= len(self.bands) <= (6 if self.iq else 3)
        ):
            raise InputError(f'bands={self.bands!r}: list one to three band indices, from 0')


class _ChannelLimits(NamedTuple):
    """The mapped values of levels 0 and 255, and how a perturbation leaves them unchanged.

    Percentiles are unchanged if ``tail_counts`` sampled pixels at each end keep their values, and
    all other pixels stay within ``inner_range``.
    """

    lower: float
    upper: float
    tail_counts: tuple[int, int] = (0, 0)
    inner_range: tuple[float, float] = (-np.inf, np.inf)
    needs_tag: bool = False


def _round_towards_zero(values: np.ndarray) -> np.ndarray:
    return np.trunc(values + 1e-3 * np.sign(values))  # the offset absorbs float32 error


def _compute_percentile_limits(values: np.ndarray, percentiles: Sequence[float]) -> _ChannelLimits:
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return _ChannelLimits(0, 255)
    lower, upper = map(float, np.percentile(values, percentiles))
    first = math.ceil(percentiles[0] / 100 * (len(values) - 1))
    last = math.floor(percentiles[1] / 100 * (len(values) - 1))
    if values[last] - values[first] > (upper - lower) / 2:
        tail_counts = first + 1, len(values) - last
        return _ChannelLimits(lower, upper, tail_counts, (values[first], values[last]))
    # On a flat background, fixed percentiles would forbid nearly every perturbation.
    if lower == upper:  # stretch between the extremes, so that a single ship is visible
        lower, upper = float(values[0]), float(values[-1])
    if lower == upper:
        lower, upper = 0, abs(upper) or 255
    return _ChannelLimits(lower, upper, needs_tag=True)


@dataclass(frozen=True, eq=False)
class MappedRaster:
    """A raster with its mapping to grey levels. Channels are in OpenCV's order."""

    raster: Raster
    mapping: IntensityMapping

    def _get_sample_window(self, pixel_count: int) -> tuple[slice, slice]:
        stride = max(1, round((self.raster.pixels[..., 0].size / pixel_count) ** 0.5))
        return np.s_[::stride, ::stride]

    @cached_property
    def _alpha_bands(self) -> list[int]:
        """Bands marked as alpha, unless they are selected or signed, and therefore data."""
        bands = set(self.raster.alpha_bands) - set(self.mapping.bands or ())
        return [band for band in bands if not (self.raster.pixels[..., band] < 0).any()]

    @cached_property
    def channel_bands(self) -> np.ndarray:
        """The band indices of each channel: (C, 1), or (C, 2) for pairs of I and Q."""
        pixels, is_iq = self.raster.pixels, self.mapping.iq
        band_count = pixels.shape[2]
        bands = list(self.mapping.bands or sorted({*range(band_count)} - {*self._alpha_bands}))
        is_selection_valid = set(bands) <= set(range(band_count))
        if pixels.dtype.kind == 'c':
            is_iq = False
        elif is_iq is None and is_selection_valid and self.mapping.radiometric_scale != 'decibels':
            samples = pixels[self._get_sample_window(_INFERENCE_SAMPLE_SIZE)][..., bands]
            is_iq = pixels.dtype.kind != 'u' and detect_iq_pairs(
                samples[self._is_data(samples).all(2)]
            )
        group_size = 2 if is_iq else 1
        if not is_selection_valid or len(bands) not in range(0, 4 * group_size, group_size):
            raise ValueError(
                f'it has {band_count} band(s): choose up to three{" I/Q pairs" * bool(is_iq)} '
                'with LoadSARImage(bands=...)'
            )
        groups = np.reshape(bands, (-1, group_size))
        return groups[::-1] if len(groups) == 3 else groups

    @property
    def _is_complex(self) -> bool:
        return self.raster.pixels.dtype.kind == 'c' or self.channel_bands.shape[1] == 2

    @cached_property
    def _calibration(self) -> tuple[np.ndarray, np.ndarray]:
        """The (C,) scales and offsets from stored samples to physical values."""
        bands, band_count = self.channel_bands[:, 0], self.raster.pixels.shape[2]
        scales = np.array(self.raster.scales or [1] * band_count, np.float32)[bands]
        offsets = np.array(self.raster.offsets or [0] * band_count, np.float32)[bands]
        return scales, offsets

    def _is_data(self, samples: np.ndarray) -> np.ndarray:
        nodata = self.raster.nodata if self.mapping.nodata is None else self.mapping.nodata
        is_data = np.isfinite(samples)
        if nodata is not None:
            with np.errstate(over='ignore'):
                is_data &= samples != nodata
                if samples.dtype.kind == 'c':
                    is_data &= samples != complex(nodata, nodata)
        return is_data

    def _get_samples(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (H, W, C) stored samples of the channels, with I and Q combined."""
        first, *second = (pixels[..., bands] for bands in self.channel_bands.T)
        return first + np.complex64(1j) * second[0] if second else first

    def _compute_physical_values(self, window: tuple[slice, slice]) -> np.ndarray:
        """Return (H, W, C) float32 physical values, with NaN for pixels without data."""
        pixels, (scales, offsets) = self.raster.pixels[window], self._calibration
        samples = self._get_samples(pixels)
        is_data = self._is_data(samples) & pixels[..., self._alpha_bands].all(2, keepdims=True)
        if self.raster.valid_mask is not None:
            is_data &= self.raster.valid_mask[window][..., None]
        values = np.where(is_data, np.abs(samples) if self._is_complex else samples, np.nan)
        return values.astype(np.float32, copy=False) * scales + offsets

    @cached_property
    def radiometric_scale(self) -> RadiometricScale | None:
        """What the physical values measure; None if that is ambiguous."""
        if self._is_complex:
            return 'amplitude'
        if self.mapping.radiometric_scale:
            return self.mapping.radiometric_scale
        descriptions, bands = self.raster.descriptions, self.channel_bands[:, 0]
        scales = {parse_radiometric_scale(descriptions[band]) for band in bands if descriptions}
        if scales - {None}:
            return scales.pop() if len(scales) == 1 else None
        values = self._compute_physical_values(self._get_sample_window(_INFERENCE_SAMPLE_SIZE))
        is_digital_number = self.raster.pixels.dtype.kind in 'ui' and not self._is_calibrated
        is_db_mapping = self.mapping.kind == 'db'
        return infer_radiometric_scale(values[~np.isnan(values)], is_digital_number, is_db_mapping)

    @property
    def _is_calibrated(self) -> bool:
        scales, offsets = self._calibration
        return bool((scales != 1).any() or offsets.any())

    @property
    def _is_logarithmic(self) -> bool:
        return self.mapping.kind == 'db' and self.radiometric_scale != 'decibels'

    def _compute_mapped_values(self, window: tuple[slice, slice] = np.s_[:, :]) -> np.ndarray:
        values = self._compute_physical_values(window)
        if not self._is_logarithmic:
            return values
        return 10 * np.log10(np.where(values > 0, values, np.float32(np.nan)))

    @property
    def _limits_key(self) -> str:
        """Identifies the settings under which the limits in the file's tag were computed."""
        limits = self.mapping.limits and list(map(float, self.mapping.limits))
        return json.dumps([self.mapping.kind, limits, self.channel_bands.tolist()])

    @cached_property
    def _limits(self) -> list[_ChannelLimits]:
        kind, limits = self.mapping.kind, self.mapping.limits
        if limits is not None and kind != 'percentile':
            return [_ChannelLimits(limits[0], limits[1])] * len(self.channel_bands)
        if limits is None and kind != 'db' and self.raster.pixels.dtype == np.uint8:
            pairs = zip(*self._calibration, strict=True)
            return [_ChannelLimits(offset, offset + 255 * scale) for scale, offset in pairs]
        if tagged := json.loads(self.raster.tags.get(_LIMITS_TAG, '{}')).get(self._limits_key):
            return [_ChannelLimits(lower, upper) for lower, upper in tagged]
        values = self._compute_mapped_values(self._get_sample_window(_LIMIT_SAMPLE_SIZE))
        percentiles = limits or ((0, 100) if kind == 'linear' else _DEFAULT_PERCENTILES)
        return [_compute_percentile_limits(band, percentiles) for band in np.moveaxis(values, 2, 0)]

    @cached_property
    def _offset_and_width(self) -> tuple[np.ndarray, np.ndarray]:
        """The (C,) mapped values of level 0, and the (C,) widths of one level."""
        lower, upper = np.array([limits[:2] for limits in self._limits], np.float64).T
        return lower.astype(np.float32), ((upper - lower) / 255).astype(np.float32)

    @property
    def gain_response(self) -> GainResponse:
        """How the grey levels respond to a gain on the amplitude."""
        return GainResponse(self.radiometric_scale, self._is_logarithmic, *self._offset_and_width)

    @cached_property
    def quantization_step(self) -> float:
        """Grey levels between adjacent stored values in the coarsest channel; 0 for floats.

        Under a logarithmic mapping the step varies, and this is the one at the median value.
        """
        if not self.raster.is_integer:
            return 0
        # Along a diagonal phase, the magnitude of a complex integer moves in steps of sqrt(2).
        steps = np.abs(self._calibration[0]) * (math.sqrt(2) if self._is_complex else 1)
        if self._is_logarithmic:
            values = self._compute_physical_values(self._get_sample_window(_INFERENCE_SAMPLE_SIZE))
            positive_values = [band[band > 0] for band in np.moveaxis(values, 2, 0)]
            medians = [np.median(band) if len(band) else np.inf for band in positive_values]
            steps = 10 * np.log10(1 + steps / medians)
        return float(f'{np.abs(steps / self._offset_and_width[1]).max():.6g}')

    def compute_levels(self, other: 'MappedRaster | None' = None) -> np.ndarray:
        """Return (H, W, C) grey levels, neither rounded nor clipped, with NaN for no data.

        Args:
            other: A raster to convert with the limits of this one, in place of this one.
        """
        lower_limits, level_widths = self._offset_and_width
        return ((other or self)._compute_mapped_values() - lower_limits) / level_widths

    def render(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, W, C) uint8 image, and the (H, W) mask of nodata and saturated pixels."""
        levels = self.compute_levels()
        is_fixed = np.logical_not(((levels >= -1) & (levels <= 256)).any(2))
        return np.nan_to_num(levels, copy=False).clip(0, 255).round().astype(np.uint8), is_fixed

    def _compute_bounds(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (H, W, C) bounds on the mapped ``values`` that keep the limits unchanged."""
        inner_lower, inner_upper = np.array([each.inner_range for each in self._limits], 'f4').T
        lower, upper = np.minimum(values, inner_lower), np.maximum(values, inner_upper)
        window = self._get_sample_window(_LIMIT_SAMPLE_SIZE)
        for channel, limits in enumerate(self._limits):
            sample = values[window][..., channel]
            for sign, count in zip((1, -1), limits.tail_counts, strict=True):
                if count:  # NaN sorts last for either sign
                    indices = np.argpartition(sign * sample, count - 1, axis=None)[:count]
                    rows, columns = np.unravel_index(indices, sample.shape)
                    tail = rows, columns, channel
                    lower[window][tail] = upper[window][tail] = values[window][tail]
        return lower, upper

    def _move_samples(
        self,
        values: np.ndarray,
        target: np.ndarray,
        bounds: tuple[np.ndarray | float, np.ndarray | float],
        round_delta: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Return the (H, W, bands) samples with their mapped ``values`` moved to ``target``.

        The phase and the pixels without data do not change.

        Args:
            values: (H, W, C) mapped values of this raster.
            target: (H, W, C) new mapped values.
            bounds: A sample keeps its old value if rounding takes it out of these mapped values.
            round_delta: Rounds the changes of integer samples.
        """
        delta = np.nan_to_num(target - values)
        if self._is_logarithmic:
            delta = np.nan_to_num(10 ** (values / np.float64(10))) * (10 ** (delta / 10) - 1)
        delta /= self._calibration[0]

        pixels, bands = self.raster.pixels.copy(), self.channel_bands
        if self._is_complex:
            samples = np.nan_to_num(self._get_samples(pixels))
            delta = np.maximum(delta, (_MIN_COMPLEX_GAIN - 1) * np.abs(samples))
            delta = delta * np.exp(1j * np.angle(samples))
        components = np.stack([delta.real, delta.imag] if self._is_complex else [delta], -1)
        if self.raster.is_integer:
            components = round_delta(components)
        if pixels.dtype.kind == 'c':
            components = components @ np.array([[1], [1j]])
        moved = pixels[..., bands] + components
        if pixels.dtype.kind in 'ui':
            moved = moved.clip(np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
        pixels[..., bands] = moved

        # Restore the samples that became nodata, or that rounding took out of bounds.
        new_values = self.with_pixels(pixels)._compute_mapped_values()
        is_accepted = ((new_values >= bounds[0]) & (new_values <= bounds[1]))[..., None]
        pixels[..., bands] = np.where(
            is_accepted, pixels[..., bands], self.raster.pixels[..., bands]
        )
        return pixels

    def apply_level_delta(self, level_delta: np.ndarray) -> 'MappedRaster':
        """Return the raster with its samples moved by at most (H, W, C) ``level_delta`` levels.

        The limits, the phase and the pixels without data do not change. Integer samples are
        rounded towards their old values.
        """
        values = self._compute_mapped_values()
        bounds = self._compute_bounds(values)
        delta = level_delta * self._offset_and_width[1].astype(np.float64)
        target = np.clip(values + delta, *bounds)
        return self.with_pixels(self._move_samples(values, target, bounds, _round_towards_zero))

    def with_levels(self, levels: np.ndarray) -> 'MappedRaster':
        """Return the raster with the samples nearest to (H, W, C) unclipped grey ``levels``.

        The phase and the pixels without data do not change. The limits are recorded in a tag,
        since the new samples have other percentiles.
        """
        lower_limits, level_widths = self._offset_and_width
        values = self._compute_mapped_values()
        target = levels * level_widths.astype(np.float64) + lower_limits
        pixels = self._move_samples(values, target, (-np.inf, np.inf), np.round)
        return self.with_pixels(pixels, record_limits=True)

    def with_pixels(self, pixels: np.ndarray, record_limits: bool = False) -> 'MappedRaster':
        """Return the raster with other (H, W, bands) stored samples.

        The limits are recorded in a tag under ``record_limits``, and for a flat image, since any
        noise would redefine them.
        """
        tags = dict(self.raster.tags)
        if record_limits or any(limits.needs_tag for limits in self._limits):
            pairs = [[float(limits.lower), float(limits.upper)] for limits in self._limits]
            tags[_LIMITS_TAG] = json.dumps({self._limits_key: pairs})
        return replace(self, raster=replace(self.raster, pixels=pixels, tags=tags))
