"""Selects, with fixed shapes, the proposals that a second stage scores."""

from dataclasses import replace

import torch
from torch import Tensor

from ..structures import Instances
from ..structures.boxes import compute_nms_mask, compute_pairwise_iou, find_first_true
from ..structures.geometry import to_upright

# The second stage scores up to this many proposals near the ground truth, and this many elsewhere.
# Background proposals also fill the unused foreground slots.
_FOREGROUND_PROPOSAL_COUNT, _BACKGROUND_PROPOSAL_COUNT = 256, 96
_MIN_PROPOSALS_PER_OBJECT = 24
_FOREGROUND_IOU = 0.2
# NMS costs the square of its input, which is therefore limited to the best anchors, and then
# to those near the ground truth.
_NMS_INPUT_COUNT, _UNCONDITIONAL_NMS_INPUT_COUNT = 1024, 384


def _match_ground_truth(boxes: Tensor, targets: Instances) -> tuple[Tensor, Tensor]:
    """Return for each box whether it is near a target, and the index of that target."""
    iou = compute_pairwise_iou(boxes.detach(), targets.boxes) * targets.valid_mask[:, None]
    best_iou, indices = iou.max(2)
    return best_iou > _FOREGROUND_IOU, indices


def suppress_anchors(
    anchors: Instances, targets: Instances, iou_threshold: float, max_count: int
) -> Instances:
    """Run an RPN's NMS on the best ``anchors`` and those near a target. Their labels are levels."""
    anchors = anchors.select_topk(max(2 * max_count, _NMS_INPUT_COUNT))
    is_needed, _ = _match_ground_truth(anchors.boxes, targets)
    is_needed[:, :_UNCONDITIONAL_NMS_INPUT_COUNT] = True
    anchors = anchors.gather(find_first_true(is_needed, _NMS_INPUT_COUNT).sort(1).values)
    # An oriented RPN also suppresses by the enclosing boxes.
    keep = compute_nms_mask(
        to_upright(anchors.boxes), anchors.labels, anchors.valid_mask, iou_threshold
    )
    keep = keep & (keep.cumsum(1) <= max_count)
    return replace(anchors, labels=torch.zeros_like(anchors.labels), valid_mask=keep)


def sample_proposals(proposals: Instances, targets: Instances) -> Instances:
    """Keep the best of the sorted ``proposals``, with an equal quota for each target."""
    is_near, target_indices = _match_ground_truth(proposals.boxes, targets)
    is_near, is_far = is_near & proposals.valid_mask, ~is_near & proposals.valid_mask
    padded_count = targets.boxes.shape[1]
    members = target_indices[:, None] == torch.arange(padded_count, device=is_near.device)[:, None]
    ranks = (members & is_near[:, None]).cumsum(2).gather(1, target_indices[:, None])[:, 0]
    counts = targets.valid_mask.sum(1, True)
    quota = (_FOREGROUND_PROPOSAL_COUNT // counts.clamp(min=1)).clamp(min=_MIN_PROPOSALS_PER_OBJECT)
    is_near = is_near & (ranks <= quota)
    unused_count = (_FOREGROUND_PROPOSAL_COUNT - is_near.sum(1, True)).clamp(min=0)
    keep = is_near | (is_far & (is_far.cumsum(1) <= _BACKGROUND_PROPOSAL_COUNT + unused_count))
    near_count = max(_FOREGROUND_PROPOSAL_COUNT, _MIN_PROPOSALS_PER_OBJECT * padded_count)
    indices = find_first_true(keep, near_count + _BACKGROUND_PROPOSAL_COUNT)
    return replace(proposals, valid_mask=keep).gather(indices)
