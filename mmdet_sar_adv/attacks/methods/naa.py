"""The noise-adaptive attack."""

from typing import Any

import torch
from torch import Tensor

from ...errors import check_number
from ...registry import ATTACKS
from ...threats.norms import normalize
from ..base import Attack
from ..search import BestIterate, Search

_MOMENTUM, _DECAY = 0.6, 0.9


@ATTACKS.register_module()
class NAA(Attack):
    """The noise-adaptive attack on SAR ship detectors. The constants are ours, not its paper's.

    Args:
        steps: Adaptive gradient steps that find the guide.
        step_size: Their learning rate, in the unit of ``eps``. By default ``4 * eps / steps``,
            and at most ``eps``.
        rounds: The number of rounds that screen noise and pull towards the guide.
        samples: Gaussian noises drawn in each round; the one with the highest loss is kept.
        spread: Their standard deviation, as a fraction of ``eps``.
        alpha: The weight of the noise that is kept.
        phi: The fraction of the distance to the guide that each round covers.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='NAA', eps=4)
    """

    def __init__(
        self,
        steps: int = 10,
        step_size: float | None = None,
        rounds: int = 3,
        samples: int = 3,
        spread: float = 0.3,
        alpha: float = 1.0,
        phi: float = 0.8,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        for name, count in dict(steps=steps, rounds=rounds, samples=samples).items():
            check_number(name, count, minimum=1, integer=True)
        check_number('spread', spread)
        check_number('alpha', alpha)
        check_number('phi', phi, maximum=1)
        self.steps, self.rounds, self.samples = steps, rounds, samples
        self.learning_rate = self.threat.to_relative_step_size(step_size) or min(1, 4 / steps)
        self.spread, self.alpha, self.phi = spread, alpha, phi

    @property
    def gradient_evaluation_count(self) -> float:
        """The steps to the guide, and a forward pass for each noise sample."""
        return super().gradient_evaluation_count + self.rounds * self.samples / 2

    def compute_guide(self, search: Search) -> Tensor:
        """Ascend by the momentum over the root of the recent squared gradients (eq. 6 to 8)."""
        budget = search.budget
        x, mean, square = budget.clean, torch.zeros(()), torch.zeros(())
        for step in range(1, self.steps + 1):
            gradient = normalize(search.gradient(x)[1])
            mean = _MOMENTUM * mean + (1 - _MOMENTUM) * gradient
            square = _DECAY * square + (1 - _DECAY) * gradient.square()
            root = (square / (1 - _DECAY**step)).sqrt() + 1e-12
            x = budget.project(
                x + self.learning_rate * budget.scale_update(mean / (1 - _MOMENTUM**step) / root)
            )
        return x

    def screen_noise(self, search: Search, x: Tensor) -> Tensor:
        """Return the noise sample with the highest loss for each image (eq. 9 and 10)."""
        budget, best = search.budget, BestIterate(torch.zeros_like(x))
        for _ in range(self.samples):
            noise = self.spread * budget.scale_update(budget.draw_noise()) * budget.mask
            best.update(noise, search.value(x + noise))
        return best.x

    def search(self, search: Search) -> Tensor:
        """Compute the guide, then alternate screening and pulling."""
        guide, x = self.compute_guide(search), search.budget.clean
        for _ in range(self.rounds):
            noisy = x + self.alpha * self.screen_noise(search, x)
            x = search.budget.project(noisy + self.phi * (guide - noisy))  # equation 11
        return x
