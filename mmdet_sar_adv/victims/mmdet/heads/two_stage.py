"""Two-stage detectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models.roi_heads import ConvFCBBoxHead
from mmengine.structures import InstanceData
from torch import Tensor

from ....errors import InputError
from ....structures import Instances
from ....structures.geometry import compute_sizes
from ....structures.instances import scores_to_logits
from ...candidates import select_class_candidates
from ...proposals import sample_proposals, suppress_anchors
from ...replica import FrozenModelReplica
from ..batch import MMDetBatch
from .base import DisableDetach, HeadAdapter, stack_results
from .dense import decode_dense_outputs, has_standard_decoding
from .dense_losses import get_batched_loss
from .roi_align import is_standard_extractor, pool_pyramid
from .roi_head import compute_roi_losses, has_standard_loss, has_standard_prediction, predict_rois
from .rotated_roi_align import is_rotated_extractor, pool_rotated_pyramid


class TwoStageAdapter(HeadAdapter):
    """Runs the RPN and the box branch. Masks are neither scored nor labelled."""

    def __init__(self, replica: FrozenModelReplica) -> None:
        super().__init__(replica)
        if not self.model.with_rpn:
            raise InputError(
                f'{type(self.model).__name__} has no RPN: it reads its proposals from a file, '
                'and those do not depend on the pixels'
            )
        self.rpn, self.roi_head = self.model.rpn_head, self.model.roi_head
        self.roi_head.mask_head = None
        self.has_learned_proposals = hasattr(self.rpn, 'init_proposal_bboxes')
        self.is_rpn_batched = not self.has_learned_proposals and has_standard_decoding(self.rpn)
        self._rpn_loss = get_batched_loss(self.rpn) if self.is_rpn_batched else None
        if self.has_learned_proposals:
            return
        replica.reduce_precision(self.rpn, contiguous=not self._rpn_loss)
        self.roi_head.test_cfg = None  # requests the box and score of every class, without NMS
        for module in self.roi_head.modules():
            if isinstance(module, ConvFCBBoxHead):
                replica.reduce_precision(module)
            elif is_standard_extractor(module):
                module.forward = partial(pool_pyramid, module)
            elif is_rotated_extractor(module):
                module.forward = partial(pool_rotated_pyramid, module)

    @staticmethod
    def get_num_classes(model: Any) -> int:
        """Return the number of classes of the last box head."""
        head = model.roi_head.bbox_head
        last: Any = head[-1] if isinstance(head, torch.nn.ModuleList) else head
        return last.num_classes

    def run_network(self, inputs: Tensor) -> Any:
        """Return the features and, for a standard RPN, its outputs."""
        if not self.is_rpn_batched:
            return self.extract_float_features(inputs), None
        features = self.extract_features(inputs)
        return features, self.rpn(features)

    def _generate_proposals(
        self, batch: MMDetBatch, features: Sequence[Tensor], outputs: Any, cfg: Any
    ) -> Instances:
        """Return the proposals after NMS, sorted by descending score."""
        if outputs is None:
            with DisableDetach():
                results = self.rpn.predict(features, batch.create_data_samples(), rescale=False)
            for result in results:
                result.labels = torch.zeros_like(result.scores)
            return stack_results(results)
        anchors, levels = decode_dense_outputs(self.rpn, outputs, batch, cfg.get('nms_pre', 1000))
        is_large = compute_sizes(anchors.boxes) > cfg.get('min_bbox_size', -1)
        anchors = Instances(anchors.boxes, anchors.logits, levels, is_large.all(2))
        return suppress_anchors(anchors, batch.targets, cfg.nms.iou_threshold, cfg.max_per_img)

    def predict_proposals(self, batch: MMDetBatch, inputs: Tensor) -> Instances:
        """Return the best anchors of the RPN."""
        if self.has_learned_proposals:
            return self.predict_candidates(batch, inputs)
        features, outputs = self.run_network(inputs)
        if outputs is None:
            return self._generate_proposals(batch, features, outputs, self.rpn.test_cfg)
        return decode_dense_outputs(self.rpn, outputs, batch)[0]

    def predict_candidates(self, batch: MMDetBatch, inputs: Tensor) -> Instances:
        """Return the second stage's boxes for a sample of the proposals."""
        if self.has_learned_proposals:
            return super().predict_candidates(batch, inputs)
        features, outputs = self.run_network(inputs)
        proposals = self._generate_proposals(batch, features, outputs, self.rpn.test_cfg)
        proposals = sample_proposals(proposals, batch.targets)
        if has_standard_prediction(self.roi_head):
            boxes, scores = predict_rois(self.roi_head, features, proposals, batch)
        else:
            results = self.roi_head.predict(
                [level.float().contiguous() for level in features],
                [InstanceData(bboxes=boxes) for boxes in proposals.boxes],
                batch.create_data_samples(),
                rescale=False,
            )
            boxes = torch.stack([result.bboxes for result in results])
            boxes = boxes.unflatten(2, (-1, batch.targets.boxes.shape[2]))
            scores = torch.stack([result.scores for result in results])
        logits = scores_to_logits(scores[..., : self.get_num_classes(self.model)])
        return select_class_candidates(boxes, logits, proposals.valid_mask)

    def compute_losses(self, batch: MMDetBatch, inputs: Tensor) -> dict[str, Tensor]:
        """Return the (N,) loss terms of both stages."""
        if not (self._rpn_loss and has_standard_loss(self.roi_head)):
            return super().compute_losses(batch, inputs)
        features, outputs = self.run_network(inputs)
        with torch.no_grad():
            cfg = self.model.train_cfg.get('rpn_proposal', self.rpn.test_cfg)
            proposals = self._generate_proposals(batch, features, outputs, cfg)
        roi_losses = compute_roi_losses(self.roi_head, features, proposals, batch)
        return self._rpn_loss(self.rpn, outputs, batch) | roi_losses
