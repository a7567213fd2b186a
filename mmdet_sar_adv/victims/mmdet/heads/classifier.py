"""Chip classifiers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....structures import Instances
from ..batch import MMDetBatch
from .base import HeadAdapter


class ClassifierAdapter(HeadAdapter):
    """A chip is one object, and each class is a candidate on its box, in class order."""

    @staticmethod
    def get_num_classes(model: Any) -> int:
        """Return the number of classes of ``model``."""
        return model.num_classes

    def _compute_logits(self, inputs: Tensor) -> Tensor:
        return self.model.head(*self.extract_float_features(inputs))

    def predict_candidates(self, batch: MMDetBatch, inputs: Tensor) -> Instances:
        """Return the log-odds of each class."""
        logits = self._compute_logits(inputs)
        labels = torch.arange(logits.shape[1], device=logits.device)
        rivals = logits[:, None].masked_fill(labels[:, None] == labels, -torch.inf)
        return Instances(
            batch.targets.boxes.expand(*logits.shape, 4),
            logits - rivals.logsumexp(2),
            labels.expand_as(logits),
            torch.ones_like(logits, dtype=torch.bool),
        )

    def compute_losses(self, batch: MMDetBatch, inputs: Tensor) -> dict[str, Tensor]:
        """Return the cross entropy without label smoothing, which also penalises confidence."""
        logits, labels = self._compute_logits(inputs), batch.targets.labels[:, 0]
        return dict(loss_cls=F.cross_entropy(logits, labels, reduction='none'))
