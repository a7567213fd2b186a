"""The exact intersection of rotated boxes, as a differentiable program with fixed shapes."""

import torch
from torch import Tensor

_MIN_DIVISOR = 1e-6  # in pixels


def _divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    return numerator / denominator.masked_fill(denominator.abs() < _MIN_DIVISOR, _MIN_DIVISOR)


def _integrate_edge(start: Tensor, end: Tensor, half_width: Tensor, half_height: Tensor) -> Tensor:
    """Return the integral of ``clamp(x) d clamp(y)`` from (2, ...) ``start`` to ``end``."""
    (x0, y0), (x1, y1) = start, end
    top, bottom = y0.clamp(-half_height, half_height), y1.clamp(-half_height, half_height)
    # The part of the edge along which the clamped y changes.
    dx, dy = x1 - x0, y1 - y0
    x0 = x0 + dx * _divide(top - y0, dy).clamp(0, 1)
    x1 = x1 - dx * _divide(y1 - bottom, dy).clamp(0, 1)
    left, right = x0.clamp(-half_width, half_width), x1.clamp(-half_width, half_width)
    # Twice the mean of the clamped x, in a form that is stable for a vertical edge.
    inner_sum = left + right
    mean = inner_sum + _divide(right - left, x1 - x0) * (x0 + x1 - inner_sum)
    return (bottom - top) * mean / 2


def compute_rotated_intersection(first: Tensor, second: Tensor) -> Tensor:
    """Return the area that (..., 5) boxes share. They broadcast together.

    In the frame of ``second``, clamping the outline of ``first`` to that box gives a closed curve
    around exactly the intersection, so Green's theorem gives the area. No vertex is selected or
    sorted, and coinciding edges need no special case.
    """
    (x, y, width, height, angle), (u, v, other_width, other_height, other_angle) = (
        boxes.movedim(-1, 0).contiguous() for boxes in (first, second)
    )
    cos, sin, dx, dy = other_angle.cos(), other_angle.sin(), x - u, y - v
    center = torch.stack([dx * cos + dy * sin, dy * cos - dx * sin])
    cos, sin = (angle - other_angle).cos(), (angle - other_angle).sin()
    along, across = (
        torch.stack([cos, sin]) * (width.relu() / 2),
        torch.stack([-sin, cos]) * (height.relu() / 2),
    )
    corners = [center + along + across, center - along + across]
    corners += [center - along - across, center + along - across]
    starts, ends = torch.stack(corners, 1), torch.stack([*corners[1:], corners[0]], 1)
    area = _integrate_edge(starts, ends, other_width.relu() / 2, other_height.relu() / 2).sum(0)
    # Disjoint boxes leave a rounding error, which must not count as an overlap.
    return area * (area > 1e-5 * (other_width * other_height).abs())
