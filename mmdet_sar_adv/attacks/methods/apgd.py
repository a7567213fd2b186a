"""Auto-PGD."""

import math
from typing import Any

import torch
from torch import Tensor

from ...errors import check_choice, check_number
from ...registry import ATTACKS
from ...threats.norms import expand_to_nchw
from ..base import Attack
from ..search import BestIterate, Search


def get_checkpoint_iterations(steps: int) -> list[int]:
    """Return the iterations after which the step size may halve."""
    percent, gap, iterations = 22, 22, set()
    while percent < 100:
        iterations.add(math.ceil(percent * steps / 100))
        gap = max(gap - 3, 6)
        percent += gap
    return sorted(iterations)


@ATTACKS.register_module()
class APGD(Attack):
    """Auto-PGD (Croce and Hein, arXiv 2003.01690), with a step size and best point for each image.

    Its objective is ``rank`` unless another is given.

    Args:
        steps: The number of steps of each run.
        restarts: The number of runs. Each image keeps the best point of any.
        random_start: Start each run at a random point of the budget, as the authors do.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='APGD', eps=4, steps=20, objective='loss')
    """

    default_objective, version = 'rank', 3

    def __init__(
        self, steps: int = 10, restarts: int = 1, random_start: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_number('steps', steps, minimum=1, integer=True)
        check_number('restarts', restarts, minimum=1, integer=True)
        check_choice('random_start', random_start, (True, False))
        self.steps, self.restarts, self.random_start = steps, restarts, random_start

    @property
    def gradient_evaluation_count(self) -> float:
        """The steps of all runs."""
        return self.restarts * super().gradient_evaluation_count

    def search(self, search: Search) -> Tensor:
        """Return the best iterate of each image."""
        budget, best = search.budget, BestIterate(search.budget.clean)
        for _ in range(self.restarts):
            run = self._ascend(search, budget.random_point() if self.random_start else budget.clean)
            search.log.penultimate = best.x if self.restarts > 1 else search.log.penultimate
            best.update(run.x, run.value)
        return best.x

    def _ascend(self, search: Search, x: Tensor) -> BestIterate:
        budget, checkpoint_iterations = search.budget, get_checkpoint_iterations(self.steps)
        previous = x
        value, gradient = search.gradient(x)
        best, best_gradient = BestIterate(x), gradient
        best.update(x, value)
        size, improvement_count = torch.full_like(value, 2), torch.zeros_like(value)
        halved, checkpoint_value, checkpoint = torch.zeros_like(value, dtype=torch.bool), value, 0

        for step in range(1, self.steps + 1):
            target = budget.step(x, gradient, expand_to_nchw(size))
            if step > 1:
                target = budget.project(x + 0.75 * (target - x) + 0.25 * (x - previous))
            previous, x, previous_value = x, target, value
            if step == self.steps:
                search.log.penultimate = best.x
                best.update(x, search.value(x))
                break
            value, gradient = search.gradient(x)
            improvement_count += value > previous_value
            best_gradient = gradient.where(expand_to_nchw(best.update(x, value)), best_gradient)
            if step in checkpoint_iterations:
                is_stalled = ~halved & (best.value <= checkpoint_value)
                halved = (improvement_count < 0.75 * (step - checkpoint)) | is_stalled
                size, value = (size / 2).where(halved, size), best.value.where(halved, value)
                x = best.x.where(expand_to_nchw(halved), x)
                gradient = best_gradient.where(expand_to_nchw(halved), gradient)
                improvement_count, checkpoint_value, checkpoint = 0 * size, best.value, step
        return best
