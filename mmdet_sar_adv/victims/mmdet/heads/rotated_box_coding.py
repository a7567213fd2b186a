"""Batched decoding for MMRotate's coders, whose own code reads or writes the host in each call.

Rotated boxes are (cx, cy, width, height, clockwise radians). Deltas are already denormalised.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ....structures.boxes import decode_deltas, decode_size_ratios
from ....structures.geometry import compute_centers, compute_sizes, rotate_vectors
from ..mmrotate import to_box_object


def _regularize(boxes: Tensor, angle_version: str) -> Tensor:
    box_object: Any = to_box_object(boxes)
    return box_object.regularize_boxes(angle_version)


def decode_rotated_deltas(coder: Any, priors: Tensor, deltas: Tensor) -> Tensor:
    """Return (..., 5) boxes from (..., 5) rotated priors, as ``DeltaXYWHTRBBoxCoder`` does.

    Unless the coder has ``edge_swap``, an angle may differ from its result by a half turn.
    """
    centers, sizes, angles = priors.split([2, 2, 1], -1)
    shifts, log_ratios, turns = deltas.split([2, 2, 1], -1)
    shifts = rotate_vectors(shifts * sizes, angles) if coder.proj_xy else shifts * sizes
    turns = turns * coder.norm_factor * math.pi if coder.norm_factor else turns
    sizes = sizes * decode_size_ratios(log_ratios)
    boxes = torch.cat([centers + shifts, sizes, angles + turns], -1)
    is_regularized = coder.edge_swap and coder.angle_version in ('le90', 'le135')
    return _regularize(boxes, coder.angle_version) if is_regularized else boxes


def decode_midpoint_offsets(coder: Any, priors: Tensor, deltas: Tensor) -> Tensor:
    """Return (..., 5) boxes from (..., 4) anchors and (..., 6) deltas, as the oriented RPN does.

    The deltas give an upright box, and a vertex on its top side and on its right side. Extending
    the shorter diagonal of that parallelogram gives the rectangle (Xie et al., arXiv 2108.05699).
    MMRotate fits it with OpenCV, which has no gradient.
    """
    bounds = decode_deltas(priors, deltas[..., :4])
    width, height = compute_sizes(bounds).clamp(min=1e-3).unbind(-1)
    top, right = deltas[..., 4:].clamp(-0.5, 0.5).unbind(-1)
    x, y = torch.stack([top * width, width / 2]), torch.stack([-height / 2, right * height])
    diagonal, (first, second) = 2 * x.hypot(y).amax(0), y.atan2(x)
    spread = (second - first) / 2
    shape = torch.stack([diagonal * spread.cos(), diagonal * spread.sin(), first + spread], -1)
    return _regularize(torch.cat([compute_centers(bounds), shape], -1), coder.angle_version)
