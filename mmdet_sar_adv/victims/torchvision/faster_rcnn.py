"""The proposals and candidates of Faster R-CNN."""

import math
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ...structures import Instances
from ...structures.boxes import gather_rows
from ...structures.instances import scores_to_logits
from ..candidates import MAX_CANDIDATES, select_class_candidates
from ..mmdet.heads.dense_losses import flatten_levels
from ..mmdet.heads.roi_align import pool_pyramid
from ..proposals import sample_proposals, suppress_anchors
from ..replica import FrozenModelReplica
from .batch import TorchvisionBatch, decode_weighted_deltas, extract_features


def _pool_rois(pooler: Any, features: Sequence[Tensor], boxes: Tensor, height: int) -> Tensor:
    """Pool as ``MultiScaleRoIAlign`` does, with fixed shapes and a gradient by the boxes.

    Args:
        pooler: The model's ``MultiScaleRoIAlign``.
        features: Its (N, C, H, W) levels.
        boxes: (N, K, 4), in pixels of the network's input.
        height: The height of that input.

    Returns:
        (N * K, C, *output_size) features.
    """
    exponents = [round(math.log2(height / level.shape[2])) for level in features]
    corners, sizes = boxes[..., :2], boxes[..., 2:] - boxes[..., :2]
    octaves = (sizes.detach().prod(2, True).sqrt() / pooler.canonical_scale).log2()
    levels = (pooler.canonical_level + octaves + 1e-6).floor().clamp(exponents[0], exponents[-1])
    # ``pool_pyramid`` is aligned. This pooler is half a cell further, and at least a cell wide.
    strides = levels.exp2()
    corners = corners + strides / 2
    images = torch.arange(len(boxes), device=boxes.device)[:, None, None].expand_as(levels)
    rois = torch.cat([images.float(), corners, corners + sizes.maximum(strides)], 2)
    settings = dict(output_size=pooler.output_size, sampling_ratio=pooler.sampling_ratio)
    extractor = SimpleNamespace(
        roi_layers=[SimpleNamespace(spatial_scale=2.0**-n, **settings) for n in exponents],
        map_roi_levels=lambda *_: (levels - exponents[0]).flatten().long(),
    )
    return pool_pyramid(extractor, features, rois.flatten(0, 1))


class FasterRCNNBatch(TorchvisionBatch):
    """Runs the RPN and the box branch on the same sample of proposals as for MMDetection."""

    @staticmethod
    def prepare_replica(replica: FrozenModelReplica) -> None:
        """Make the heads compute in the type of ``replica``, and skip masks and keypoints."""
        roi_heads = replica.model.roi_heads
        roi_heads.mask_roi_pool = roi_heads.keypoint_roi_pool = None
        replica.reduce_precision(replica.model.rpn.head)
        replica.reduce_precision(roi_heads.box_head)

    @staticmethod
    def run_network(replica: FrozenModelReplica, inputs: Tensor) -> tuple[dict[str, Tensor], Any]:
        """Return the features, and the RPN's logits and offsets by level."""
        features = extract_features(replica, inputs)
        return features, replica.model.rpn.head(list(features.values()))

    def _run_rpn(self, pixels: Tensor) -> tuple[dict[str, Tensor], Instances]:
        """Return the features, and the best anchors of each level with the level as their label."""
        rpn, inputs = self.network.rpn, self.preprocess(pixels)
        features, (level_logits, level_offsets) = self.run_network(self.model.replica, inputs)
        indices, levels, start = [], [], 0
        for index, level in enumerate(level_logits):
            logits = flatten_levels([level.detach()], 1)[..., 0]
            indices.append(start + logits.topk(min(rpn.pre_nms_top_n(), logits.shape[1])).indices)
            levels.append(torch.full_like(indices[-1], index))
            start += logits.shape[1]
        rows = torch.cat(indices, 1)
        logits = flatten_levels(level_logits, 1)[..., 0].gather(1, rows)
        offsets = gather_rows(flatten_levels(level_offsets, 4), rows)
        anchors = self.get_anchors(rpn.anchor_generator, inputs, list(features.values()))[rows]
        boxes = self.clip_boxes(decode_weighted_deltas(rpn.box_coder, anchors, offsets))
        is_large = (boxes[..., 2:] - boxes[..., :2] >= rpn.min_size).all(2)
        valid_mask = is_large & (logits.sigmoid() >= rpn.score_thresh)
        return features, Instances(boxes, logits, torch.cat(levels, 1), valid_mask, offsets)

    def predict_proposals(self, pixels: Tensor) -> Instances:
        """Return the best anchors of the RPN."""
        anchors = self._run_rpn(pixels)[1].select_topk(MAX_CANDIDATES)
        anchors = replace(anchors, labels=torch.zeros_like(anchors.labels))
        return self._to_stored_coordinates(anchors)

    def predict_candidates(self, pixels: Tensor) -> Instances:
        """Return the second stage's boxes for a sample of the proposals."""
        features, anchors = self._run_rpn(pixels)
        rpn = self.network.rpn
        anchors = suppress_anchors(anchors, self.targets, rpn.nms_thresh, rpn.post_nms_top_n())
        proposals = sample_proposals(anchors, self.targets)
        head, pooler = self.network.roi_heads, self.network.roi_heads.box_roi_pool
        levels = [level for name, level in features.items() if name in pooler.featmap_names]
        pooled = _pool_rois(pooler, levels, proposals.boxes, self.input_shape[0])
        logits, offsets = head.box_predictor(head.box_head(pooled))
        logits = scores_to_logits(logits.softmax(1)).unflatten(0, proposals.logits.shape)
        offsets = offsets.view(*logits.shape, 4)[:, :, 1:]
        boxes = decode_weighted_deltas(head.box_coder, proposals.boxes[:, :, None], offsets)
        boxes = self.clip_boxes(boxes.flatten(1, 2)).view_as(boxes)
        candidates = select_class_candidates(boxes, logits[..., 1:], proposals.valid_mask)
        return self._to_stored_coordinates(candidates)
