"""The Square attack."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, check_number
from ...registry import ATTACKS
from ...structures import Instances, Scene
from ...structures.geometry import to_upright
from ..base import Attack
from ..objectives import Loss, Margin
from ..search import BestIterate, Search

# The fractions of the queries after which the area of a square halves, as in the authors' code.
_AREA_SCHEDULE_MILESTONES = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


def _query_objective(search: Search, signs: Tensor) -> Tensor:
    budget = search.budget
    search.log.query_count += 1
    scenes = budget.to_scenes(budget.step(budget.clean, signs, 1))
    detections = Instances.from_detections(search.victim.detect(scenes, rescale=False))
    detections = detections.apply(lambda field: field.to(budget.device))
    return search.objective.evaluate(detections, search.targets).float()


@ATTACKS.register_module()
class Square(Attack):
    """Random search that sees only the detections (Andriushchenko et al., arXiv 1912.00049).

    Three squares in four are centred on a ship, since most of a SAR image is empty sea.

    Args:
        steps: The number of queries for each image.
        area: The area of the first square, as a fraction of the image.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='Square', eps=8, steps=1000)
    """

    default_objective, access = 'rank', 'predictions'

    def __init__(self, steps: int = 100, area: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number('steps', steps, minimum=1, integer=True)
        check_number('area', area, maximum=1)
        if isinstance(self.objective, Loss):
            raise InputError('square sees only detections, so it cannot raise the training loss')
        if isinstance(self.objective, Margin) and self.objective.target is not None:
            raise InputError('square sees only the best class, so it does not support a target')
        self.steps, self.area = steps, area

    def _sample_window(self, rng: np.random.Generator, scene: Scene, step: int) -> tuple:
        (height, width), boxes = scene.size, to_upright(scene.get_ground_truth()[0])
        halving_count = sum(step / self.steps > fraction for fraction in _AREA_SCHEDULE_MILESTONES)
        size = round(math.sqrt(self.area / 2**halving_count * height * width))
        size, region = max(1, min(size, height, width)), (0, 0, width, height)
        if len(boxes) and rng.random() < 0.75:
            region = boxes[rng.integers(len(boxes))]
        center = rng.uniform(region[:2], np.maximum(region[:2], region[2:]))
        left, top = np.clip(center - size / 2, 0, (width - size, height - size)).astype(int)
        return np.s_[:, top : top + size, left : left + size]

    def search(self, search: Search) -> Tensor:
        """Start from vertical stripes, and keep each square that raises the objective."""
        budget = search.budget
        rngs = list(map(np.random.default_rng, budget.images.seeds))
        best = BestIterate(budget.draw_noise()[:, :, :1].sign().expand_as(budget.clean))
        best.update(best.x, _query_objective(search, best.x))
        for step in range(1, self.steps):
            trial = best.x.clone()
            for signs, scene, rng in zip(trial, budget.scenes, rngs, strict=True):
                square = signs[self._sample_window(rng, scene, step)]
                values = signs.new_tensor(rng.choice([-1, 1], (len(signs), 1, 1)))
                square.copy_(torch.where((square == values).all(), -values, values))
            best.update(trial, _query_objective(search, trial))
        return budget.step(budget.clean, best.x, 1)
