"""Gradient ascent on the ``rank`` objective."""

from ...registry import ATTACKS
from .gradient import GradientAttack


@ATTACKS.register_module(name='Rank')
class RankAttack(GradientAttack):
    """Sign steps with momentum on the ``rank`` objective, which lowers AP directly.

    The first step is twice ``eps``, so that any pixel can cross its whole range. The step size
    then decreases linearly to ``3 * eps / steps``.

    Example:
        >>> attack = dict(type='Rank', eps=4, steps=10)
    """

    default_objective = 'rank'
    defaults = dict(momentum=0.6)
    initial_step_size = 2.0

    def get_step_size(self, step: int) -> float:
        """Return the linearly decreasing step size."""
        first = self.initial_step_size
        return first + (min(first, 3 / self.steps) - first) * step / max(1, self.steps - 1)
