"""Point scatterers near each ship: an image-domain simulation, not physically validated."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import check_number
from ..structures import ImageBatch, Instances, Scene
from ..structures.geometry import find_nearest_points, is_rotated, rotate_vectors, to_upright
from .budget import Budget
from .threat_model import ThreatModel

# In pixels, of the amplitude response along each axis: a sinc under a Hann window.
FIRST_NULL_DISTANCE, RESPONSE_RADIUS = 2, 6
_MAX_COUNT, _MAX_DISTANCE = 100, 1000
_UNIT_STEP = (2.0, 2.0, 0.5)  # of (x, y, relative amplitude)


@dataclass(frozen=True)
class ScattererThreat(ThreatModel):
    """``count`` point responses for each ship, added in power.

    Attributes:
        eps: The grey level of a response's peak on a black background.
        count: The number of scatterers for each ship.
        distance: The largest distance of a scatterer from its ship's box, in pixels.
    """

    eps: float = 255
    norm: str = 'scatterer'
    count: int = 3
    distance: float = 16
    caveat = 'Scatterers are an image-domain simulation that has not been physically validated.'

    def __post_init__(self) -> None:
        check_number('peak', self.eps, minimum=1, maximum=255)
        check_number('count', self.count, minimum=1, maximum=_MAX_COUNT, integer=True)
        check_number('distance', self.distance, maximum=_MAX_DISTANCE)

    def to_dict(self) -> dict:
        """Return the settings under their stored keys, with the caveat that every report shows."""
        return super().to_dict() | dict(
            count=self.count, distance=self.distance, caveat=self.caveat
        )


def compute_power_response(offsets: Tensor) -> Tensor:
    """Return the relative power along one axis, at ``offsets`` pixels from a scatterer."""
    window = (offsets * (math.pi / 2 / RESPONSE_RADIUS)).cos().square()
    response = torch.sinc(offsets / FIRST_NULL_DISTANCE) * window
    return response.square() * (offsets.abs() < RESPONSE_RADIUS)


def _tabulate_power(scene: Scene, channel_count: int) -> np.ndarray:
    """Return (channel_count, 256) powers of the grey levels, relative to that of level 255."""
    amplitudes = np.arange(256.0)[:, None, None]
    if scene.gain_response:
        scene.gain_response.require_scale(scene.key, 'Scatterer')
        amplitudes = scene.gain_response.to_amplitude(amplitudes)
    return np.resize(np.square(amplitudes / amplitudes[-1])[:, 0].T, (channel_count, 256))


def _convert_to_power(levels: Tensor, table: Tensor) -> Tensor:
    """Interpolate the (N, P, 256) ``table`` at (N, P, M) grey ``levels``."""
    indices = levels.clamp(0, 254).long()
    return torch.lerp(table.gather(2, indices), table.gather(2, indices + 1), levels - indices)


def _convert_to_levels(power: Tensor, table: Tensor) -> Tensor:
    """Invert :func:`_convert_to_power`."""
    indices = (torch.searchsorted(table, power.detach(), right=True) - 1).clamp(0, 254)
    lower, upper = table.gather(2, indices), table.gather(2, indices + 1)
    return indices + (power - lower) / (upper - lower).clamp(min=1e-30)


class ScattererBudget(Budget):
    """A budget whose parameters are (N, G, K, 3): K scatterers for each of G ships.

    Each is (x, y, amplitude), with the position in pixels and the amplitude as a fraction of the
    peak. ``clean`` has amplitude 0.

    Attributes:
        boxes: (N, G, 1, 4 or 5) ground-truth boxes.
        pixel_budget: The same images with pixels as parameters, each free from 0 to 255.
    """

    threat: ScattererThreat

    def __init__(
        self,
        threat: ScattererThreat,
        scenes: Sequence[Scene],
        images: ImageBatch,
        shared_channels: bool = False,
    ) -> None:
        self.threat, self.scenes, self.images = threat, scenes, images
        self.device, self.shared_channels = images.pixels.device, shared_channels
        self.pixel_budget = Budget(ThreatModel(255), scenes, images, shared_channels)
        targets = Instances.from_scenes(scenes, self.device)
        self.boxes, self.mask = (
            targets.boxes[:, :, None],
            targets.valid_mask[..., None, None].float(),
        )
        sizes = self.boxes.new_tensor([size[::-1] for size in images.sizes])[:, None, None]
        bounds = to_upright(self.boxes)
        lower = (bounds[..., :2] - threat.distance).clamp(min=0).minimum(sizes)
        upper = (bounds[..., 2:] + threat.distance).clamp(min=0).minimum(sizes)
        self.lower = torch.cat([lower, torch.zeros_like(self.mask)], 3)
        self.upper = torch.cat([upper, self.mask], 3)
        self.clean = self.lower.repeat(1, 1, threat.count, 1)
        self.unit = self.clean.new_tensor(_UNIT_STEP).expand_as(self.clean)

        levels = self.pixel_budget.clean.flatten(2)
        tables = np.stack([_tabulate_power(scene, levels.shape[1]) for scene in scenes])
        self._power_table = torch.from_numpy(tables).to(levels).contiguous()
        self._clean_power = _convert_to_power(levels, self._power_table)
        peak = torch.full_like(levels[..., :1], threat.eps)
        self._peak_power = _convert_to_power(peak, self._power_table)
        self._level_offset = levels - _convert_to_levels(self._clean_power, self._power_table)

    def select(self, indices: list[int]) -> Budget:
        """Return the budget of the images at ``indices``."""
        subset = super().select(indices)
        vars(subset)['pixel_budget'] = self.pixel_budget.select(indices)
        return subset

    def draw_noise(self, sampler: Callable[..., Tensor] = torch.randn, *shape: int) -> Tensor:
        """Sample (N, G, *shape) from each image's own generator; by default like ``clean``."""
        shape = shape or self.clean.shape[2:]
        noise = self.clean.new_zeros(*self.clean.shape[:2], *shape)
        for index, scene in enumerate(self.scenes):
            count, generator = (
                len(scene.get_ground_truth()[0]),
                self.pixel_budget.get_generator(index),
            )
            noise[index, :count] = sampler((count, *shape), generator=generator, device=self.device)
        return noise

    def to_positions(self, fractions: Tensor) -> Tensor:
        """Map (N, G, M, 2) ``fractions`` of each ship's enlarged box to positions."""
        if not is_rotated(self.boxes):
            return torch.lerp(self.lower[..., :2], self.upper[..., :2], fractions)
        centers, sizes, angles = self.boxes.split([2, 2, 1], 3)
        offsets = (fractions - 0.5) * (sizes + 2 * self.threat.distance)
        return (centers + rotate_vectors(offsets, angles)).clamp(
            self.lower[..., :2], self.upper[..., :2]
        )

    def at_peak(self, positions: Tensor) -> Tensor:
        """Return the nearest scatterers of full amplitude to (N, G, K, 2) ``positions``."""
        return self.project(torch.cat([positions, torch.ones_like(positions[..., :1])], 3))

    def random_point(self, fraction: float = 1) -> Tensor:
        """Place each scatterer at random, with ``fraction`` of the peak amplitude."""
        x = self.at_peak(self.to_positions(self.draw_noise(torch.rand)[..., :2]))
        return torch.cat([x[..., :2], fraction * x[..., 2:]], 3)

    def project(self, x: Tensor) -> Tensor:
        """Move each scatterer to within ``distance`` of its box, and into the image."""
        nearest = find_nearest_points(self.boxes, x[..., :2])
        offsets = x[..., :2] - nearest
        scale = (self.threat.distance / (offsets.norm(dim=3, keepdim=True) + 1e-9)).clamp(max=1)
        positions = nearest + scale * offsets
        if is_rotated(self.boxes):
            # Clamping to the image could increase the distance; a move to the centre cannot.
            centers = self.boxes[..., :2]
            clamped = positions.clamp(self.lower[..., :2], self.upper[..., :2])
            excess = (positions - clamped).abs() / ((positions - centers).abs() + 1e-9)
            positions = torch.lerp(positions, centers, excess.amax(3, True).clamp(max=1))
        return super().project(torch.cat([positions, x[..., 2:]], 3))

    def round(self, x: Tensor) -> Tensor:
        """Project ``x``. Positions are continuous; :meth:`to_images` rounds the pixels."""
        return self.project(x)

    def to_levels(self, x: Tensor) -> Tensor:
        """Return the parameters of ``pixel_budget`` for ``x``, differentiably."""
        clean, (xs, ys, amplitudes) = self.pixel_budget.clean, x.flatten(1, 2)[..., None].unbind(2)
        rows, columns = (torch.arange(n, device=self.device) + 0.5 for n in clean.shape[2:])
        by_row = compute_power_response(rows - ys) * amplitudes.square()
        added = (by_row.mT @ compute_power_response(columns - xs)).flatten(1)[:, None]
        power = self._clean_power + self._peak_power * added
        levels = _convert_to_levels(power, self._power_table) + self._level_offset
        return levels.view_as(clean).clamp(clean, self.pixel_budget.upper)

    def render(self, x: Tensor) -> Tensor:
        """Return the (N, C, H, W) pixels for the parameters ``x``, differentiably."""
        return self.pixel_budget.render(self.to_levels(x))

    def to_images(self, x: Tensor) -> ImageBatch:
        """Project ``x``, and return the images in their stored type."""
        return self.pixel_budget.to_images(self.to_levels(self.project(x.detach())))

    def get_markers(self, x: Tensor) -> list[np.ndarray]:
        """Return the (M, 2) positions of the scatterers of each image."""
        return [rows[rows[:, 2] > 0, :2] for rows in self.project(x).flatten(1, 2).cpu().numpy()]
