"""Dense adversary generation."""

import math
from typing import Any

from torch import Tensor

from ...errors import check_number
from ...registry import ATTACKS
from ...threats.norms import normalize
from ..base import Attack
from ..search import Search


@ATTACKS.register_module()
class DAG(Attack):
    """Dense adversary generation (Xie et al., arXiv 1703.08603).

    Each step moves the boxes that are still correct towards the background, until none remains.

    Args:
        steps: The maximum number of steps.
        step_size: The largest change to a pixel in one step, in grey levels. The default,
            ``75 / steps``, goes as far as the paper's 150 steps of 0.5.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='DAG', eps=4, steps=150)
    """

    default_objective = dict(type='Margin', iou=0.1)

    def __init__(self, steps: int = 20, step_size: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number('steps', steps, minimum=1, integer=True)
        self.steps, self.step_size = steps, 75 / steps if step_size is None else step_size
        check_number('step_size', self.step_size)

    def search(self, search: Search) -> Tensor:
        """Take steps of constant L-inf size."""
        x = search.budget.clean
        for _ in range(self.steps):
            gradient = search.gradient(x)[1]
            search.log.penultimate = x
            if search.budget.device.type == 'cpu' and not gradient.any():
                break  # later steps change nothing; on a GPU, the check would synchronise
            x = search.budget.project(x + self.step_size * normalize(gradient, math.inf))
        return x
