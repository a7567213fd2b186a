"""An objective that lowers AP directly. docs/attacks.md derives each term."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import check_number
from ...registry import OBJECTIVES
from ...structures import Instances
from ...structures.boxes import (
    compute_aligned_iou,
    compute_nms_mask,
    find_first_true,
    gather_rows,
)
from ...structures.geometry import compute_centers, compute_sizes
from ...structures.instances import INVALID_LOGIT
from .base import Objective, compute_target_iou

MATCH_IOU = 0.5
_IOU_WEIGHT = 3  # the logits lost for each nat by which a box fails its IoU test
_MATCH_INVERSE_TEMPERATURE = 3  # 1 would sum all matches of an object; AP counts only the best
_MIN_NEIGHBOR_IOU = 0.1  # a box with less overlap can neither match nor suppress a match
_NMS_INPUT_COUNT = 600
# Each schedule runs linearly from its first value to its second.
_SHARPNESS, _MATCH_WEIGHT, _MATCH_OFFSET, _FALSE_POSITIVE_OFFSET = (
    (12, 18),
    (0.5, 5),
    (1, 3),
    (0, 2),
)


def _compute_log_survival(candidates: Instances, suppressors: Instances, iou: Tensor) -> Tensor:
    """Return the (N, K) log-probability that NMS keeps each candidate.

    A suppressor must overlap the candidate, outscore it, and miss the ground truth. ``iou`` (N, M)
    is the best IoU of each suppressor with the ground truth.
    """
    misses = (20 * (MATCH_IOU - iou)).sigmoid() * (
        suppressors.valid_mask & (iou > _MIN_NEIGHBOR_IOU)
    )

    def compute_probabilities(select: Callable[[Tensor], Tensor]) -> Tensor:
        overlap = compute_aligned_iou(candidates.boxes[:, :, None], select(suppressors.boxes))
        lead = select(suppressors.logits) - candidates.logits[..., None]
        is_same_class = select(suppressors.labels) == candidates.labels[..., None]
        excess = overlap - (candidates.nms_iou + 0.05)
        probabilities = (15 * excess).sigmoid() * (2 * lead - 0.5).sigmoid()
        return probabilities * select(misses) * is_same_class

    with torch.no_grad():  # only the likeliest suppressor of each candidate has a gradient
        indices = compute_probabilities(lambda field: field[:, None]).argmax(2)
    probabilities = compute_probabilities(lambda field: gather_rows(field, indices)[:, :, None])
    return torch.log1p(-0.98 * probabilities[..., 0])


@OBJECTIVES.register_module()
class Rank(Objective):
    """Raises false alarms above the boxes that match ships, and lowers those boxes.

    Args:
        false_alarms: How many count, of those that survive NMS.
        hits: A factor on the term for the best match of each ship.
        shielding: The discount on a match that a false alarm would suppress in NMS.
        progress: From 0, which grows a few strong false alarms, to 1, which acts on every box that
            would be reported. By default it follows the attack's steps, and is 0.5 without them.
        sharpness: The slope of the soft test for IoU 0.5. By default it follows ``progress``.
    """

    def __init__(
        self,
        false_alarms: int = 80,
        hits: float = 1,
        shielding: float = 4,
        progress: float | None = None,
        sharpness: float | None = None,
    ) -> None:
        check_number('false_alarms', false_alarms, integer=True)
        check_number('hits', hits)
        check_number('shielding', shielding)
        check_number('progress', progress or 0, maximum=1)
        check_number('sharpness', sharpness or 0)
        self.sharpness = sharpness
        self.false_alarms, self.hits, self.shielding = false_alarms, hits, shielding
        self.is_scheduled, self.progress = progress is None, 0.5 if progress is None else progress

    def at_progress(self, progress: float) -> 'Rank':
        """Return a copy at ``progress`` of the schedule, unless the setting fixes it."""
        scheduled = copy.copy(self)
        scheduled.progress = progress if self.is_scheduled else self.progress
        return scheduled

    def _interpolate_schedule(self, schedule: tuple[float, float]) -> float:
        return schedule[0] + (schedule[1] - schedule[0]) * self.progress

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return the (N,) values."""
        return self.evaluate_per_object(candidates, targets).sum(1)

    def evaluate_per_object(
        self, candidates: Instances, targets: Instances, log_area_weights: Tensor | None = None
    ) -> Tensor:
        """Return the (N, G) value of each object, with the false alarms nearest to it.

        Args:
            candidates: The boxes before NMS.
            targets: The ground truth. Without any, column 0 holds the value of the image.
            log_area_weights: (N, G) rewards on the log-area of each object's matches.
        """
        candidates = replace(candidates, logits=candidates.masked_logits)
        iou = compute_target_iou(candidates, targets)
        sharpness = self.sharpness or self._interpolate_schedule(_SHARPNESS)
        best_iou = iou.amax(2)
        false_logits = candidates.logits + _IOU_WEIGHT * F.logsigmoid(
            sharpness * (MATCH_IOU - best_iou)
        )
        order = false_logits.detach().topk(min(false_logits.shape[1], _NMS_INPUT_COUNT)).indices
        pool = candidates.apply(Tensor.detach).gather(order)
        keep = compute_nms_mask(pool.boxes, pool.labels, pool.valid_mask, pool.nms_iou)
        kept = find_first_true(keep, max(1, self.false_alarms))
        indices, is_kept = order.gather(1, kept), keep.gather(1, kept) & (self.false_alarms > 0)
        false_positives = replace(candidates.gather(indices), valid_mask=is_kept)
        offset = self._interpolate_schedule(_FALSE_POSITIVE_OFFSET)
        gains = F.softplus(false_logits.gather(1, indices) + offset) * is_kept

        logits = candidates.logits
        if self.shielding:
            survival = _compute_log_survival(
                candidates, false_positives, best_iou.gather(1, indices)
            )
            logits = logits + self.shielding * survival
        # The best box always counts, so that an object without a neighbour has a finite value.
        is_best = candidates.logits == candidates.logits.amax(1, True)
        logits = logits.masked_fill(~((best_iou > _MIN_NEIGHBOR_IOU) | is_best), INVALID_LOGIT)
        matches = logits[..., None] + _IOU_WEIGHT * F.logsigmoid(sharpness * (iou - MATCH_IOU))
        best = (matches * _MATCH_INVERSE_TEMPERATURE).logsumexp(1) / _MATCH_INVERSE_TEMPERATURE
        best = best + self._interpolate_schedule(_MATCH_OFFSET)
        values = -self.hits * self._interpolate_schedule(_MATCH_WEIGHT) * F.softplus(best)
        if log_area_weights is not None:
            sides = compute_sizes(candidates.boxes).clamp(min=1)
            weights = (matches.softmax(1) * best.sigmoid()[:, None]).detach()
            values = values + log_area_weights * (weights * sides.log().sum(2, True)).sum(1)

        centers = compute_centers(false_positives.boxes.detach())[:, :, None]
        distances = (centers - compute_centers(targets.boxes)[:, None]).square().sum(3)
        nearest = distances.masked_fill(~targets.valid_mask[:, None], torch.inf).argmin(2, True)
        is_nearest = nearest == torch.arange(iou.shape[2], device=iou.device)
        return values * targets.valid_mask + (gains[..., None] * is_nearest).sum(1)


SELECTION_OBJECTIVE = Rank(progress=0.7)  # selects among finished attacks
