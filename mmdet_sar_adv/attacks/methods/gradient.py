"""The gradient ascent loop, and the attacks that are settings of it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import ATTACKS
from ...threats.norms import normalize
from ..base import Attack
from ..search import Search

_MID_GREY = 127.5  # SI-NI's authors scale images in [-1, 1] towards 0
# A shorter attack stops early in the schedule of its objective, and does not compress it.
_MIN_SCHEDULE_STEPS = 6


def get_pgd_relative_step_size(steps: int) -> float:
    """Return the step size of PGD as a fraction of ``eps``."""
    return min(1, max(0.25, 2.5 / steps))


def _blur(gradient: Tensor, size: int) -> Tensor:
    """Convolve with a normalised Gaussian that spans three sigmas on each side."""
    kernel = (-torch.linspace(-3, 3, size, device=gradient.device).square() / 2).softmax(0)
    planes = gradient.flatten(0, 1)[:, None]
    for shape in ((1, 1, size, 1), (1, 1, 1, size)):
        planes = F.conv2d(planes, kernel.view(shape), padding='same')
    return planes.view_as(gradient)


class GradientAttack(Attack):
    """Steepest ascent within the budget. A subclass overrides defaults in ``defaults``.

    Args:
        steps: The number of steps.
        step_size: In the unit of ``eps``. By default ``eps / steps``.
        random_start: Start at a random point in this fraction of the budget; True is all of it.
        momentum: The decay of the sum of L1-normalised gradients.
        nesterov: Evaluate each gradient one momentum step ahead.
        scales: Sum the gradient over this many copies, each with half the contrast about mid-grey.
        kernel_size: Blur the gradient with a Gaussian of this odd size.
        **kwargs: See :class:`Attack`.
    """

    defaults: dict[str, Any] = {}

    def __init__(
        self,
        steps: int | None = None,
        step_size: float | None = None,
        random_start: float | None = None,
        momentum: float | None = None,
        nesterov: bool | None = None,
        scales: int | None = None,
        kernel_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

        def get_setting(name: str, value: Any, default: Any) -> Any:
            return self.defaults.get(name, default) if value is None else value

        self.steps = get_setting('steps', steps, 10)
        self.random_start = get_setting('random_start', random_start, False)
        self.momentum = get_setting('momentum', momentum, 0)
        self.nesterov = get_setting('nesterov', nesterov, False)
        self.scales = get_setting('scales', scales, 1)
        self.kernel_size = get_setting('kernel_size', kernel_size, 1)
        for name in ('steps', 'scales', 'kernel_size'):
            check_number(name, getattr(self, name), minimum=1, integer=True)
        check_number('momentum', self.momentum)
        check_number('random_start', self.random_start, maximum=1)
        if self.kernel_size % 2 == 0:
            raise InputError(f'kernel_size={self.kernel_size}: must be odd')
        if self.scales > 1:
            self.version = 3
        self.relative_step_size = self.threat.to_relative_step_size(step_size)

    @property
    def gradient_evaluation_count(self) -> float:
        """Each step evaluates ``scales`` gradients."""
        return super().gradient_evaluation_count * self.scales

    def get_step_size(self, step: int) -> float:
        """Return the default size of ``step`` as a fraction of ``eps``."""
        return 1 / self.steps

    def compute_gradient(self, search: Search, x: Tensor, progress: float | None = None) -> Tensor:
        """Return the gradient at ``x``, summed over the scales and blurred."""
        gradient = search.gradient(x, progress)[1]
        for scale in (0.5**exponent for exponent in range(1, self.scales)):
            gradient += scale * search.gradient(_MID_GREY + scale * (x - _MID_GREY), progress)[1]
        return _blur(gradient, self.kernel_size) if self.kernel_size > 1 else gradient

    def search(self, search: Search) -> Tensor:
        """Ascend from the clean images or from a random point."""
        budget = search.budget
        start = budget.random_point(self.random_start) if self.random_start else budget.clean
        return self.ascend(search, start)

    def ascend(self, search: Search, x: Tensor) -> Tensor:
        """Take all steps from ``x``."""
        budget, velocity = search.budget, torch.zeros_like(x)
        for step in range(self.steps):
            size, lookahead = self.relative_step_size or self.get_step_size(step), x
            if self.nesterov:
                # Each gradient is scaled to a mean of 1, as in the authors' code.
                count = budget.mask.sum((1, 2, 3), True) * x.shape[1]
                lookahead = x + size * self.momentum * budget.scale_update(velocity * count)
            progress = step / max(_MIN_SCHEDULE_STEPS, self.steps - 1)
            gradient = self.compute_gradient(search, lookahead, progress)
            # In place and freed early: for a large scene, each tensor is hundreds of megabytes.
            velocity.mul_(self.momentum).add_(normalize(gradient, 1) if self.momentum else gradient)
            del gradient
            search.log.penultimate = x if 0 < step == self.steps - 1 else None
            x = budget.step(x, velocity, size)
        return x


@ATTACKS.register_module()
class FGSM(GradientAttack):
    """One step of ``eps`` (Goodfellow et al., arXiv 1412.6572).

    With ``random_start=True, step_size=1.25 * eps`` it is the attack of Fast adversarial training.

    Example:
        >>> attack = dict(type='FGSM', eps=4)
    """

    accepts_steps = False
    defaults = dict(steps=1)


@ATTACKS.register_module()
class BIM(GradientAttack):
    """Ten steps of ``eps / steps`` (Kurakin et al., arXiv 1607.02533)."""


@ATTACKS.register_module()
class PGD(GradientAttack):
    """Ten steps from a random start (Madry et al., arXiv 1706.06083).

    A step is ``2.5 * eps / steps``, kept between a quarter of ``eps`` and all of it. The start is
    within a quarter of ``eps``: ten steps do not recover from a start anywhere in the budget.

    Example:
        >>> attack = dict(type='PGD', eps=2, steps=10)
    """

    defaults = dict(random_start=0.25)

    def get_step_size(self, step: int) -> float:
        """Return the constant step size."""
        return get_pgd_relative_step_size(self.steps)


@ATTACKS.register_module()
class MI(GradientAttack):
    """BIM with a momentum of 1 (Dong et al., arXiv 1710.06081)."""

    defaults = dict(momentum=1)


@ATTACKS.register_module()
class NI(GradientAttack):
    """MI with Nesterov's look-ahead (Lin et al., arXiv 1908.06281)."""

    defaults = dict(momentum=1, nesterov=True)


@ATTACKS.register_module()
class SINI(GradientAttack):
    """NI over five copies of halving contrast (Lin et al.), at five times the cost."""

    defaults = dict(momentum=1, nesterov=True, scales=5)


@ATTACKS.register_module()
class TIM(GradientAttack):
    """MI on a gradient blurred over 15 by 15 pixels (Dong et al., arXiv 1904.02884)."""

    defaults = dict(momentum=1, kernel_size=15)
