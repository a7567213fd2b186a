"""The attack that hides ships."""

from typing import Any

import torch
from torch import Tensor

from ...errors import check_number
from ...registry import ATTACKS
from ...threats.norms import expand_to_nchw, normalize
from ..base import Attack
from ..search import BestIterate, Search
from .rank import RankAttack

_INITIAL_STEP_SIZE = 1.5


@ATTACKS.register_module(name='Hide')
class HideAttack(Attack):
    """Lowers every box that touches a ship below the operating threshold.

    ``rank`` also counts a misplaced box as a success, although an operator would see its ship.
    This attack takes the steps of ``rank`` on the ``hide`` objective, and returns the best iterate.
    An image stops changing once all its ships are hidden.

    Args:
        steps: The maximum number of steps.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='Hide', eps=8, objective=dict(type='Hide', score=0.3))
    """

    default_objective, version = 'hide', 1

    def __init__(self, steps: int = 40, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number('steps', steps, minimum=1, integer=True)
        self.steps, self._schedule = steps, RankAttack(steps)
        self._schedule.initial_step_size = _INITIAL_STEP_SIZE

    def search(self, search: Search) -> Tensor:
        """Take steps until the objective of every image is 0."""
        budget, x = search.budget, search.budget.clean
        velocity, best = torch.zeros_like(x), BestIterate(x)
        for step in range(self.steps):
            value, gradient = search.gradient(rounded := budget.round(x))
            best.update(rounded, value)
            search.log.penultimate = best.x
            if budget.device.type == 'cpu' and not best.value.any():
                return best.x  # on a GPU, the check would synchronise
            velocity = self._schedule.momentum * velocity + normalize(gradient, 1)
            size = self._schedule.get_step_size(step)
            x = budget.step(x, velocity * expand_to_nchw(best.value != 0), size)
        best.update(rounded := budget.round(x), search.value(rounded))
        return best.x
