"""The objective of R-AP."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError, check_choice, check_number
from ...registry import OBJECTIVES
from ...structures import Instances
from ...structures.boxes import compute_pairwise_iou, encode_deltas, gather_rows
from ...structures.geometry import to_upright
from .base import Objective

if TYPE_CHECKING:
    from ...victims import DifferentiableBatch


@OBJECTIVES.register_module(name='RAP')
class ProposalLoss(Objective):
    """Minus R-AP's loss on the RPN (Li et al., arXiv 1809.05962).

    The label loss is ``sum(log s)`` and the shape loss ``sum(|offsets - tau|^2)``, over proposals
    that overlap the ground truth by more than ``iou`` and score above ``score``. The shape loss is
    taken without its constant, which float32 could not resolve. With the published ``tau`` it
    dominates the label loss. A head without anchor deltas has its offsets measured from the
    ground truth.
    """

    def __init__(
        self,
        losses: Sequence[str] | str = ('label', 'shape'),
        iou: float = 0.1,
        score: float = 0.4,
        tau: float = 1e5,
    ) -> None:
        self.losses = (losses,) if isinstance(losses, str) else tuple(losses)
        if not self.losses:
            raise InputError("losses is empty: give 'label', 'shape' or both")
        for name in self.losses:
            check_choice('losses', name, ('label', 'shape'))
        check_number('iou', iou, maximum=1)
        check_number('score', score, maximum=1)
        check_number('tau', tau, minimum=1)
        self.iou, self.score, self.tau = iou, score, tau

    def __call__(self, batch: 'DifferentiableBatch', pixels: Tensor, targets: Instances) -> Tensor:
        """Return the (N,) values of the proposals."""
        return self.evaluate(batch.predict_proposals(pixels), targets)

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return minus the loss of the positive ``candidates``."""
        iou = compute_pairwise_iou(candidates.boxes.detach(), targets.boxes)
        best_iou, matches = (iou * targets.valid_mask[:, None]).max(2)
        scores = candidates.masked_logits.detach().sigmoid()
        # A detector that never reaches ``score`` still has its best proposals attacked.
        threshold = (scores.amax(1, True) / 2).clamp(min=0.05).clamp(max=self.score)
        loss = torch.zeros_like(scores)
        if 'label' in self.losses:
            # Relative to the threshold, so that a proposal that drops out does not raise the sum.
            loss = loss + F.logsigmoid(candidates.masked_logits) - (threshold + 1e-9).log()
        if 'shape' in self.losses:
            offsets = candidates.offsets
            if offsets is None:
                priors = gather_rows(to_upright(targets.boxes), matches)
                offsets = encode_deltas(priors, to_upright(candidates.boxes))
            loss = loss + (offsets * (offsets - 2 * self.tau)).sum(2)
        return -(loss * ((best_iou > self.iou) & (scores > threshold))).sum(1)
