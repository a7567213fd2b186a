"""The candidates of RetinaNet, FCOS and SSD."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection import FCOS
from torchvision.models.detection.ssd import SSD

from ...structures import Instances
from ...structures.boxes import gather_rows
from ...structures.instances import scores_to_logits
from ..candidates import select_top_priors
from ..replica import FrozenModelReplica
from .batch import TorchvisionBatch, decode_weighted_deltas, extract_features


class DenseBatch(TorchvisionBatch):
    """Decodes the best anchors of all images at once."""

    @staticmethod
    def prepare_replica(replica: FrozenModelReplica) -> None:
        """Make the head compute in the type of ``replica``."""
        replica.reduce_precision(replica.model.head)

    @staticmethod
    def run_network(replica: FrozenModelReplica, inputs: Tensor) -> tuple[list[Tensor], Any]:
        """Return the features, and the head's (N, K, ...) outputs by name."""
        features = list(extract_features(replica, inputs).values())
        return features, replica.model.head(features)

    def predict_candidates(self, pixels: Tensor) -> Instances:
        """Return the best anchors over all levels."""
        network, inputs = self.network, self.preprocess(pixels)
        features, outputs = self.run_network(self.model.replica, inputs)
        logits, is_fcos = outputs['cls_logits'], isinstance(network, FCOS)
        if isinstance(network, SSD):
            logits = scores_to_logits(logits.softmax(2))
        elif is_fcos:  # the geometric mean of both scores
            centerness = F.logsigmoid(outputs['bbox_ctrness'])
            logits = scores_to_logits(((F.logsigmoid(logits) + centerness) / 2).exp())
        rows, logits, labels = select_top_priors(logits[..., self.model.first_label :])
        anchors = self.get_anchors(network.anchor_generator, inputs, features)[rows]
        offsets = gather_rows(outputs['bbox_regression'], rows)
        if is_fcos:
            boxes = network.box_coder.decode(offsets, anchors)
        else:
            boxes = decode_weighted_deltas(network.box_coder, anchors, offsets)
        valid_mask = torch.ones_like(labels, dtype=torch.bool)
        fields = self.clip_boxes(boxes), logits, labels, valid_mask
        return self._to_stored_coordinates(Instances(*fields, None if is_fcos else offsets))
