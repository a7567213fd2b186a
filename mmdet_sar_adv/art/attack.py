"""ART's evasion attacks as attacks of this package."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..attacks import Attack, Search
from ..attacks.methods.gradient import get_pgd_relative_step_size
from ..errors import InputError
from ..registry import ATTACKS
from ..seeds import seed_global_rng
from ..victims import Victim


@ATTACKS.register_module()
class ART(Attack):
    """Runs a class of ``art.attacks.evasion``, and projects its result into the budget.

    Args:
        attack: The name of the class.
        steps: Its ``max_iter``.
        options: Its other settings. ``eps`` and ``norm`` come from the threat model.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='ART', attack='MomentumIterativeMethod', options=dict(decay=0.9))
    """

    def __init__(
        self,
        attack: str = 'ProjectedGradientDescent',
        steps: int = 10,
        options: dict | None = None,
        **kwargs: Any,
    ) -> None:
        from art.attacks import evasion  # takes seconds

        super().__init__(**{**kwargs, 'batch_size': 1})  # ART would include the batch's padding
        self.attack_class: Any = getattr(evasion, attack, None)
        if not isinstance(self.attack_class, type):
            raise InputError(f'art.attacks.evasion has no attack named {attack!r}')
        if hasattr(self.attack_class, 'apply_patch'):
            raise InputError(
                f'{attack} makes a patch, not a bounded perturbation: run it on MMDetEstimator'
            )
        parameters, norm = inspect.signature(self.attack_class).parameters, self.threat.norm
        if norm == 'db' or (norm == 'l2' and 'eps' in parameters and 'norm' not in parameters):
            raise InputError(
                f"ART's {attack} does not support norm={norm!r}. Use norm='linf', or "
                "attack='ProjectedGradientDescent' for norm='l2'"
            )
        self.steps, eps = steps, float(self.threat.eps)
        derived = dict(eps=eps, eps_step=eps * get_pgd_relative_step_size(steps), max_iter=steps)
        derived.update(norm=2 if norm == 'l2' else np.inf, verbose=False)
        self.options = {k: v for k, v in derived.items() if k in parameters} | dict(options or {})

    def _build_attack(self, victim: Victim, shape: tuple[int, ...]) -> Any:
        from art.exceptions import EstimatorError

        from .estimator import MMDetEstimator

        estimator = MMDetEstimator(victim, shape, objective=self.objective)
        try:
            return self.attack_class(estimator, **self.options)
        except (EstimatorError, TypeError, ValueError) as error:
            raise InputError(
                f"ART's {self.attack_class.__name__} refuses a detector or these options: {error}"
            ) from error

    def validate(self, victim: Victim) -> None:
        """Raise :class:`InputError` if ART refuses the estimator or the options."""
        super().validate(victim)
        if self.threat.eps:
            self._build_attack(victim, (1, 1, 1))

    def search(self, search: Search) -> Tensor:
        """Run ART's attack on the gradient of ``search``, which prepares the image only once."""
        clean, (scene,) = search.budget.clean, search.budget.scenes
        attack = self._build_attack(search.victim, tuple(clean.shape[1:]))
        attack.estimator.loss_gradient = lambda x, y, **_: (
            search.gradient(torch.from_numpy(x).to(clean))[1].cpu().numpy()
        )
        boxes, labels = scene.get_ground_truth()
        with seed_global_rng(search.budget.images.seeds[0], clean.device):
            x = attack.generate(clean.cpu().numpy(), np.array([dict(boxes=boxes, labels=labels)]))
        return torch.from_numpy(x).to(clean)
