"""Trains AdvGAN's generator under MMEngine's runner."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from torch import Tensor

from ..attacks import AttackExecutor
from ..attacks.methods.advgan import AdvGAN, AdvGANNetworks
from ..victims import load_victim
from ..victims.samples import convert_batch_to_scenes


@MODELS.register_module()
class AdvGANTrainer(BaseModel, AdvGANNetworks):
    """Trains the generator and the discriminator. The victim is not part of its weights.

    Args:
        config: The config of the victim.
        checkpoint: Its checkpoint.
        **attack: The threat model and objective, as for any attack.
    """

    def __init__(self, config: str, checkpoint: str, **attack: Any) -> None:
        super().__init__()
        self.executor = AttackExecutor(AdvGAN(**attack), load_victim(config, checkpoint))

    def forward(
        self, inputs: list[Tensor], data_samples: Sequence[DetDataSample], mode: str = 'loss'
    ) -> dict[str, Tensor]:
        """Return the mean losses. ``inputs`` are stored images, which the victim resizes."""
        attack, victim = self.executor.attack, self.executor.victim
        assert victim
        scenes = convert_batch_to_scenes(inputs, data_samples, is_model_input=False)
        losses = [self.compute_losses(attack, victim, scene) for scene in scenes]
        return {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}
