"""Per-image training losses of dense heads whose assignment does not depend on predictions.

The head's own code assigns the targets, once for a batch. The head's own loss modules then run on
all images at once, without reduction.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmdet.models import losses
from mmdet.models.dense_heads import AnchorHead, FCOSHead, RPNHead
from mmdet.structures.bbox import cat_boxes
from mmengine.structures import InstanceData
from torch import Tensor

from ....seeds import seed_global_rng
from ...class_lookup import is_defined_in
from ..batch import MMDetBatch
from ..mmrotate import find_mmrotate_base, has_angle_branch, is_mmrotate_type
from .base import uses_methods_of
from .box_coding import decode_boxes

DenseLoss = Callable[[Any, Sequence[Sequence[Tensor]], MMDetBatch], dict[str, Tensor]]

_CLASS_LOSSES = (losses.FocalLoss, losses.CrossEntropyLoss)
DELTA_LOSSES = (losses.L1Loss, losses.SmoothL1Loss)
_IOU_LOSSES = (losses.IoULoss, losses.GIoULoss, losses.DIoULoss, losses.CIoULoss)


def flatten_levels(levels: Sequence[Tensor], width: int) -> Tensor:
    """Concatenate (N, A * width, H, W) levels into (N, priors, width)."""
    return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1)


def has_mean_loss(loss: object, types: Sequence[type]) -> bool:
    """Return whether ``loss`` is exactly one of ``types``, with the default reduction."""
    return type(loss) in types and getattr(loss, 'reduction', None) == 'mean'


def sum_loss(loss: Any, predictions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the (N,) sum of ``loss`` over (N, K, ...) inputs, with (N, K) ``weights``."""
    values = loss(predictions.flatten(0, 1), targets.flatten(0, 1), reduction_override='none')
    return (values.view(*weights.shape, -1).sum(2) * weights).sum(1)


def _sum_class_loss(head: Any, levels: Sequence[Tensor], labels: Tensor, weights: Tensor) -> Tensor:
    logits = flatten_levels(levels, head.cls_out_channels)
    if head.use_sigmoid_cls or isinstance(head.loss_cls, losses.FocalLoss):
        classes = torch.arange(head.cls_out_channels, device=labels.device)
        labels = (labels[..., None] == classes).float()  # MMDetection's one-hot reads the device
    return sum_loss(head.loss_cls, logits, labels, weights)


def _assign_anchors(head: Any, levels: Sequence[Tensor], batch: MMDetBatch) -> list[Tensor]:
    sizes, device, rows = [level.shape[2:] for level in levels], levels[0].device, []
    anchors = cat_boxes(head.prior_generator.grid_priors(sizes, device=device))
    valid_flags = {
        shape: torch.cat(head.prior_generator.valid_flags(sizes, shape, device))
        for shape in set(batch.pad_shapes)
    }
    for ground_truth, meta, seed in zip(batch.ground_truths, batch.metas, batch.seeds, strict=True):
        if isinstance(head, RPNHead):
            ground_truth = InstanceData(bboxes=ground_truth.bboxes, labels=0 * ground_truth.labels)
        with seed_global_rng(seed, device):
            *targets, _, _, sampling = head._get_targets_single(
                anchors, valid_flags[meta['pad_shape']], ground_truth, meta
            )
        rows.append((*targets, anchors.new_full((), sampling.avg_factor)))
    return list(map(torch.stack, zip(*rows, strict=True)))


def _compute_anchor_losses(
    head: Any, outputs: Sequence[Sequence[Tensor]], batch: MMDetBatch
) -> dict[str, Tensor]:
    if 'targets' not in batch.cache:
        batch.cache['targets'] = _assign_anchors(head, outputs[0], batch)
    labels, label_weights, deltas, box_weights, normalizer = batch.cache['targets']
    offsets = flatten_levels(outputs[1], deltas.shape[2])
    box_loss = sum_loss(head.loss_bbox, offsets, deltas, box_weights[..., 0])
    prefix = 'loss_rpn' if isinstance(head, RPNHead) else 'loss'
    return {
        f'{prefix}_cls': _sum_class_loss(head, outputs[0], labels, label_weights) / normalizer,
        f'{prefix}_bbox': box_loss / normalizer,
    }


