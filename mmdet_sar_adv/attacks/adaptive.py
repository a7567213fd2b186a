"""What an attacker adds who knows that the victim has a joint defence."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..defences import DefenceMode, DefendedModel
from ..structures import Instances
from ..threats.norms import expand_to_nchw, normalize
from .objectives import Objective
from .objectives.rank import SELECTION_OBJECTIVE
from .result import AttackResult
from .search import Search

if TYPE_CHECKING:
    from ..victims import Victim

_EVASION_STEPS, _EVASION_STEP_SIZE, _EVASION_MOMENTUM = 40, 0.25, 0.5
_LOGIT_MARGIN = 0.5  # the test pipeline rounds differently from the differentiable resize


def with_defence_mode(victim: 'Victim', mode: DefenceMode) -> 'Victim':
    """Return ``victim`` with its defence, if it has one, applied according to ``mode``."""
    return victim.with_adapter(DefendedModel(victim.adapter, mode)) if victim.defence else victim


@dataclass
class _DetectorEvasionObjective(Objective):
    """0 once a majority of the defence's classifiers considers the image clean."""

    defence: Any

    def __call__(self, batch: Any, pixels: Tensor, targets: Instances) -> Tensor:
        logits = torch.stack(self.defence.compute_detection_logits(batch.resize_images(pixels)))
        majority = (logits + _LOGIT_MARGIN).relu().topk(logits.shape[1] // 2 + 1, largest=False)
        return -majority.values.sum(1)


def evade_attack_detector(search: Search, x: Tensor) -> Tensor:
    """Move ``x`` within the budget until the defence no longer flags it."""
    search = search.with_objective(_DetectorEvasionObjective(search.victim.defence))
    search.log = search.create_log()  # this gradient says nothing about the victim's
    budget, velocity = search.budget, torch.zeros_like(x)
    for _ in range(_EVASION_STEPS):
        value, gradient = search.gradient(budget.round(x))
        if not value.any():
            break
        velocity = _EVASION_MOMENTUM * velocity + normalize(gradient, math.inf)
        velocity = velocity * expand_to_nchw(value < 0)
        # The square root spreads a step over more pixels than the few peaks of the gradient.
        update = budget.scale_update(velocity.sign() * velocity.abs().sqrt())
        x = budget.project(x + _EVASION_STEP_SIZE * update)
    return x


def select_strongest_candidate(
    victim: 'Victim', evading: AttackResult, denoised: AttackResult
) -> AttackResult:
    """Merge the results of both defence modes, by the defended model's real detections."""
    candidates = evading.candidates + (denoised.candidates or (denoised.attacked,))
    unique = list(dict.fromkeys(candidates))
    detections = Instances.from_detections(victim.detect(unique, rescale=False))
    targets = Instances.from_scenes(unique, torch.device('cpu'))
    return replace(
        evading,
        attacked=unique[int(SELECTION_OBJECTIVE.evaluate(detections, targets).argmax())],
        invalid_gradient=evading.invalid_gradient and denoised.invalid_gradient,
        candidates=candidates,
        penultimate_image=None,
        markers=None,
    )
