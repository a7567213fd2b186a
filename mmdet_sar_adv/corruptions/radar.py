"""Image-domain models of radar effects.

Each function returns the corrupted (N, C, H, W) power of ``batch``. All channels of an image
receive the same random fields.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .batch import CorruptionBatch
from .filters import compute_gaussian_kernel, filter_rows, filter_separably, select_rows

# Lengths are in pixels. A pair is the range of a value that is drawn for each image.
_SPECKLE_SIGMA = 0.85  # a response that is 2 pixels wide at half of its peak
_TEXTURE_CELL_SIZE, _TEXTURE_SIGMA_CELLS = 3, 1.5
_LOCAL_POWER_SIGMA, _MAX_CLUTTER_RATIO = 1.5, 4
_DEFOCUS_FFT_SIZE, _DEFOCUS_MARGIN = 256, 8
_FIRST_SIDELOBE_OFFSET, _SIDELOBE_RADIUS = 3, 31
_GHOST_SIGMA, _GHOST_OFFSET_FRACTIONS = 1.0, (0.15, 0.35)
_BAND_SIGMA, _FRINGE_PERIODS = 4.0, (4, 12)
_SCALLOPING_PERIODS = 24, 48


def _to_power_ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)


def add_correlated_speckle(batch: CorruptionBatch, looks: float) -> Tensor:
    """Multiply by speckle of ``looks`` looks, whose resolution cell is 2 pixels wide."""
    speckle = batch.random_fields.draw_correlated_gamma(batch.shape, looks, _SPECKLE_SIGMA)
    return batch.values * speckle


def raise_noise_floor(batch: CorruptionBatch, decibels: float) -> Tensor:
    """Add single-look thermal noise, whose mean is ``decibels`` above the background."""
    noise = batch.random_fields.draw_gamma(batch.shape, 1)
    return batch.values + _to_power_ratio(decibels) * batch.reference_power * noise


def add_sea_clutter(batch: CorruptionBatch, order: float) -> Tensor:
    """Multiply the background by a smooth Gamma(order, 1 / order) texture.

    Power above four times the background counts as a target and is not modulated. The boxes are
    not used, since the edges of a box mask would reveal the labels.
    """
    height, width = batch.shape
    coarse_shape = height // _TEXTURE_CELL_SIZE + 2, width // _TEXTURE_CELL_SIZE + 2
    texture = batch.random_fields.draw_correlated_gamma(coarse_shape, order, _TEXTURE_SIGMA_CELLS)
    texture = F.interpolate(texture, scale_factor=_TEXTURE_CELL_SIZE, mode='bilinear')
    kernel = compute_gaussian_kernel(_LOCAL_POWER_SIGMA)
    local_power = filter_separably(batch.values, batch.sizes, kernel)
    clutter_fraction = (_MAX_CLUTTER_RATIO * batch.reference_power / local_power).nan_to_num(1)
    return batch.values * (1 + (texture[..., :height, :width] - 1) * clutter_fraction.clamp(max=1))


def apply_defocus(batch: CorruptionBatch, phase_error: float) -> Tensor:
    """Blur along azimuth as a quadratic phase error does.

    Args:
        batch: The images. They have no phase, so the power is convolved with the power response.
        phase_error: The error at the edges of the azimuth spectrum, in multiples of pi.
    """
    frequencies = 2 * np.fft.fftfreq(_DEFOCUS_FFT_SIZE)
    response = np.abs(np.fft.ifft(np.exp(1j * np.pi * phase_error * frequencies**2))) ** 2
    radius = math.ceil(2 * phase_error) + _DEFOCUS_MARGIN
    kernel = response[np.arange(-radius, radius + 1)]
    return filter_rows(batch.values, batch.sizes[:, :1], kernel / kernel.sum())


def add_sidelobes(batch: CorruptionBatch, decibels: float) -> Tensor:
    """Move power into sidelobes along both axes, the first at ``decibels`` relative to the peak.

    They lie and decay like those of a sinc with a resolution of 2 pixels.
    """
    offsets = np.abs(np.arange(-_SIDELOBE_RADIUS, _SIDELOBE_RADIUS + 1))
    is_sidelobe = (offsets >= _FIRST_SIDELOBE_OFFSET) & (offsets % 2 == 1)
    kernel = (offsets == 0).astype(float)
    decay = (_FIRST_SIDELOBE_OFFSET / offsets[is_sidelobe]) ** 2
    kernel[is_sidelobe] = _to_power_ratio(decibels) * decay
    return filter_separably(batch.values, batch.sizes, kernel / kernel.sum())


def add_ghosts(batch: CorruptionBatch, decibels: float) -> Tensor:
    """Add two blurred copies, shifted along azimuth, each at ``decibels`` relative to the image."""
    heights, rows = batch.sizes[:, :1], batch.get_coordinates()[0].T
    fractions = batch.random_fields.draw_uniform((1, 1), *_GHOST_OFFSET_FRACTIONS)
    offsets = (fractions.view(-1, 1) * heights).round().long()
    blurred = filter_separably(batch.values, batch.sizes, compute_gaussian_kernel(_GHOST_SIGMA))
    result = batch.values
    for source_rows in (rows - offsets, rows + offsets):
        is_inside = ((source_rows >= 0) & (source_rows < heights))[:, None, :, None]
        ghost = select_rows(blurred, source_rows % heights)
        result = result + _to_power_ratio(decibels) * ghost.where(is_inside, batch.background)
    return result


def add_interference(batch: CorruptionBatch, decibels: float) -> Tensor:
    """Add fringed bands along range, whose expected mean is ``decibels`` above the background."""
    fields, (rows, columns) = batch.random_fields, batch.get_coordinates()
    bands = fields.draw_correlated_gamma((len(rows), 1), 1, _BAND_SIGMA)
    wavenumbers = 2 * math.pi / fields.draw_uniform((1, 1), *_FRINGE_PERIODS)
    angles = fields.draw_phase()
    row_phases = wavenumbers * angles.sin() * rows + fields.draw_phase()
    fringes = 1 + (row_phases + wavenumbers * angles.cos() * columns).cos()
    return batch.values + _to_power_ratio(decibels) * batch.reference_power * bands * fringes


def add_scalloping(batch: CorruptionBatch, decibels: float) -> Tensor:
    """Apply a gain that is sinusoidal along azimuth, with ``decibels`` from peak to peak."""
    fields, rows = batch.random_fields, batch.get_coordinates()[0]
    periods = fields.draw_uniform((1, 1), *_SCALLOPING_PERIODS)
    waves = (2 * math.pi * rows / periods + fields.draw_phase()).cos()
    return batch.values * torch.exp(math.log(_to_power_ratio(decibels / 2)) * waves)