def _compute_fcos_losses(
    head: Any, outputs: Sequence[Sequence[Tensor]], batch: MMDetBatch
) -> dict[str, Tensor]:
    count, device = len(outputs[0][0]), outputs[0][0].device
    if 'targets' not in batch.cache:
        points = head.prior_generator.grid_priors([x.shape[2:] for x in outputs[0]], device=device)
        labels, distances, *angles = (
            torch.cat([level.unflatten(0, (count, -1)) for level in levels], 1)
            for levels in head.get_targets(points, batch.ground_truths)
        )
        positive = labels < head.num_classes
        distances = distances.masked_fill(~positive[..., None], 1)
        centerness = head.centerness_target(distances.flatten(0, 1)).view_as(positive) * positive
        distances = torch.cat([distances, *angles], 2)
        all_points = torch.cat(points).expand(count, -1, -1)
        batch.cache['targets'] = all_points, labels, distances, centerness, positive.float()
    points, labels, distances, centerness, positive = batch.cache['targets']
    offsets = flatten_levels(outputs[1], 4)
    if has_angle_branch(head):
        offsets = torch.cat([offsets, flatten_levels(outputs[2], 1)], 2)
    boxes, target_boxes = (decode_boxes(head.bbox_coder, points, x) for x in (offsets, distances))
    positive_count, ones = positive.sum(1).clamp(min=1), torch.ones_like(positive)
    box_loss = sum_loss(head.loss_bbox, boxes, target_boxes, centerness)
    predicted_centerness = flatten_levels(outputs[-1], 1)[..., 0]
    centerness_loss = sum_loss(head.loss_centerness, predicted_centerness, centerness, positive)
    return dict(
        loss_cls=_sum_class_loss(head, outputs[0], labels, ones) / positive_count,
        loss_bbox=box_loss / centerness.sum(1).clamp(min=1e-6),
        loss_centerness=centerness_loss / positive_count,
    )


def _has_standard_rotated_fcos_loss(head: Any) -> bool:
    return (
        uses_methods_of(head, find_mmrotate_base(head) or FCOSHead, 'loss', 'loss_by_feat')
        and is_mmrotate_type(head.loss_bbox, 'RotatedIoULoss')
        and is_mmrotate_type(head.angle_coder, 'PseudoAngleCoder')
        and (head.loss_bbox.reduction, head.loss_angle) == ('mean', None)
    )


def get_batched_loss(head: Any) -> DenseLoss | None:
    """Return the batched loss of ``head``, or None if it must run for each image."""
    if not has_mean_loss(getattr(head, 'loss_cls', None), _CLASS_LOSSES):
        return None
    if isinstance(head, FCOSHead) and has_angle_branch(head):
        return _compute_fcos_losses if _has_standard_rotated_fcos_loss(head) else None
    if uses_methods_of(head, FCOSHead, 'loss', 'loss_by_feat'):
        return _compute_fcos_losses if has_mean_loss(head.loss_bbox, _IOU_LOSSES) else None
    methods = 'loss', 'loss_by_feat', 'loss_by_feat_single', 'get_targets', '_get_targets_single'
    is_standard = (
        uses_methods_of(head, RPNHead if isinstance(head, RPNHead) else AnchorHead, *methods)
        and has_mean_loss(head.loss_bbox, DELTA_LOSSES)
        and not head.reg_decoded_bbox
        and (not head.prior_generator.use_box_type or is_defined_in(head.bbox_coder, 'mmrotate'))
    )
    return _compute_anchor_losses if is_standard else None
