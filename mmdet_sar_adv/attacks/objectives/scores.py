"""Objectives on the scores alone, mostly after Chow et al.'s TOG (arXiv 2004.04320)."""

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import OBJECTIVES
from ...structures import Instances
from ...structures.boxes import compute_pairwise_iou
from ...structures.instances import INVALID_LOGIT
from .base import REPORTED_LOGIT, Objective, compute_target_iou

if TYPE_CHECKING:
    from ...victims import Victim

_HIDE_INVERSE_TEMPERATURE = 2


@OBJECTIVES.register_module()
class Vanish(Objective):
    """Lowers all scores below what a detector reports."""

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return minus the summed excess of all logits."""
        return -(F.softplus(candidates.logits - REPORTED_LOGIT) * candidates.valid_mask).sum(1)


@OBJECTIVES.register_module()
class Hide(Objective):
    """Minus the margin by which the best box that touches each object exceeds ``score``.

    Args:
        score: The score below which a box is not shown. The default leaves a margin to the
            benchmark's threshold of 0.5.
    """

    def __init__(self, score: float = 0.4) -> None:
        check_number('score', score, minimum=0.001, maximum=0.999)
        self.threshold = math.log(score / (1 - score))

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return minus the summed margins. The gradient is that of a soft maximum of the boxes."""
        is_touching = compute_target_iou(candidates, targets) > 0
        logits = torch.where(is_touching, candidates.masked_logits[..., None], INVALID_LOGIT)
        soft_maximum = (_HIDE_INVERSE_TEMPERATURE * logits).logsumexp(1) / _HIDE_INVERSE_TEMPERATURE
        maximum = logits.amax(1).detach() + soft_maximum - soft_maximum.detach()
        return -(maximum - self.threshold).relu().sum(1)


@OBJECTIVES.register_module()
class Fabricate(Objective):
    """Raises the scores of the ``count`` best boxes that match no object."""

    def __init__(self, count: int = 300) -> None:
        check_number('count', count, minimum=1, integer=True)
        self.count = count

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return the summed excess of those logits."""
        is_background = compute_target_iou(candidates, targets).amax(2) < 0.3
        gains = F.softplus(candidates.logits - REPORTED_LOGIT) * (
            is_background & candidates.valid_mask
        )
        return gains.topk(min(self.count, gains.shape[1])).values.sum(1)


@OBJECTIVES.register_module()
class Mislabel(Objective):
    """On each object, raises another class above the true one.

    Args:
        target: The class index to raise. By default, the incorrect class with the highest score.
    """

    def __init__(self, target: int | None = None) -> None:
        self.target = target

    def for_victim(self, victim: 'Victim') -> Objective:
        """Return the objective, if ``victim`` has the classes that it needs."""
        if (class_count := victim.adapter.num_classes) < 2:
            raise InputError(
                'mislabel needs two classes or more, and this detector has one. Try vanish'
            )
        if self.target is not None:
            check_number('target', self.target, maximum=class_count - 1, integer=True)
        return self

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return the summed log-probability that each object is mislabelled."""
        # A soft assignment gives a gradient also to an object that no box covers yet.
        iou = compute_pairwise_iou(candidates.boxes, targets.boxes)
        logits = candidates.masked_logits[..., None] + 2 * F.logsigmoid(10 * (iou - 0.5))
        is_correct = candidates.labels[..., None] == targets.labels[:, None]
        is_incorrect, is_attacked = ~is_correct, targets.valid_mask
        if self.target is not None:
            is_incorrect = (candidates.labels == self.target)[..., None]
            is_attacked = is_attacked & (targets.labels != self.target)
        incorrect, correct = (
            torch.where(mask, logits, -30).logsumexp(1) for mask in (is_incorrect, is_correct)
        )
        return (F.logsigmoid(incorrect - correct - 5) * is_attacked).sum(1)
