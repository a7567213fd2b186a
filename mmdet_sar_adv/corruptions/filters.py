"""Linear filters on padded (N, C, H, W) batches, with the border of each image at its own size.

They are sums of shifted slices. For one channel that is faster on a CPU than a convolution, and
on CUDA it is not subject to TF32.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def compute_gaussian_kernel(sigma: float) -> np.ndarray:
    """Return the (T,) normalised kernel of ``cv2.GaussianBlur`` for 8-bit images."""
    radius = round(6 * sigma + 1) // 2
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return kernel / kernel.sum()


def correlate(values: Tensor, kernel: np.ndarray, dim: int) -> Tensor:
    """Correlate with a (T,) ``kernel`` along ``dim``, which becomes T - 1 shorter."""
    length = values.shape[dim] - len(kernel) + 1
    result = values.narrow(dim, 0, length) * float(kernel[0])
    for offset, weight in enumerate(kernel[1:].tolist(), 1):
        if weight:
            result.add_(values.narrow(dim, offset, length), alpha=weight)
    return result


def select_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return the (N, C, L, W) rows at each image's (N, L) ``indices``."""
    count, channel_count, height, width = values.shape
    offsets = torch.arange(count * channel_count, device=values.device).view(count, -1, 1) * height
    rows = values.reshape(-1, width).index_select(0, (offsets + indices[:, None]).flatten())
    return rows.view(count, channel_count, -1, width)


def filter_rows(values: Tensor, heights: Tensor, kernel: np.ndarray) -> Tensor:
    """Filter vertically, with each image reflected at its top and at its (N, 1) ``heights``."""
    radius = len(kernel) // 2
    indices = torch.arange(-radius, values.shape[2] + radius, device=values.device) % (2 * heights)
    return correlate(select_rows(values, indices.minimum(2 * heights - 1 - indices)), kernel, 2)


def apply_to_both_axes(function: Callable[..., Tensor], values: Tensor, *sizes: Tensor) -> Tensor:
    """Apply a vertical ``function(values, *heights)`` along both axes, given (N, 2) ``sizes``."""
    for axis in (1, 0):
        values = function(values.mT.contiguous(), *(size[:, axis, None] for size in sizes))
    return values


def filter_separably(values: Tensor, sizes: Tensor, kernel: np.ndarray) -> Tensor:
    """Filter with a symmetric (T,) ``kernel`` along both axes, given (N, 2) ``sizes``."""
    return apply_to_both_axes(lambda x, heights: filter_rows(x, heights, kernel), values, sizes)


def downsample_rows(values: Tensor, heights: Tensor, new_heights: Tensor, factor: float) -> Tensor:
    """Average rows by area. The (N, 1) ``new_heights`` are ``heights / factor``, rounded."""
    scales = heights.double() / new_heights
    starts = torch.arange(int(values.shape[2] / factor) + 1, device=values.device) * scales
    result = values.new_zeros(())
    for offset in range(int(1.5 * factor) + 2):  # rounding raises the scale by at most half
        rows = starts.floor() + offset
        overlaps = ((rows + 1).minimum(starts + scales) - rows.maximum(starts)).clamp(min=0)
        weights = (overlaps / scales).float()[:, None, :, None]
        result = select_rows(values, rows.long().minimum(heights - 1)).mul_(weights).add_(result)
    return result


def upsample_rows(values: Tensor, heights: Tensor, new_heights: Tensor, length: int) -> Tensor:
    """Interpolate linearly from (N, 1) ``heights`` to ``new_heights``, padded to ``length``."""
    scales = heights.double() / new_heights
    positions = ((torch.arange(length, device=values.device) + 0.5) * scales - 0.5).clamp(min=0)
    above, below = (
        select_rows(values, (positions.long() + offset).minimum(heights - 1)) for offset in (0, 1)
    )
    return below.sub_(above).mul_(positions.frac().float()[:, None, :, None]).add_(above)


def upsample(values: Tensor, sizes: Tensor, new_sizes: Tensor, shape: tuple[int, int]) -> Tensor:
    """Interpolate bilinearly from (N, 2) ``sizes`` to ``new_sizes``, padded to ``shape``."""
    for axis in (1, 0):
        heights, new_heights = sizes[:, axis, None], new_sizes[:, axis, None]
        values = upsample_rows(values.mT.contiguous(), heights, new_heights, shape[axis])
    return values
