"""DETR and its descendants."""

import torch
from mmdet.models.dense_heads import DeformableDETRHead, DETRHead
from mmdet.models.detectors import DetectionTransformer
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from ....structures import Instances
from ....structures.instances import scores_to_logits
from ...candidates import select_class_candidates
from ..batch import MMDetBatch
from .base import HeadAdapter, uses_methods_of


class QueryAdapter(HeadAdapter):
    """Each query of the last decoder layer is a candidate for each class."""

    def predict_candidates(self, batch: MMDetBatch, inputs: Tensor) -> Instances:
        """Decode all images at once, unless the head overrides DETR's decoding."""
        head, methods = self.model.bbox_head, ('predict_by_feat', '_predict_by_feat_single')
        if not (
            uses_methods_of(self.model, DetectionTransformer, 'predict')
            and any(uses_methods_of(head, b, *methods) for b in (DETRHead, DeformableDETRHead))
        ):
            return super().predict_candidates(batch, inputs)
        if 'samples' not in batch.cache:
            batch.cache['samples'] = batch.create_data_samples()
        features = self.extract_float_features(inputs)
        outputs = head(**self.model.forward_transformer(features, batch.cache['samples']))
        logits, boxes = (layers[-1] for layers in outputs[:2])
        if not head.loss_cls.use_sigmoid:
            logits = scores_to_logits(logits.softmax(2)[..., :-1])
        boxes = batch.clip_boxes(bbox_cxcywh_to_xyxy(boxes) * batch.box_limits)
        valid_mask = torch.ones_like(logits[..., 0], dtype=torch.bool)
        return select_class_candidates(boxes[:, :, None], logits, valid_mask)
