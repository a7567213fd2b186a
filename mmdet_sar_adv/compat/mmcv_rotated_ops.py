"""Fallbacks for the compiled operators on rotated boxes that MMRotate's detectors call.

Each has the signature and tensor shapes of its mmcv counterpart. Boxes are (cx, cy, width, height,
angle), with the angle in radians and clockwise on the screen, unless an argument says otherwise.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

from ..structures.boxes import compute_aligned_iou
from ..structures.geometry import compute_areas, to_upright
from ..structures.rotated_intersection import compute_rotated_intersection
from ..structures.rotated_pooling import pool_rotated_boxes

_NMS_BLOCK_SIZE = 128
_PAIRS_PER_CHUNK = 2**16  # limits the memory of the intermediate tensors


def _compute_overlaps(first: Tensor, second: Tensor, is_iof: bool) -> Tensor:
    """Return the (N,) IoU of (N, 5) boxes or, with ``is_iof``, the covered part of ``first``."""
    if not is_iof:
        return compute_aligned_iou(first, second)
    return compute_rotated_intersection(first, second) / compute_areas(first).clamp(min=1e-12)


def _compute_overlap_matrix(first: Tensor, second: Tensor, is_iof: bool = False) -> Tensor:
    """Return (N, M) overlaps. Only the pairs whose enclosing boxes intersect are evaluated."""
    bounds, other_bounds = to_upright(first)[:, None], to_upright(second)
    is_near = (bounds[..., :2] < other_bounds[:, 2:]) & (bounds[..., 2:] > other_bounds[:, :2])
    overlaps = first.new_zeros(len(first), len(second))
    for pairs in (is_near[..., 0] & is_near[..., 1]).nonzero().split(_PAIRS_PER_CHUNK):
        rows, columns = pairs.T
        overlaps[rows, columns] = _compute_overlaps(first[rows], second[columns], is_iof)
    return overlaps


@torch.no_grad()
def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    """Write the overlaps of (N, 5) and (M, 5) boxes to ``ious``. Further columns are ignored.

    Args:
        boxes1: The first boxes.
        boxes2: The second boxes.
        ious: (N,) if ``aligned``, and otherwise (N * M,).
        mode_flag: 0 divides the intersection by the union, and 1 by the area of the first box.
        aligned: Whether to compare only the boxes with equal indices.
    """
    compute = _compute_overlaps if aligned else _compute_overlap_matrix
    if ious.numel():
        ious.copy_(compute(boxes1[:, :5].float(), boxes2[:, :5].float(), mode_flag == 1).flatten())


@torch.no_grad()
def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """Return the indices of the (N, 5) ``dets`` that survive greedy NMS, by descending score.

    ``order`` sorts them by score. With ``multi_label``, only equal ``labels`` suppress each other.
    """
    boxes, pending, kept = dets[:, :5].float(), order, []

    def find_conflicts(first: Tensor, second: Tensor) -> Tensor:
        is_conflict = _compute_overlap_matrix(boxes[first], boxes[second]) > iou_threshold
        return is_conflict & (labels[first, None] == labels[second]) if multi_label else is_conflict

    while len(pending):  # in blocks, so that most suppressed boxes are never compared
        block, pending = pending[:_NMS_BLOCK_SIZE], pending[_NMS_BLOCK_SIZE:]
        is_kept = np.ones(len(block), bool)
        for index, conflicts in enumerate(find_conflicts(block, block).triu(1).cpu().numpy()):
            if is_kept[index]:
                is_kept &= ~conflicts
        kept.append(block[torch.from_numpy(is_kept).to(block.device)])
        pending = pending[~find_conflicts(kept[-1], pending).any(0)]
    return torch.cat(kept)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Return the differentiable (B, N) IoU of (B, N, 5) boxes."""
    return compute_aligned_iou(box1.float(), box2.float())


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Pool (K, 6) ``rois``, each an image index and a box, to (K, C, *output_size).

    The angles are anticlockwise unless ``clockwise`` is set.
    """
    bin_counts, rois = _pair(output_size), rois.detach().float()
    centers, sizes = (rois[:, 1:5] * spatial_scale).chunk(2, 1)
    if not aligned:
        centers, sizes = centers + 0.5, sizes.clamp(min=1)
    boxes = torch.cat([centers, sizes, rois[:, 5:] if clockwise else -rois[:, 5:]], 1)
    counts = (sizes.flip(1) / sizes.new_tensor(bin_counts)).ceil().clamp(min=1)
    counts = torch.full_like(counts, sampling_ratio) if sampling_ratio > 0 else counts
    keys = torch.cat([rois[:, :1], counts], 1).long()
    pooled = input.new_zeros(len(rois), input.shape[1], *bin_counts)
    for key in keys.unique(dim=0):
        is_selected, (index, *sample_counts) = (keys == key).all(1), key.tolist()
        pooled[is_selected] = pool_rotated_boxes(
            input[index, None].float(), boxes[None, is_selected], bin_counts, sample_counts
        )[0].to(input.dtype)
    return pooled
