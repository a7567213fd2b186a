"""The point scatterer attack."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import check_number
from ...registry import ATTACKS
from ...structures.geometry import compute_centers, is_rotated, rotate_vectors
from ...threats import ScattererBudget, ScattererThreat
from ..base import Attack
from ..objectives import Objective, Rank
from ..search import Search

_LAYOUT_FRACTION = 0.35  # of the steps, which only try new layouts
_GRADIENT_INTERVAL = 10  # steps between two evaluations of the gradient
_GRADIENT_SAMPLE_COUNT = 64  # random positions, of which a gradient move takes the best
# The relative frequency of each result of ``_propose_layouts``, and then of ``_propose_moves``.
_LAYOUT_WEIGHTS, _MOVE_WEIGHTS = (3, 3, 1.5, 1), (8, 6, 8, 8, 4, 8)
_POSITION_ERROR, _SPECKLE_LOOKS = 1.0, 16  # of the draws under ``samples``
_UNIFORM_COUNT = 6  # random numbers for each ship and step


def _to_direction(angles: Tensor) -> Tensor:
    return torch.cat([angles.cos(), angles.sin()], -1)


def _sample_ship_ends(boxes: Tensor, direction: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor]:
    """Return (N, G, 1, 2) offsets from the centre to the outline, and outward unit vectors.

    At ``fraction`` 0 the point is where a ship is likely to end: a corner of an upright box, or the
    middle of a short side of a rotated one. At 1 it lies in ``direction``.
    """
    along_direction = direction / direction.abs().amax(3, True)
    if not is_rotated(boxes):
        edge = torch.lerp(direction.sign(), along_direction, fraction)
        return (boxes[..., 2:] - compute_centers(boxes)) * edge, F.normalize(edge, dim=3)
    sizes, angles = boxes[..., 2:4], boxes[..., 4:]
    edge = torch.lerp(direction.sign() * (sizes >= sizes.flip(3)), along_direction, fraction)
    return rotate_vectors(sizes / 2 * edge, angles), rotate_vectors(
        F.normalize(edge, dim=3), angles
    )


def _propose_layouts(budget: ScattererBudget, uniform: Tensor, normal: Tensor) -> list[Tensor]:
    """Return (N, G, K, 2) positions that do not depend on the current ones.

    They are a line that extends the ship at one end, lines at both ends, a short line that
    imitates a small ship, and random positions.
    """
    angle, edge_fraction, spacing, start = uniform[..., None, 2:].split(1, 3)
    indices = torch.arange(normal.shape[2], device=normal.device)[:, None]
    centers = compute_centers(budget.boxes)
    direction = _to_direction(2 * math.pi * angle)
    end, outward = _sample_ship_ends(budget.boxes, direction, edge_fraction)
    spacing, jitter, anywhere = 2 + 4 * spacing, 0.7 * normal, torch.special.ndtr(normal)
    one_end = end + outward * spacing * (indices + 2 * start - 0.5)
    both_ends = end + outward * spacing * (indices // 2 + 2 * start - 0.5)
    line = (indices - indices[-1] / 2) * (spacing - 0.5) * direction
    return [
        centers + one_end + jitter,
        centers + both_ends * (1 - 2 * (indices % 2)) + jitter,
        budget.to_positions(anywhere[:, :, :1]) + line,
        budget.to_positions(anywhere),
    ]


def _propose_moves(
    positions: Tensor, best: Tensor, uniform: Tensor, normal: Tensor
) -> list[Tensor]:
    """Return changes of the (N, G, K, 2) ``positions``, the last one to (N, G, 1, 2) ``best``."""
    selection, angle, _, spacing, _ = uniform[..., None, 1:].split(1, 3)
    count = positions.shape[2]
    is_moved = (selection * count).long() == torch.arange(count, device=best.device)[:, None]
    beside_another = positions.roll(1, 2) + (2 + 3 * spacing) * _to_direction(2 * math.pi * angle)
    return [
        positions + normal * is_moved,
        positions + 3 * normal * is_moved,
        positions + normal,
        positions + 2 * normal[:, :, :1],
        torch.where(is_moved, beside_another, positions),
        torch.where(is_moved, best, positions),
    ]


def _compute_gain_map(search: Search, budget: ScattererBudget, x: Tensor) -> Tensor:
    """Return the (N, 1, H, W) first-order gain of saturating the pixels around each position."""
    levels = budget.to_levels(x)
    _, gradient = search.with_budget(budget.pixel_budget).gradient(levels)
    return F.avg_pool2d((gradient * (budget.pixel_budget.upper - levels)).sum(1, True), 3, 1, 1)


def _select_best_position(gain_map: Tensor, positions: Tensor) -> Tensor:
    """Return the (N, G, 1, 2) best of (N, G, M, 2) ``positions``."""
    height, width = gain_map.shape[2:]
    columns, rows = positions.long().unbind(3)
    indices = rows.clamp(max=height - 1) * width + columns.clamp(max=width - 1)
    gains = gain_map.flatten(1).gather(1, indices.flatten(1)).view_as(indices)
    return positions.take_along_dim(gains.argmax(2)[..., None, None], 2)


def _evaluate_per_object(search: Search, budget: ScattererBudget, levels: Tensor) -> Tensor:
    """Return (N, G) values or, for an objective that cannot be split by object, (N, 1)."""
    objective, pixel_budget = search.objective, budget.pixel_budget
    if not isinstance(objective, Rank):
        return search.with_budget(pixel_budget).value(levels)[:, None]
    if search.is_tiled:
        detections = search.model.predict(pixel_budget.to_images(levels))
        candidates = detections.apply(lambda field: field.to(budget.device))
    else:
        candidates = search.batch.predict_candidates(pixel_budget.render(levels))
    return objective.evaluate_per_object(candidates, search.targets).float()


@ATTACKS.register_module()
class Scatterer(Attack):
    """Places point scatterers near each ship: an image-domain simulation, not physically validated.

    In each step, every ship tries one proposal in the same forward pass, and keeps it if its part
    of the objective rises. The first proposals are whole layouts, such as a line that lengthens
    the ship. Later ones also move the current scatterers, at random or along the gradient.

    Args:
        count: The number of scatterers for each ship.
        peak: The grey level of a scatterer's peak on a black background.
        distance: The largest distance of a scatterer from its ship's box, in pixels.
        steps: The number of proposals. With 0, the scatterers are placed at random.
        samples: If positive, each proposal is scored by its mean over this many draws of a
            position error of one pixel and of speckle, so that its effect survives both.
        objective: See :class:`Attack`.
        batch_size: See :class:`Attack`.
        aware: See :class:`Attack`.

    Example:
        >>> attack = dict(type='Scatterer', count=3, peak=255)
    """

    default_objective = dict(type='Rank', sharpness=8)
    version = 1

    def __init__(
        self,
        count: int = 3,
        peak: float = 255,
        distance: float = 16,
        steps: int = 80,
        samples: int = 0,
        objective: str | Mapping | Objective | None = None,
        batch_size: int | None = None,
        aware: bool = True,
    ) -> None:
        super().__init__(objective=objective, batch_size=batch_size, aware=aware)
        check_number('steps', steps, integer=True)
        check_number('samples', samples, integer=True)
        self.threat = ScattererThreat(peak, count=count, distance=distance)
        self.steps, self.samples = steps, samples
        self.access = 'gradients' if steps else 'predictions'  # for pseudo-labels

    @property
    def gradient_evaluation_count(self) -> float:
        """A forward pass costs about half of a gradient."""
        return self.steps * (0.45 * max(1, self.samples) + 1 / _GRADIENT_INTERVAL)

    def _create_evaluator(
        self, search: Search, budget: ScattererBudget
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from parameters to values. Its draws are equal for all proposals."""
        pixel_budget, draws = budget.pixel_budget, []
        for _ in range(self.samples):
            error = F.pad(
                _POSITION_ERROR * (2 * budget.draw_noise(torch.rand)[..., :2] - 1), (0, 1)
            )
            draws.append((error, pixel_budget.draw_speckle(_SPECKLE_LOOKS)))

        def evaluate(x: Tensor) -> Tensor:
            if not draws:
                return _evaluate_per_object(search, budget, budget.to_levels(x))
            images = (pixel_budget.project(budget.to_levels(x + dx) * gain) for dx, gain in draws)
            return torch.stack([_evaluate_per_object(search, budget, i) for i in images]).mean(0)

        return evaluate

    def search(self, search: Search) -> Tensor:
        """Run the randomised local search."""
        budget: Any = search.budget
        x = budget.random_point()
        if not self.steps:
            return x
        evaluate, layout_steps = (
            self._create_evaluator(search, budget),
            self.steps * _LAYOUT_FRACTION,
        )
        uniforms = budget.draw_noise(torch.rand, self.steps, _UNIFORM_COUNT).unbind(2)
        normals = budget.draw_noise(torch.randn, self.steps, x.shape[2], 2).unbind(2)
        samples = budget.draw_noise(torch.rand, self.steps, _GRADIENT_SAMPLE_COUNT, 2).unbind(2)
        thresholds = x.new_tensor([*_LAYOUT_WEIGHTS, *_MOVE_WEIGHTS]).cumsum(0)
        values, gain_map = evaluate(x), None
        for step, (uniform, normal, sample) in enumerate(
            zip(uniforms, normals, samples, strict=True)
        ):
            proposals = _propose_layouts(budget, uniform, normal)
            if step >= int(layout_steps):
                if gain_map is None or step % _GRADIENT_INTERVAL == 0:
                    gain_map = _compute_gain_map(search, budget, x)
                best = _select_best_position(gain_map, budget.to_positions(sample))
                proposals += _propose_moves(x[..., :2], best, uniform, normal)
            kinds = torch.bucketize(uniform[..., 0] * thresholds[len(proposals) - 1], thresholds)
            trial = budget.at_peak(
                torch.stack(proposals).take_along_dim(kinds[None, ..., None, None], 0)[0]
            )
            trial_values, search.log.penultimate = evaluate(trial), x
            x = torch.where((trial_values > values)[..., None, None], trial, x)
            values = values.maximum(trial_values)
        return x
