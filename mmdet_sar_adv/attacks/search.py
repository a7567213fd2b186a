"""The state of one attack on one batch."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..structures import Instances
from ..threats import Budget
from ..threats.norms import compute_norms, expand_to_nchw
from ..victims.tiling import TiledModel
from .objectives import Objective

if TYPE_CHECKING:
    from ..victims import Victim


@dataclass
class SearchLog:
    """What a search records beside its result. The masks are (N,) booleans on the device."""

    had_gradient: Tensor
    lacked_gradient: Tensor
    had_nan: Tensor
    query_count: int = 0  # for each image
    candidates: list[Tensor] = field(default_factory=list)
    penultimate: Tensor | None = None
    skipped_stages: list[str] = field(default_factory=list)

    @property
    def invalid_gradient(self) -> Tensor:
        """Whether each image's gradient was ever not finite, or always zero."""
        return self.had_nan | (self.lacked_gradient & ~self.had_gradient)


class Search:
    """An objective on a batch, as a function of the parameters of a budget.

    Args:
        victim: The attacked model; None for an attack that needs none.
        budget: The set to search.
        objective: The objective to maximise.
        model: The white-box model that prepares the batch; None for an attack without gradients.
        network: The network that the attack has trained, if any.
    """

    def __init__(
        self,
        victim: 'Victim',
        budget: Budget,
        objective: Objective,
        model: Any = None,
        network: nn.Module | None = None,
    ) -> None:
        self.victim, self.budget, self.objective = victim, budget, objective
        self.model, self.network, self.is_tiled = model, network, isinstance(model, TiledModel)
        self.targets = Instances.from_scenes(budget.scenes, budget.device)
        if model and victim.is_class_agnostic:
            self.targets = replace(self.targets, labels=torch.zeros_like(self.targets.labels))
        self.batch: Any = None
        if model and not self.is_tiled:
            self.batch = model.prepare_batch(budget.images, self.targets)
        self._is_perturbable = budget.mask.amax((1, 2, 3)) > 0
        self.log = self.create_log()

    def create_log(self) -> SearchLog:
        """Return an empty log for this batch."""
        mask = torch.zeros_like(self._is_perturbable)
        return SearchLog(mask, mask.clone(), mask.clone())

    def with_objective(self, objective: Objective) -> 'Search':
        """Return a search with another objective that shares the batch and the log."""
        search = copy.copy(self)
        search.objective = objective
        return search

    def with_budget(self, budget: Budget) -> 'Search':
        """Return a search of other parameters of the same images that shares the batch and log."""
        search = copy.copy(self)
        search.budget = budget
        return search

    def select(self, indices: list[int]) -> 'Search':
        """Return a search of the images at ``indices``, with a log of its own."""
        return Search(self.victim, self.budget.select(indices), self.objective, self.model)

    def evaluate(self, objective: Objective, x: Tensor) -> Tensor:
        """Return the (N,) ``objective`` at ``x``, attached to the graph."""
        pixels, budget = self.budget.render(x), self.budget
        if self.is_tiled:
            return self.model.sum_over_tiles(objective, budget.scenes[0], budget.images, pixels)
        return objective(self.batch, pixels, self.targets)

    @torch.no_grad()
    def value(self, x: Tensor) -> Tensor:
        """Return the (N,) objective at ``x``."""
        return self.evaluate(self.objective, x)

    def gradient(self, x: Tensor, progress: float | None = None) -> tuple[Tensor, Tensor]:
        """Return the (N,) objective at ``x`` and its gradient by ``x``, without a host read.

        Args:
            x: The parameters, shaped like ``budget.clean``.
            progress: The position in the objective's schedule, from 0 to 1.
        """
        objective = self.objective if progress is None else self.objective.at_progress(progress)
        with torch.enable_grad():
            x, gradient = x.detach().requires_grad_(), None
            if (value := self.evaluate(objective, x)).requires_grad:
                (gradient,) = torch.autograd.grad(value.sum(), x, allow_unused=True)
        gradient = torch.zeros_like(x) if gradient is None else gradient * self.budget.mask
        value, magnitude = value.detach(), compute_norms(gradient, math.inf).flatten()
        self.log.had_nan |= ~magnitude.isfinite()
        self.log.had_gradient |= magnitude > 0
        # An objective of exactly 0 had nothing to act on.
        self.log.lacked_gradient |= (magnitude == 0) & (value != 0) & self._is_perturbable
        return value, gradient.nan_to_num_(0, 0, 0)


class BestIterate:
    """The parameters ``x`` with the highest ``value`` so far, for each image."""

    def __init__(self, x: Tensor) -> None:
        self.x, self.value = x, x.new_full((len(x),), -torch.inf)

    def update(self, x: Tensor, value: Tensor) -> Tensor:
        """Keep ``x`` for the images that it improves, and return their (N,) mask."""
        improved = value > self.value
        self.x = torch.where(expand_to_nchw(improved), x, self.x)
        self.value = torch.where(improved, value, self.value)
        return improved
