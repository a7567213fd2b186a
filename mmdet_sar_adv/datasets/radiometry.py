"""What the samples of a SAR raster measure: I and Q, amplitude, power or decibels."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import InputError

RadiometricScale = Literal['amplitude', 'power', 'decibels']

# In order of precedence: SNAP names a band in decibels 'Sigma0_VV_db'.
_SCALE_KEYWORDS: dict[RadiometricScale, str] = {
    'decibels': 'db|decibels?',
    'amplitude': 'amplitude|magnitude',
    'power': 'power|intensity|(sigma|gamma|beta)_?(0|nought)',
}
_DECIBEL_MEDIAN_RANGE = (-100, -1)


@dataclass(frozen=True, eq=False)
class GainResponse:
    """How the grey levels of a mapped raster respond to a gain on the amplitude.

    Attributes:
        scale: The radiometric scale of the raster's values; None if it is ambiguous.
        is_logarithmic: Whether levels are linear in ``10 * log10(value)``, not in the value.
        lower_limits: (C,) mapped values of level 0.
        level_widths: (C,) differences in mapped value between adjacent levels.
    """

    scale: RadiometricScale | None
    is_logarithmic: bool
    lower_limits: np.ndarray
    level_widths: np.ndarray

    def require_scale(self, key: str, setting: str) -> None:
        """Raise :class:`InputError` if the scale of image ``key`` is ambiguous for ``setting``."""
        if self.scale is None:
            raise InputError(
                f'Image {key!r}: {setting} depends on whether the file holds amplitude, power or '
                "decibels, and its metadata does not say. Load it with dict(type='LoadSARImage', "
                "radiometric_scale=...) and 'amplitude', 'power' or 'decibels'"
            )

    def to_amplitude(self, levels: np.ndarray) -> np.ndarray:
        """Convert (H, W, C) grey levels to amplitudes. Negative linear values become 0."""
        values = levels * self.level_widths + self.lower_limits
        if self.is_logarithmic or self.scale == 'decibels':
            return 10 ** (values / (10 if self.scale == 'amplitude' else 20))
        return values.clip(0) if self.scale == 'amplitude' else np.sqrt(values.clip(0))

    def to_levels(self, amplitudes: np.ndarray) -> np.ndarray:
        """Convert (H, W, C) amplitudes to grey levels, neither rounded nor clipped."""
        values = amplitudes if self.scale == 'amplitude' else np.square(amplitudes)
        if self.is_logarithmic or self.scale == 'decibels':
            values = 10 * np.log10(values.clip(np.finfo(np.float32).tiny))
        return (values - self.lower_limits) / self.level_widths

    def compute_delta(self, levels: np.ndarray, amplitude_factor: float, key: str) -> np.ndarray:
        """Return the signed change of (H, W, C) ``levels`` under the gain, for the image ``key``.

        Raises:
            InputError: The radiometric scale is ambiguous.
        """
        self.require_scale(key, "norm='db'")
        factor = amplitude_factor ** (1 if self.scale == 'amplitude' else 2)
        if self.is_logarithmic or self.scale == 'decibels':
            slope, intercepts = 0.0, 10 * math.log10(factor) / self.level_widths
        else:
            slope, intercepts = factor - 1, (factor - 1) * self.lower_limits / self.level_widths
        if (len(intercepts), levels.shape[2]) == (2, 3):  # the third channel is their mean
            intercepts = np.append(intercepts, intercepts.mean())
        return levels * np.float32(slope) + intercepts


def parse_radiometric_scale(description: str) -> RadiometricScale | None:
    """Return the scale that a band's name, unit or metadata states, if any."""
    for scale, keywords in _SCALE_KEYWORDS.items():
        if re.search(f'(?<![a-z])({keywords})(?![a-z])', description, re.IGNORECASE):
            return scale
    return None


def infer_radiometric_scale(
    values: np.ndarray, is_digital_number: bool, is_db_mapping: bool
) -> RadiometricScale | None:
    """Infer the scale of a raster without metadata, or return None if it is ambiguous.

    Args:
        values: A sample of the valid physical values.
        is_digital_number: Whether the file stores integers without a scale or offset.
        is_db_mapping: Whether the user declared ``10 * log10(value)`` to be decibels.
    """
    if values.size and _DECIBEL_MEDIAN_RANGE[0] < np.median(values) < _DECIBEL_MEDIAN_RANGE[1]:
        return 'decibels'
    if not is_digital_number:
        return 'power' if is_db_mapping else None
    # Detected SAR products store amplitude as integers, which contradicts mapping='db'.
    return None if is_db_mapping or values.min(initial=0) < 0 else 'amplitude'


def detect_iq_pairs(samples: np.ndarray) -> bool:
    """Return whether the columns of (n, bands) valid ``samples`` are pairs of I and Q.

    The phase of SAR data is uniform, so the signs of I and Q are balanced and independent.

    Raises:
        ValueError: Signs are mixed, but not in that way or not in all bands.
    """
    sign_biases = []
    for index in range(0, samples.shape[1] - 1, 2):
        signs = np.sign(samples[:, index : index + 2])
        signs = signs[signs.all(1)]
        if len(signs) and (bias := np.abs(signs.mean(0)).max()) < 0.5:
            sign_biases.append(max(bias, abs(signs.prod(1).mean())))
    if sign_biases and (2 * len(sign_biases) != samples.shape[1] or max(sign_biases) > 0.2):
        raise ValueError(
            'its bands have mixed signs, and may be either I and Q or separate channels. '
            "Load it with dict(type='LoadSARImage', iq=True) or iq=False, and bands=... if needed"
        )
    return bool(sign_biases)
