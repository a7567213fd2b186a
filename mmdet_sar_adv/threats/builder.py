"""Selects the budget of a threat model."""

from collections.abc import Sequence

import torch

from ..structures import ImageBatch, Scene
from .budget import Budget, L2Budget
from .scatterers import ScattererBudget
from .threat_model import ThreatModel

_BUDGET_CLASSES: dict[str, type[Budget]] = dict(l2=L2Budget, scatterer=ScattererBudget)


def build_budget(
    threat: ThreatModel,
    scenes: Sequence[Scene],
    seeds: Sequence[int],
    device: torch.device,
    shared_channels: bool | None = None,
) -> Budget:
    """Return the budget of ``threat`` for ``scenes``. By default grey scenes share channels."""
    if shared_channels is None:
        shared_channels = all(map(threat.shares_channels, scenes))
    images = ImageBatch.from_scenes(scenes, device, seeds)
    return _BUDGET_CLASSES.get(threat.norm, Budget)(threat, scenes, images, shared_channels)
