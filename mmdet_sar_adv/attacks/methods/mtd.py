"""The attack of multi-task adversarial training."""

from typing import Any

from torch import Tensor

from ...errors import InputError
from ...registry import ATTACKS
from ..objectives import Loss
from ..search import BestIterate, Search
from .gradient import PGD

# Parts of the names of MMDetection's loss terms that concern scores rather than coordinates.
_SCORE_TERMS = ('cls', 'conf', 'obj', 'heatmap', 'centerness')


class _TaskLoss(Loss):
    def __init__(self, is_score_task: bool) -> None:
        self.is_score_task = is_score_task

    def select_terms(self, names: list[str]) -> list[str]:
        terms = [name for name in names if any(map(name.count, _SCORE_TERMS)) == self.is_score_task]
        if not terms:
            raise InputError(f'mtd needs class and box terms, and the loss has {", ".join(names)}')
        return terms


@ATTACKS.register_module()
class MTD(PGD):
    """The attack of multi-task adversarial training (Zhang and Wang, arXiv 1907.10310).

    One example comes from the class loss and one from the box loss. For each image, the one with
    the higher ``objective`` is kept: by default, the total training loss.

    Example:
        >>> attack = dict(type='MTD', eps=4, steps=1)
    """

    defaults: dict[str, Any] = dict(steps=1, random_start=1)

    @property
    def gradient_evaluation_count(self) -> float:
        """Two attacks and their evaluation."""
        return 2 * super().gradient_evaluation_count + 1

    def search(self, search: Search) -> Tensor:
        """Attack each task, and return the stronger result for each image."""
        best = BestIterate(search.budget.clean)
        for is_score_task in (True, False):
            x = super().search(search.with_objective(_TaskLoss(is_score_task)))
            best.update(x, search.value(x))
        search.log.penultimate = None
        return best.x
