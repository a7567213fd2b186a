"""The attack on a victim whose weights are unknown."""

from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import ATTACKS
from ..activation_noise import SAMPLE_COUNT, NoisyNetworkObjective
from ..search import Search
from .gradient import GradientAttack

_INITIAL_STEP_SIZE, _FINAL_STEP_SIZE = 0.7, 0.15


@ATTACKS.register_module()
class Transfer(GradientAttack):
    """Many steps on random variants of surrogate detectors. It never queries the victim.

    In each pass, every channel of every activation of the surrogate gets a random gain and shift,
    so that the perturbation must work on a family of networks.

    Args:
        noise: The standard deviation of a channel's gain.
        **kwargs: See :class:`GradientAttack`. ``sources`` is required.

    Example:
        >>> attack = dict(type='Transfer', eps=8, sources=[dict(config='a.py', checkpoint='a.pth')])
    """

    default_objective, version, queries_victim = 'rank', 1, False
    defaults = dict(steps=150, momentum=0.95)

    def __init__(self, noise: float = 0.15, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number('noise', noise, maximum=1)
        if not self.sources:
            raise InputError(
                'transfer needs a surrogate detector: pass --source CONFIG CHECKPOINT, or set '
                'sources=[dict(config=..., checkpoint=...)]'
            )
        self.noise = noise

    def get_step_size(self, step: int) -> float:
        """Return the linearly decreasing step size."""
        progress = step / max(1, self.steps - 1)
        return _INITIAL_STEP_SIZE + (_FINAL_STEP_SIZE - _INITIAL_STEP_SIZE) * progress

    def compute_gradient(self, search: Search, x: Tensor, progress: float | None = None) -> Tensor:
        """Return the gradient of a new random variant of the surrogate."""
        budget = search.budget
        samples = torch.stack([
            torch.randn(SAMPLE_COUNT, generator=budget.get_generator(index), device=budget.device)
            for index in range(len(x))
        ])  # fmt: skip
        objective = NoisyNetworkObjective(search.objective, self.noise * samples)
        return super().compute_gradient(search.with_objective(objective), x, progress)
