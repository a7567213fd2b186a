"""Fixed-shape operations on tensors of upright or rotated boxes, as ``geometry`` defines them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import compute_centers, is_rotated, to_common_type
from .rotated_intersection import compute_rotated_intersection

# Round r fixes every box whose chain of suppressors is shorter than r. Longer chains are rare.
_NMS_ROUND_COUNT = 6
_ROTATED_NMS_BLOCK_SIZE = 64  # rows of the IoU matrix, so that the intermediate tensors stay cached
_MAX_LOG_RATIO = math.log(1000 / 16)  # as in the box coders of MMDetection and torchvision


def encode_deltas(priors: Tensor, boxes: Tensor) -> Tensor:
    """Return the (..., 4) centre shifts and log size ratios from ``priors`` to ``boxes``."""
    sizes, box_sizes = ((b[..., 2:] - b[..., :2]).clamp(min=1e-3) for b in (priors, boxes))
    shifts = (compute_centers(boxes) - compute_centers(priors)) / sizes
    return torch.cat([shifts, (box_sizes / sizes).log()], -1)


def decode_size_ratios(log_ratios: Tensor) -> Tensor:
    """Return the size ratios of a box to its prior, within the limits of the usual coders."""
    return log_ratios.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()


def decode_deltas(priors: Tensor, deltas: Tensor) -> Tensor:
    """Return the (..., 4) boxes that :func:`encode_deltas` encodes as ``deltas``."""
    shifts, log_ratios = deltas.chunk(2, -1)
    sizes = priors[..., 2:] - priors[..., :2]
    centers = compute_centers(priors) + sizes * shifts
    half_sizes = sizes * decode_size_ratios(log_ratios) / 2
    return torch.cat([centers - half_sizes, centers + half_sizes], -1)


def compute_aligned_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of (..., 4 or 5) boxes that broadcast together; 0 for two empty boxes."""
    first, second = to_common_type(first, second)
    if is_rotated(first):
        intersection = compute_rotated_intersection(first, second)
        area, other_area = (b[..., 2].relu() * b[..., 3].relu() for b in (first, second))
        return intersection / (area + other_area - intersection).clamp(min=1e-6)
    (x1, y1, x2, y2), (u1, v1, u2, v2) = (
        boxes.movedim(-1, 0).contiguous() for boxes in (first, second)
    )
    width = (torch.minimum(x2, u2) - torch.maximum(x1, u1)).relu_()
    intersection = width * (torch.minimum(y2, v2) - torch.maximum(y1, v1)).relu_()
    area_sum = ((x2 - x1).relu() * (y2 - y1).relu() + 1e-6) + (u2 - u1).relu() * (v2 - v1).relu()
    return intersection / area_sum.sub_(intersection)


def compute_pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the (..., K, M) IoU of (..., K, 4 or 5) and (..., M, 4 or 5) boxes."""
    return compute_aligned_iou(first[..., None, :], second[..., None, :, :])


def _find_upright_overlaps(boxes: Tensor, iou_threshold: float) -> Tensor:
    """Return (N, K, K) floats that are 1 where the IoU of (N, K, 4) boxes exceeds the threshold."""
    # In place and without a division: allocating (N, K, K) tensors would dominate a CPU step.
    x1, y1, x2, y2 = boxes.movedim(-1, 0).contiguous()[..., None]
    overlaps, heights, buffer = x2.minimum(x2.mT), y2.minimum(y2.mT), x1.maximum(x1.mT)
    overlaps.sub_(buffer).relu_().mul_(heights.sub_(torch.maximum(y1, y1.mT, out=buffer)).relu_())
    limits = ((x2 - x1).relu() * (y2 - y1).relu() + 1e-6) * (iou_threshold / (1 + iou_threshold))
    return overlaps.gt_(torch.add(limits, limits.mT, out=buffer))


def _find_rotated_overlaps(boxes: Tensor, iou_threshold: float) -> Tensor:
    """Return the same for (N, K, 5) boxes, but only on and above the diagonal."""
    blocks = []
    for start in range(0, boxes.shape[1], _ROTATED_NMS_BLOCK_SIZE):
        rows = boxes[:, start : start + _ROTATED_NMS_BLOCK_SIZE]
        iou = compute_pairwise_iou(rows, boxes[:, start:])
        blocks.append(F.pad(iou.gt_(iou_threshold), (start, 0)))
    return torch.cat(blocks, 1)


@torch.no_grad()
def compute_nms_mask(
    boxes: Tensor, labels: Tensor, valid_mask: Tensor, iou_threshold: float
) -> Tensor:
    """Run Cluster-NMS (Zheng et al., arXiv 2005.03572), which needs no host read.

    Args:
        boxes: (N, K, 4 or 5), sorted by descending score.
        labels: (N, K). A box suppresses only boxes with the same label.
        valid_mask: (N, K). Invalid boxes neither survive nor suppress.
        iou_threshold: A box is suppressed above this IoU with a kept box.

    Returns:
        (N, K) booleans, true for the kept boxes.
    """
    find_overlaps = _find_rotated_overlaps if is_rotated(boxes) else _find_upright_overlaps
    overlaps, classes = find_overlaps(boxes, iou_threshold), labels[..., None].to(boxes.dtype)
    overlaps.mul_(torch.eq(classes, classes.mT, out=torch.empty_like(overlaps))).triu_(1)
    keep = valid_mask
    for _ in range(_NMS_ROUND_COUNT):
        keep = valid_mask & ((keep[:, None].float() @ overlaps)[:, 0] == 0)
    return keep


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Select from (N, K, ...) ``values`` by (N, M) ``indices``, giving (N, M, ...)."""
    trailing_shape = values.shape[2:]
    indices = indices.view(*indices.shape, *[1] * len(trailing_shape))
    return values.gather(1, indices.expand(-1, -1, *trailing_shape))


def find_first_true(mask: Tensor, count: int) -> Tensor:
    """Return (N, count) indices into (N, K) ``mask``: its true entries in order, then the rest."""
    return (~mask).byte().argsort(dim=1, stable=True)[:, :count]
