"""Batched predictions and losses of the standard RoI head."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import CrossEntropyLoss
from mmdet.models.roi_heads import BBoxHead, StandardRoIHead
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from torch import Tensor

from ....structures import Instances
from ....structures.boxes import compute_pairwise_iou, find_first_true, gather_rows
from ..batch import MMDetBatch
from ..mmrotate import is_mmrotate_type
from .base import uses_methods_of
from .box_coding import clip_boxes, decode_boxes, encode_boxes, is_delta_coder
from .dense_losses import DELTA_LOSSES, has_mean_loss, sum_loss
from .roi_align import is_standard_extractor
from .rotated_roi_align import is_rotated_extractor


def has_standard_prediction(roi_head: Any) -> bool:
    """Return whether :func:`predict_rois` reproduces the predictions of ``roi_head``."""
    head, extractor = roi_head.bbox_head, roi_head.bbox_roi_extractor
    return (
        type(roi_head) is StandardRoIHead
        and (is_standard_extractor(extractor) or is_rotated_extractor(extractor))
        and not roi_head.with_shared_head
        and uses_methods_of(head, BBoxHead, 'predict_by_feat', '_predict_by_feat_single')
        and head.with_reg
        and is_delta_coder(head.bbox_coder)
        and not head.custom_cls_channels
    )


def has_standard_loss(roi_head: Any) -> bool:
    """Return whether :func:`compute_roi_losses` reproduces the loss of ``roi_head``."""
    head, assigner, sampler = roi_head.bbox_head, roi_head.bbox_assigner, roi_head.bbox_sampler
    return (
        has_standard_prediction(roi_head)
        and uses_methods_of(head, BBoxHead, 'loss', 'get_targets', '_get_targets_single')
        and has_mean_loss(head.loss_cls, [CrossEntropyLoss])
        and has_mean_loss(head.loss_bbox, DELTA_LOSSES)
        and not (head.loss_cls.use_sigmoid or head.reg_decoded_bbox)
        and (type(assigner), type(sampler)) == (MaxIoUAssigner, RandomSampler)
        and (
            head.predict_box_type == 'hbox'
            or is_mmrotate_type(assigner.iou_calculator, 'RBboxOverlaps2D')
        )
        and isinstance(assigner.neg_iou_thr, float)
        and sampler.add_gt_as_proposals  # so low-quality matches change nothing
        and max(sampler.neg_pos_ub, roi_head.train_cfg.pos_weight) < 0
    )


def _run_box_head(
    roi_head: Any, features: Sequence[Tensor], boxes: Tensor, valid_mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (N, K, C + 1) logits and (N, K, 1 or C, D) deltas of (N, K, D) boxes."""
    image_indices = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    # RoIAlign samples nothing in an empty box.
    rois = torch.cat([image_indices.expand_as(boxes[..., :1]), boxes * valid_mask[..., None]], 2)
    outputs = roi_head._bbox_forward(features, rois.flatten(0, 1))
    *shape, length = boxes.shape
    return outputs['cls_score'].view(*shape, -1), outputs['bbox_pred'].view(*shape, -1, length)


def predict_rois(
    roi_head: Any, features: Sequence[Tensor], proposals: Instances, batch: MMDetBatch
) -> tuple[Tensor, Tensor]:
    """Return the (N, K, 1 or C, 4 or 5) boxes and (N, K, C + 1) scores of ``proposals``."""
    logits, deltas = _run_box_head(roi_head, features, proposals.boxes, proposals.valid_mask)
    coder = roi_head.bbox_head.bbox_coder
    priors = proposals.boxes[:, :, None].expand_as(deltas)
    boxes = decode_boxes(coder, priors.flatten(1, 2), deltas.flatten(1, 2))
    return clip_boxes(coder, boxes, batch).view_as(deltas), logits.softmax(2)


def compute_roi_losses(
    roi_head: Any, features: Sequence[Tensor], proposals: Instances, batch: MMDetBatch
) -> dict[str, Tensor]:
    """Assign and sample ``proposals`` as in training, and return the (N,) loss terms."""
    head, assigner, sampler = roi_head.bbox_head, roi_head.bbox_assigner, roi_head.bbox_sampler
    targets = batch.targets
    boxes = torch.cat([proposals.boxes, targets.boxes], 1)
    valid_mask = torch.cat([proposals.valid_mask, targets.valid_mask], 1)
    if 'roi_priorities' not in batch.cache:  # one seeded random order replaces the sampler
        generators = (torch.Generator().manual_seed(seed) for seed in batch.seeds)
        rows = [torch.rand(boxes.shape[1], generator=generator) for generator in generators]
        batch.cache['roi_priorities'] = torch.stack(rows).to(boxes.device)
    order = batch.cache['roi_priorities'].argsort(1)
    boxes, valid_mask = gather_rows(boxes, order), valid_mask.gather(1, order)

    iou, matches = (compute_pairwise_iou(boxes, targets.boxes) * targets.valid_mask[:, None]).max(2)
    positive = valid_mask & (iou >= assigner.pos_iou_thr)
    positive = positive & (positive.cumsum(1) <= int(sampler.num * sampler.pos_fraction))
    negative = valid_mask & (iou < assigner.neg_iou_thr)
    negative = negative & (negative.cumsum(1) <= sampler.num - positive.sum(1, True))
    indices = find_first_true(positive | negative, sampler.num)
    boxes, matches, positive, sampled = (
        gather_rows(field, indices) for field in (boxes, matches, positive, positive | negative)
    )

    logits, deltas = _run_box_head(roi_head, features, boxes, sampled)
    matched = targets.gather(matches)
    labels = matched.labels.masked_fill(~positive, head.num_classes)
    classes = matched.labels.clamp(max=deltas.shape[2] - 1)[..., None, None]
    classes = classes.expand_as(deltas[:, :, :1])
    target_deltas = encode_boxes(head.bbox_coder, boxes, matched.boxes)
    box_loss = sum_loss(head.loss_bbox, deltas.gather(2, classes)[:, :, 0], target_deltas, positive)
    count = sampled.sum(1).clamp(min=1)
    return dict(
        loss_cls=sum_loss(head.loss_cls, logits, labels, sampled) / count,
        loss_bbox=box_loss / count,
    )
