"""Dense heads: one-stage detectors and the RPN."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from ....structures import Instances
from ....structures.boxes import gather_rows
from ....structures.instances import scores_to_logits
from ...candidates import MAX_CANDIDATES
from ...replica import FrozenModelReplica
from ..batch import MMDetBatch
from ..mmrotate import find_mmrotate_base, has_angle_branch
from .base import HeadAdapter, disable_post_processing, uses_methods_of
from .box_coding import clip_boxes, decode_boxes, has_deltas
from .dense_losses import flatten_levels, get_batched_loss

_DECODING_METHODS = ('predict', 'predict_by_feat', '_predict_by_feat_single', '_bbox_post_process')


def has_standard_decoding(head: Any) -> bool:
    """Return whether ``head`` decodes scores and boxes as one of the known heads does."""
    base = RPNHead if isinstance(head, RPNHead) else BaseDenseHead
    return (
        uses_methods_of(head, find_mmrotate_base(head) or base, *_DECODING_METHODS)
        and (head.use_sigmoid_cls or base is BaseDenseHead)
        and not getattr(getattr(head, 'loss_cls', None), 'custom_cls_channels', False)
    )


def decode_dense_outputs(
    head: Any,
    outputs: Sequence[Sequence[Tensor]],
    batch: MMDetBatch,
    count_per_level: int | None = None,
) -> tuple[Instances, Tensor]:
    """Decode the best priors of all images.

    Args:
        head: A head with standard decoding.
        outputs: Its class logits, box offsets, optional angles and optional score factors, each by
            level.
        batch: The batch.
        count_per_level: Keep this many of each level; by default ``MAX_CANDIDATES`` overall.

    Returns:
        The candidates, and the (N, K) level of each.
    """
    if 'priors' not in batch.cache:
        sizes = [tuple(level.shape[2:]) for level in outputs[0]]
        grids = head.prior_generator.grid_priors(sizes, device=batch.box_limits.device)
        grids = list(map(get_box_tensor, grids))
        levels = [torch.full_like(grid[:, 0], i, dtype=torch.long) for i, grid in enumerate(grids)]
        batch.cache['priors'] = torch.cat(grids), torch.cat(levels), list(map(len, grids))
    priors, levels, prior_counts = batch.cache['priors']

    outputs = list(outputs)
    angles = outputs.pop(2) if has_angle_branch(head) else None
    logits = flatten_levels(outputs[0], head.cls_out_channels)
    if not head.use_sigmoid_cls:
        logits = scores_to_logits(logits.softmax(2)[..., :-1])
    if len(outputs) > 2:
        logits = scores_to_logits(logits.sigmoid() * flatten_levels(outputs[2], 1).sigmoid())
    class_count, logits = logits.shape[2], logits.flatten(1)
    lengths = [n * class_count for n in prior_counts] if count_per_level else [logits.shape[1]]
    parts = zip(
        logits.detach().split(lengths, 1), itertools.accumulate([0, *lengths]), strict=False
    )
    indices = torch.cat([
        part.topk(min(count_per_level or MAX_CANDIDATES, part.shape[1])).indices + start
        for part, start in parts
    ], 1)  # fmt: skip

    rows, labels = indices // class_count, indices % class_count
    offsets = gather_rows(flatten_levels(outputs[1], head.bbox_coder.encode_size), rows)
    if angles is not None:
        codes = gather_rows(flatten_levels(angles, head.angle_coder.encode_size), rows)
        radians = head.angle_coder.decode(codes.flatten(0, 1), keepdim=True)
        offsets = torch.cat([offsets, radians.view(*rows.shape, 1)], 2)
    boxes = clip_boxes(head.bbox_coder, decode_boxes(head.bbox_coder, priors[rows], offsets), batch)
    valid_mask = torch.ones_like(rows, dtype=torch.bool)
    deltas = offsets if has_deltas(head.bbox_coder) else None
    return Instances(boxes, logits.gather(1, indices), labels, valid_mask, deltas), levels[rows]


class OneStageAdapter(HeadAdapter):
    """Batches the decoding and the loss of a dense head, where they are the standard ones."""

    def __init__(self, replica: FrozenModelReplica) -> None:
        super().__init__(replica)
        self.head = self.model.bbox_head
        self.is_batched = has_standard_decoding(self.head)
        self._batched_loss = get_batched_loss(self.head)
        replica.reduce_precision(self.head, contiguous=not (self.is_batched and self._batched_loss))
        disable_post_processing(self.head)

    def run_network(self, inputs: Tensor) -> Any:
        """Run the backbone, neck and head."""
        return self.head(self.extract_features(inputs))

    def predict_candidates(self, batch: MMDetBatch, inputs: Tensor) -> Instances:
        """Return the best priors over all levels."""
        if not self.is_batched:
            return super().predict_candidates(batch, inputs)
        return decode_dense_outputs(self.head, self.run_network(inputs), batch)[0]

    def compute_losses(self, batch: MMDetBatch, inputs: Tensor) -> dict[str, Tensor]:
        """Return the (N,) loss terms."""
        if not self._batched_loss:
            return super().compute_losses(batch, inputs)
        with self.use_training_mode():
            return self._batched_loss(self.head, self.run_network(inputs), batch)
