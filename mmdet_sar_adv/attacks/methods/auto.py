"""The standard attack of the benchmark."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import ATTACKS
from ...structures import Instances
from ...structures.boxes import compute_nms_mask
from ...structures.geometry import compute_centers
from ...victims.protocols import UnsupportedLossError
from ..base import Attack
from ..objectives import Loss, Objective, Rank
from ..objectives.base import REPORTED_LOGIT, compute_target_iou
from ..objectives.rank import MATCH_IOU, SELECTION_OBJECTIVE
from ..search import BestIterate, Search
from .gradient import PGD
from .rank import RankAttack

# The first stages miss a ship in any way, by too large a box, and by too small a box.
_LOG_AREA_WEIGHTS = (0.0, 10.0, -10.0)
# A late stage skips the images that have this many false alarms above their best match.
_REFINEMENT_FALSE_POSITIVE_LIMIT, _PGD_FALSE_POSITIVE_LIMIT = 20, 3
_NMS_INPUT_COUNT = 1000


@dataclass
class _BoxScaleRankObjective(Objective):
    """``rank`` from ``start`` of its schedule, with (N, G) rewards for the area of each match."""

    log_area_weights: Tensor | None = None
    start: float = 0

    def at_progress(self, progress: float) -> Objective:
        return replace(self, start=self.start + (1 - self.start) * progress)

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        rank = Rank(progress=self.start)
        return rank.evaluate_per_object(candidates, targets, self.log_area_weights).sum(1)


def _build_voronoi_map(targets: Instances, values: Tensor, size: torch.Size) -> Tensor:
    """Return (N, 1, H, W): for each pixel, the entry of (N, G) ``values`` of the nearest object."""
    rows, columns = (torch.arange(length, device=values.device) for length in size)
    centers = compute_centers(targets.boxes).masked_fill(~targets.valid_mask[..., None], torch.inf)
    nearest = values[:, :1, None, None].expand(-1, 1, *size)
    distances = torch.full_like(nearest, torch.inf, dtype=torch.float32)
    for center, value in zip(centers.unbind(1), values.unbind(1), strict=True):
        x, y = center.T[..., None, None, None]
        distance = (columns - x).square() + (rows[:, None] - y).square()
        nearest = torch.where(distance < distances, value[:, None, None, None], nearest)
        distances = distances.minimum(distance)
    return nearest


def _count_false_positives_above_best_match(candidates: Instances, targets: Instances) -> Tensor:
    """Return (N,) counts among the reported boxes; infinite for an image without a match."""
    candidates = candidates.select_topk(_NMS_INPUT_COUNT)
    is_reported = candidates.masked_logits > REPORTED_LOGIT
    keep = compute_nms_mask(candidates.boxes, candidates.labels, is_reported, candidates.nms_iou)
    is_match = keep & (compute_target_iou(candidates, targets).amax(2) > MATCH_IOU)
    return torch.where(is_match, keep.cumsum(1) - 1.0, math.inf).amin(1)


class _Stages:
    """Evaluates the result of each stage, and tracks the best one for each image."""

    def __init__(self, search: Search) -> None:
        self.search, self.best = search, BestIterate(search.budget.clean)
        self.object_values: list[Tensor] = []
        self.false_positive_counts = torch.zeros_like(self.best.value)

    def record(self, x: Tensor) -> None:
        search = self.search
        candidates = search.batch.predict_candidates(search.budget.render(x))
        self.object_values.append(
            SELECTION_OBJECTIVE.evaluate_per_object(candidates, search.targets)
        )
        self.false_positive_counts = _count_false_positives_above_best_match(
            candidates, search.targets
        )
        self.best.update(x, self.object_values[-1].sum(1))
        search.log.candidates.append(x)

    def run_on_unbroken(self, stage: Callable[[Search, Tensor], Tensor], limit: int) -> None:
        """Continue from the last result on the images with under ``limit`` false positives."""
        log, x = self.search.log, self.search.log.candidates[-1]
        if indices := (self.false_positive_counts < limit).nonzero()[:, 0].tolist():
            subset, x = _Stages(self.search.select(indices)), x.clone()
            try:
                x[indices] = stage(subset.search, x[indices])
            except UnsupportedLossError as error:
                log.skipped_stages.append(f'pgd: {error}')
            subset.record(x[indices])
            values = self.best.value.clone()
            values[indices] = subset.best.value
            self.best.update(x, values)
            self.false_positive_counts[indices] = subset.false_positive_counts
            log.had_nan[indices] |= subset.search.log.had_nan
        log.candidates.append(x)


@ATTACKS.register_module()
class Auto(Attack):
    """The strongest attack, with nothing to tune.

    1. Three short attacks try three ways to miss a ship. The first is ``rank`` itself.
    2. Around each ship, the pixels of the attack that did best there are kept, and a long attack
       continues from that composite image.
    3. Images in which a match is still among the 20 best boxes get an attack with smaller steps.
    4. Those in which one is among the three best also get ``pgd``: where ships cannot be hidden,
       degrading their boxes lowers AP most.

    The result of every stage is a candidate. ``benchmark`` selects among them by the dataset's AP;
    elsewhere the ``rank`` objective selects, image by image.

    Args:
        steps: The number of steps of the first attack. The other stages scale with it.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='Auto', eps=4)
    """

    default_objective = 'rank'

    def __init__(self, steps: int = 10, **kwargs: Any) -> None:
        if kwargs.get('objective'):
            raise InputError('auto has its own objectives: use rank or apgd for another')
        super().__init__(**kwargs)
        check_number('steps', steps, minimum=1, integer=True)
        self.steps = steps

    @property
    def gradient_evaluation_count(self) -> float:
        """The first four stages, and the late ones on about half of the images."""
        return 5.1 * super().gradient_evaluation_count + 3

    def _run_rank_stage(
        self, search: Search, x: Tensor, objective: Objective, length: float, step_size: float = 2
    ) -> Tensor:
        attack = RankAttack(steps=max(1, round(length * self.steps)))
        attack.initial_step_size = step_size
        return search.budget.round(attack.ascend(search.with_objective(objective), x))

    def _run_refinement_stage(self, search: Search, x: Tensor) -> Tensor:
        return self._run_rank_stage(search, x, _BoxScaleRankObjective(start=0.4), 1, 0.6)

    def _run_pgd_stage(self, search: Search, x: Tensor) -> Tensor:
        return search.budget.round(PGD(self.steps).search(search.with_objective(Loss())))

    def _search_tiled_scene(self, search: Search) -> Tensor:
        first = self._run_rank_stage(search, search.budget.clean, self.objective, 1)
        search.log.candidates += [
            first,
            self._run_rank_stage(search, first, self.objective, 1.9, 1),
        ]
        best = BestIterate(first)
        for x in search.log.candidates:
            best.update(x, search.with_objective(SELECTION_OBJECTIVE).value(x))
        return best.x

    def search(self, search: Search) -> Tensor:
        """Run the stages. A tiled scene gets only ``rank`` and the long attack."""
        if search.is_tiled:
            return self._search_tiled_scene(search)
        budget, stages = search.budget, _Stages(search)
        ones = torch.ones_like(search.targets.logits)
        for weight in _LOG_AREA_WEIGHTS:
            objective = _BoxScaleRankObjective(weight * ones if weight else None)
            stages.record(
                self._run_rank_stage(search, budget.clean, objective, 0.6 if weight else 1)
            )

        best_stages = torch.stack(stages.object_values).argmax(0)
        stage_map = _build_voronoi_map(search.targets, best_stages, budget.clean.shape[2:])
        composite = torch.stack(search.log.candidates).gather(
            0, stage_map.expand_as(budget.clean)[None]
        )
        objective = _BoxScaleRankObjective(ones.new_tensor(_LOG_AREA_WEIGHTS)[best_stages] / 2)
        stages.record(self._run_rank_stage(search, budget.project(composite[0]), objective, 1.9, 1))

        search.log.penultimate = stages.best.x
        stages.run_on_unbroken(self._run_refinement_stage, _REFINEMENT_FALSE_POSITIVE_LIMIT)
        stages.run_on_unbroken(self._run_pgd_stage, _PGD_FALSE_POSITIVE_LIMIT)
        return stages.best.x
