"""Carlini and Wagner's L2 attack."""

import math
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import ATTACKS
from ...threats.norms import compute_norms, expand_to_nchw
from ..base import Attack
from ..objectives import Margin
from ..search import BestIterate, Search

_EPSILON = 1e-20


@ATTACKS.register_module()
class CW(Attack):
    """Carlini and Wagner's L2 attack (arXiv 1608.04644): the smallest change that causes an error.

    A detector errs when it reports no ship, and a classifier when it predicts another class. Adam
    minimises ``|delta / 255|^2 + c * margin`` through a tanh that spans the budget, and bisection
    finds ``c`` for each image. If no ``c`` succeeds, the smallest margin is kept.

    Args:
        steps: Adam steps for each ``c``: by default 10 for a detector, and 30 for a classifier.
        searches: The number of values of ``c``: by default 3, and 10 with a target.
        c: The first value. By default 0.1 for a detector; a classifier's follows its gradient.
        target: For a classifier, the class index to reach, or ``'next'``. A target is far harder
            to reach, so each search then continues from the best point so far.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='CW', eps=255, target=3)
    """

    default_objective = 'margin'

    def __init__(
        self,
        steps: int | None = None,
        searches: int | None = None,
        c: float | None = None,
        target: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        if target is not None:
            if kwargs.get('objective'):
                raise InputError('cw takes a target or an objective, not both')
            kwargs['objective'] = dict(type='Margin', target=target)
        super().__init__(**kwargs)
        if steps is not None:
            check_number('steps', steps, minimum=1, integer=True)
        self.is_targeted = isinstance(self.objective, Margin) and self.objective.target is not None
        searches = (10 if self.is_targeted else 3) if searches is None else searches
        check_number('searches', searches, minimum=1, integer=True)
        check_number('c', c or 0)
        self.steps, self.searches, self.c = steps, searches, c

    @property
    def gradient_evaluation_count(self) -> float:
        """The steps of all searches, for a detector."""
        return self.get_step_count(is_classifier=False) * self.searches * max(1, len(self.sources))

    def get_step_count(self, is_classifier: bool) -> int:
        """Return the number of steps for each ``c``."""
        return self.steps or (30 if is_classifier else 10)

    def search(self, search: Search) -> Tensor:
        """Bisect ``c``, and return the smallest successful perturbation of each image."""
        budget, steps = search.budget, self.get_step_count(search.victim.is_classifier)
        best, half_range = BestIterate(budget.clean), (budget.upper - budget.lower) / 2
        # Under L2 a pixel may span its whole range, so scale to the budget of an average one.
        fraction = (budget.radius / compute_norms(half_range).clamp(min=1e-6)).clamp(max=1)
        rate = max_rate = 10 / steps * fraction
        c = half_range.new_full((len(half_range),), 0.1)
        if search.victim.is_classifier:
            # For a linear margin, this multiple of the gradient would reach the boundary.
            value, gradient = search.gradient(budget.clean)
            multiple = -expand_to_nchw(value) / (compute_norms(gradient).square() + _EPSILON)
            c = 8 * multiple.flatten() / 255**2
            levels = (multiple * compute_norms(gradient, math.inf)).clamp(1, 4)
            rate = rate.minimum(
                10 / steps * levels / (compute_norms(half_range, math.inf) + _EPSILON)
            )
        c = c if self.c is None else torch.full_like(c, self.c)
        lower, upper = torch.zeros_like(c), torch.full_like(c, torch.inf)
        for _ in range(self.searches):
            succeeded = self._minimize(search, steps, c, rate, best)
            lower, upper = lower.where(succeeded, c), c.where(succeeded, upper)
            c = torch.where(upper.isinf(), c * 10, (lower + upper) / 2)
            rate = torch.where(expand_to_nchw(upper.isinf()), max_rate.minimum(2 * rate), rate)
        return best.x

    def _minimize(
        self, search: Search, steps: int, c: Tensor, rate: Tensor, best: BestIterate
    ) -> Tensor:
        budget = search.budget
        center, half_range = (budget.upper + budget.lower) / 2, (budget.upper - budget.lower) / 2
        # Start 0.2 levels inside the bounds, where tanh still has a slope.
        limit = (1 - 0.2 / half_range).clamp(min=0)
        start = best.x if self.is_targeted else budget.clean
        w = ((start - center) / half_range.clamp(min=1e-6)).clamp(-limit, limit).atanh()
        update, scale, succeeded = torch.zeros_like(w), None, torch.zeros_like(c, dtype=torch.bool)
        # Adam's default epsilon would move all pixels equally, which takes hundreds of steps to
        # undo. This one, on a gradient scaled to 1, leaves the unimportant pixels nearly unchanged.
        adam = torch.optim.Adam([update], lr=1, betas=(0.7, 0.99), eps=0.2)
        for step in range(steps + 1):
            tanh = (w + rate * update).tanh()
            x = budget.round(center + half_range * tanh)  # success must survive rounding
            value, gradient = (search.value(x), x) if step == steps else search.gradient(x)
            succeeded |= value == 0
            closeness = 1 / (1 + compute_norms(x - budget.clean).flatten())
            best.update(x, torch.where(value == 0, closeness, value))
            if step < steps:
                delta = center + half_range * tanh - budget.clean
                x_gradient = 2 * delta / 255**2 - expand_to_nchw(c) * gradient
                w_gradient = x_gradient * half_range * (1 - tanh.square())
                scale = compute_norms(w_gradient, math.inf) + _EPSILON if scale is None else scale
                update.grad = w_gradient / scale
                adam.step()
        return succeeded
