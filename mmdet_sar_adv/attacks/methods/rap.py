"""Robust adversarial perturbation of the RPN."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import ATTACKS
from ...threats.norms import clip_l2_norm, compute_norms, normalize
from ..base import Attack
from ..search import Search

_UNBOUNDED_EPS = 255


@ATTACKS.register_module()
class RAP(Attack):
    """Robust adversarial perturbation of the RPN (Li et al., arXiv 1809.05962).

    Steps follow the L2-normalised gradient until no positive proposal remains. At the PSNR floor
    they continue along it, where the paper stops. As published, only that floor bounds the
    perturbation, unless ``eps`` is given.

    Args:
        losses: ``'label'``, ``'shape'`` or both.
        psnr: The floor in decibels, over all channels and after rounding, or None.
        steps: The maximum number of steps.
        step_size: The root mean square of a step, in the unit of ``eps``. By default a step is
            ``5 / steps`` of the largest L2 norm that is allowed.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='RAP', psnr=30, losses=('label', 'shape'))
    """

    default_eps, version = _UNBOUNDED_EPS, 3

    def __init__(
        self,
        losses: Sequence[str] | None = None,
        psnr: float | None = 30,
        steps: int = 20,
        step_size: float | None = None,
        **kwargs: Any,
    ) -> None:
        if losses is not None and kwargs.get('objective'):
            raise InputError('RAP takes losses or an objective, not both')
        self.default_objective = 'rap' if losses is None else dict(type='RAP', losses=losses)
        super().__init__(**kwargs)
        is_capped = (self.threat.eps, self.threat.norm) != (_UNBOUNDED_EPS, 'linf')
        if psnr is None and not is_capped:
            raise InputError('RAP with psnr=None needs an eps below 255, or nothing bounds it')
        check_number('steps', steps, minimum=1, integer=True)
        if psnr is not None:
            check_number('psnr', psnr)
        self.psnr, self.steps, self.step_size = psnr, steps, step_size
        if is_capped:
            self.threat.to_relative_step_size(step_size)  # detects a fraction of 255
        check_number('step_size', step_size or 0)

    def describe_threat(self) -> dict:
        """Add the PSNR floor."""
        return super().describe_threat() | ({} if self.psnr is None else dict(min_psnr=self.psnr))

    def search(self, search: Search) -> Tensor:
        """Take L2-normalised steps above the PSNR floor."""
        budget = search.budget
        x, limit = budget.clean, budget.radius
        if self.psnr is not None:
            counts = x.new_tensor([x.shape[1] * s.size[0] * s.size[1] for s in budget.scenes])
            floor = 255 * 10 ** (-self.psnr / 20) * counts.sqrt().view_as(limit) * (1 - 1e-6)
            limit = torch.minimum(limit, floor)
        length = 5 / self.steps * limit
        if self.step_size:
            length = self.step_size / self.threat.eps * budget.radius
        for _ in range(self.steps):
            gradient = search.gradient(x)[1]
            search.log.penultimate = x
            if budget.device.type == 'cpu' and not gradient.any():
                break
            x = budget.project(x + length * normalize(gradient))
            x = budget.clean + clip_l2_norm(x - budget.clean, limit)
        return budget.round_within(x, torch.minimum(limit, compute_norms(x - budget.clean)))
