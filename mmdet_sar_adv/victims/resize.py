"""Any separable resize as two matrix products: exact, batched and deterministic."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

ResizeFilter = tuple[str, int]  # the library, and its code for the interpolation

# All that ``mmcv.imresize`` offers, with the default first.
RESIZE_FILTERS: list[ResizeFilter] = [
    *(('cv2', code) for code in (1, 0, 2, 3, 4)),  # linear, nearest, cubic, area, Lanczos
    *(('pillow', code) for code in Image.Resampling),
]


def resize_array(image: np.ndarray, size: Sequence[int], resize_filter: ResizeFilter) -> np.ndarray:
    """Resize an (H, W) array to ``size`` (height, width), in float32."""
    (library, code), image = resize_filter, image.astype(np.float32, copy=False)
    if library == 'cv2':
        return cv2.resize(image, (size[1], size[0]), interpolation=code)
    return np.asarray(Image.fromarray(image).resize((size[1], size[0]), code))


@functools.lru_cache(maxsize=2048)
def _compute_filter_taps(
    length: int, new_length: int, resize_filter: ResizeFilter
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, T) indices and (T,) weights of the library's response to an identity."""
    matrix = resize_array(np.eye(length, dtype=np.float32), (new_length, length), resize_filter)
    indices = np.divmod(np.flatnonzero(matrix != 0), length)
    return np.stack(indices), matrix[indices]


def build_resize_matrices(
    axes: Sequence[tuple[int, int, int, ResizeFilter]], shape: Sequence[int], device: torch.device
) -> Tensor:
    """Return (N, 1, *shape) matrices that resize and shift one axis of each image.

    Args:
        axes: For each image, the stored length, the new length, the offset and the filter.
        shape: The padded new and stored lengths.
        device: The device of the result. Only the non-zero entries are transferred.
    """
    indices, weights = [], []
    for index, (length, new_length, offset, resize_filter) in enumerate(axes):
        (rows, columns), values = _compute_filter_taps(length, new_length, resize_filter)
        indices.append((index * shape[0] + rows + offset) * shape[1] + columns)
        weights.append(values)
    matrices = torch.zeros(len(axes), 1, *shape, device=device)
    flat = [torch.from_numpy(np.concatenate(parts)).to(device) for parts in (indices, weights)]
    matrices.view(-1).scatter_(0, *flat)
    return matrices
