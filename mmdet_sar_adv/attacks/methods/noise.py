"""Random perturbations: the baselines that an attack must outperform."""

from typing import Any

from torch import Tensor

from ...errors import check_number
from ...registry import ATTACKS
from ..base import Attack
from ..search import Search


@ATTACKS.register_module()
class Noise(Attack):
    """Additive noise, uniform over the budget. It needs no model.

    Example:
        >>> attack = dict(type='Noise', eps=4)
    """

    access = 'none'

    def search(self, search: Search) -> Tensor:
        """Sample a point of the budget."""
        return search.budget.random_point()


@ATTACKS.register_module()
class Speckle(Attack):
    """Multiplicative noise, as from averaging ``looks`` looks, clipped to the budget.

    Example:
        >>> attack = dict(type='Speckle', eps=1, norm='db')
    """

    access = 'none'

    def __init__(self, looks: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number('looks', looks, minimum=1, maximum=1000, integer=True)
        self.looks = looks

    def search(self, search: Search) -> Tensor:
        """Multiply the amplitude by a draw of speckle."""
        return search.budget.clean * search.budget.draw_speckle(self.looks)
