"""Trains the joint defence under MMEngine's runner."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from torch import Tensor

from ..attacks.objectives import Loss
from ..errors import check_number
from ..models import DefenceNetworks
from ..models.denoiser import compute_denoising_losses
from ..structures import ImageBatch, Instances, Scene
from ..victims import load_victim


@MODELS.register_module()
class JointDefenceTrainer(BaseModel):
    """Trains the attack detector and the denoiser together, on ``AttackPairs``.

    Args:
        config: The config of the model to defend, which is not part of the trainer's weights.
        checkpoint: Its checkpoint.
        guidance: The weight of a further loss, which the paper lacks: the model's own, on the
            denoised images. With 0, the denoiser learns from Smooth L1 and SSIM alone.
        denoised_share: The fraction of each batch that also trains the denoiser, which costs more.
    """

    def __init__(
        self, config: str, checkpoint: str, guidance: float = 300, denoised_share: float = 1
    ) -> None:
        super().__init__()
        check_number('guidance', guidance)
        check_number('denoised_share', denoised_share, maximum=1)
        self.networks, self.victim = DefenceNetworks(), load_victim(config, checkpoint)
        self.guidance, self.denoised_share = guidance, denoised_share

    def _compute_detector_losses(self, attacked: Tensor, clean: Tensor) -> dict[str, Tensor]:
        attacked_logits, clean_logits = self.networks.flag(torch.cat([attacked, clean])).chunk(2)
        return dict(
            loss_flag=F.softplus(-attacked_logits).mean() + F.softplus(clean_logits).mean(),
            missed=(attacked_logits <= 0).float().mean(),
            false_flags=(clean_logits > 0).float().mean(),
        )

    def _compute_victim_loss(self, images: Tensor, samples: Sequence[DetDataSample]) -> Tensor:
        size, device = tuple(images.shape[2:]), self.victim.device
        channel_count = 3 if self.victim.loader.color_type.startswith('color') else 1
        blank = np.zeros((*size, channel_count), np.float32)
        meta = dict(img_shape=size, ori_shape=size, scale_factor=(1.0, 1.0))
        ground_truths = [sample.gt_instances.numpy() for sample in samples]
        scenes = [Scene(blank, truth.bboxes, truth.labels, meta=meta) for truth in ground_truths]
        targets = Instances.from_scenes(scenes, device)
        batch = self.victim.adapter.prepare_batch(ImageBatch.from_scenes(scenes, device), targets)
        return Loss()(batch, images.expand(-1, channel_count, -1, -1), targets).mean()

    def forward(
        self, inputs: list[Tensor], data_samples: Sequence[DetDataSample] = (), mode: str = 'loss'
    ) -> dict[str, Tensor]:
        """Return the losses for (3, H, W) items of ``AttackPairs``."""
        clean, attacked, unpaired_clean = torch.stack(inputs).float().split(1, 1)
        count = max(1, round(self.denoised_share * len(clean)))
        noisy = attacked[:count].clone()
        noisy[3::6] = clean[:count][3::6]  # some stay clean, so that a false detection costs little
        denoised = self.networks.denoiser(noisy)
        losses = compute_denoising_losses(denoised, clean[:count])
        if self.guidance:
            victim_loss = self._compute_victim_loss(denoised, data_samples[:count])
            losses['loss_guidance'] = self.guidance * victim_loss
        half = len(clean) // 2
        negatives = torch.cat([clean[:half], unpaired_clean[half:]])
        return losses | self._compute_detector_losses(attacked, negatives)
