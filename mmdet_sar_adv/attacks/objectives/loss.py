"""The training loss as an objective."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...errors import InputError
from ...registry import OBJECTIVES
from ...structures import Instances
from .base import Objective

if TYPE_CHECKING:
    from ...victims import DifferentiableBatch


@OBJECTIVES.register_module()
class Loss(Objective):
    """The detector's training loss, with frozen statistics.

    Args:
        terms: Keep only the terms whose names contain one of these, such as ``('cls',)``.
    """

    def __init__(self, terms: Sequence[str] | str | None = None) -> None:
        self.terms = (terms,) if isinstance(terms, str) else tuple(terms or ())

    def __call__(self, batch: 'DifferentiableBatch', pixels: Tensor, targets: Instances) -> Tensor:
        """Return the (N,) sum of the selected terms."""
        losses = batch.compute_losses(pixels)
        return torch.stack([losses[name] for name in self.select_terms(list(losses))]).sum(0)

    def select_terms(self, names: list[str]) -> list[str]:
        """Return the ``names`` of the terms to sum."""
        for term in self.terms:
            if not any(term in name for name in names):
                raise InputError(f'No loss term matches {term!r}. There are: {", ".join(names)}')
        return [name for name in names if any(term in name for term in self.terms or ('',))]
