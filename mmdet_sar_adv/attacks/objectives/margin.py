"""The margins of Carlini and Wagner's attack and of DAG."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import OBJECTIVES
from ...structures import Instances
from .base import REPORTED_LOGIT, Objective, compute_target_iou

if TYPE_CHECKING:
    from ...victims import Victim

_MIN_LOGIT_MARGIN = 0.002  # so that the rounding of another batch size gives the same class


@OBJECTIVES.register_module()
class Margin(Objective):
    """Minus the margin by which the model is still correct, and 0 once it is not.

    For a detector, that is the margin by which each box on an object is still reported, so one
    class suffices. For a classifier, it is the margin between two logits.

    Args:
        iou: The minimum IoU of a box with an object of its class.
        target: For a classifier, the class index to reach, or ``'next'`` for the class after each
            chip's own. By default, any incorrect class.
    """

    def __init__(self, iou: float = 0.5, target: int | str | None = None) -> None:
        check_number('iou', iou, maximum=1)
        if target not in (None, 'next'):
            check_number('target', target, integer=True)
        self.iou, self.target = iou, target

    def for_victim(self, victim: 'Victim') -> Objective:
        """Return the margin between logits for a classifier."""
        if self.target is not None and not victim.is_classifier:
            raise InputError("target is for classifiers. For a detector, use 'mislabel'")
        if self.target not in (None, 'next'):
            check_number(
                'target', self.target, maximum=victim.adapter.num_classes - 1, integer=True
            )
        return _ClassMargin(self) if victim.is_classifier else self

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return minus the summed margins of the boxes on objects."""
        is_on_object = compute_target_iou(candidates, targets).amax(2) > self.iou
        return -((candidates.masked_logits - REPORTED_LOGIT).relu() * is_on_object).sum(1)


@dataclass
class _ClassMargin(Objective):
    settings: Margin

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        if candidates.logits.shape[1] == 1:  # the final answer of a black box
            return self.settings.evaluate(candidates, targets)
        logits, labels = F.logsigmoid(candidates.logits), targets.labels  # the log-softmax
        if (target := self.settings.target) is not None:
            labels = (
                (labels + 1) % logits.shape[1] if target == 'next' else 0 * labels + int(target)
            )
        selected, is_selected = logits.gather(1, labels)[:, 0], candidates.labels == labels
        margin = selected - logits.masked_fill(is_selected, -torch.inf).amax(1)
        if target is None:
            return -(_MIN_LOGIT_MARGIN + margin).relu()
        # The gradient also lowers all other classes; lowering only the best promotes the next.
        mean_margin = selected - (logits * ~is_selected).sum(1) / (logits.shape[1] - 1)
        return -(_MIN_LOGIT_MARGIN - margin - (mean_margin - mean_margin.detach())).relu()
