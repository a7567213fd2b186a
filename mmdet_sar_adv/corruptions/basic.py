"""The corruptions of github.com/ThemistoklisSakkas/sar-ship-robustness.

Each function returns the corrupted (N, C, H, W) ``batch.values``.
"""

from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from .batch import CorruptionBatch
from .filters import (
    apply_to_both_axes,
    compute_gaussian_kernel,
    downsample_rows,
    filter_separably,
    upsample,
)


def add_speckle(batch: CorruptionBatch, looks: float) -> Tensor:
    """Multiply the power by independent Gamma(looks, 1 / looks) noise."""
    return batch.values * batch.random_fields.draw_gamma(batch.shape, looks)


def apply_gaussian_blur(batch: CorruptionBatch, sigma: float) -> Tensor:
    """Blur the grey levels with a standard deviation of ``sigma`` pixels."""
    return filter_separably(batch.values, batch.sizes, compute_gaussian_kernel(sigma))


def reduce_contrast(batch: CorruptionBatch, factor: float) -> Tensor:
    """Multiply the differences from the mean grey level by ``factor``."""
    sums = (batch.values * batch.valid_mask).sum((2, 3), keepdim=True, dtype=torch.float64)
    means = (sums / batch.valid_mask.sum((2, 3), keepdim=True).clamp(min=1)).float()
    return means + factor * (batch.values - means)


def reduce_resolution(batch: CorruptionBatch, factor: float) -> Tensor:
    """Downsample by ``factor`` to integral grey levels, and upsample bilinearly."""
    small_sizes = (batch.sizes.double() / factor).round().long().clamp(min=1)
    downsample = partial(downsample_rows, factor=factor)
    small = apply_to_both_axes(downsample, batch.values, batch.sizes, small_sizes)
    # OpenCV rounds ties up at a factor of 2, and to the even value otherwise.
    small = (small + 0.5).floor() if factor == 2 else small.round()
    return upsample(small, small_sizes, batch.sizes, batch.shape)


def compress_jpeg(batch: CorruptionBatch, quality: float) -> Tensor:
    """Encode and decode each channel as a grey JPEG file. The codec runs on the host."""
    images = batch.values.round().to('cpu', torch.uint8).numpy()
    for image, (height, width) in zip(images, batch.sizes.tolist(), strict=True):
        for channel in image[:, :height, :width]:
            options = [cv2.IMWRITE_JPEG_QUALITY, int(quality)]
            data = cv2.imencode('.jpg', np.ascontiguousarray(channel), options)[1]
            channel[...] = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)
    return torch.from_numpy(images).to(batch.values.device).float()
