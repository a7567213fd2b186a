"""Per-image norms of (N, C, H, W) tensors."""

import math

import torch
from torch import Tensor

_EPSILON = 1e-30


def expand_to_nchw(values: Tensor) -> Tensor:
    """Reshape (N,) ``values`` to broadcast over (N, C, H, W)."""
    return values[:, None, None, None]


def compute_norms(x: Tensor, order: float = 2) -> Tensor:
    """Return the (N, 1, 1, 1) norm of each image."""
    if order == math.inf:  # several times faster than ``vector_norm`` on a CPU
        return x.abs().amax((1, 2, 3), True)
    return torch.linalg.vector_norm(x, order, dim=(1, 2, 3), keepdim=True)


def normalize(x: Tensor, order: float = 2) -> Tensor:
    """Scale each image to norm 1. An image of zeros stays 0."""
    x = x / (compute_norms(x, math.inf) + _EPSILON)  # the squares of a gradient may underflow
    return x if order == math.inf else x / (compute_norms(x, order) + _EPSILON)


def clip_l2_norm(delta: Tensor, limit: Tensor | float) -> Tensor:
    """Scale down each image whose L2 norm exceeds ``limit``."""
    return delta * (limit / (compute_norms(delta) + _EPSILON)).clamp(max=1)
