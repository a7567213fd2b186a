"""MobileNetV3 as an MMDetection backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import check_choice, check_number

_STAGE_COUNTS = dict(large=7, small=6)


@MODELS.register_module()
class MobileNetV3(BaseModule):
    """timm's MobileNetV3 (Howard et al., arXiv 1905.02244), truncated after the last output stage.

    Args:
        arch: ``'large'`` or ``'small'``.
        out_indices: The output stages. Large's have 16, 24, 40, 80, 112, 160 and 960 channels, at
            strides 2, 4, 8, 16, 16, 32 and 32. Small's have 16, 24, 40, 48, 96 and 576, at strides
            4, 8, 16, 16, 32 and 32.
        norm_eval: Keep BatchNorm's statistics fixed in training.
        init_cfg: MMEngine's weight initialisation config.

    Example:
        >>> weights = dict(type='Pretrained', checkpoint='timm://mobilenetv3_large_100.ra_in1k')
        >>> backbone = dict(type='MobileNetV3', out_indices=(2, 4, 6), init_cfg=weights)
    """

    def __init__(
        self,
        arch: str = 'large',
        out_indices: Sequence[int] = (1, 2, 4, 5),
        norm_eval: bool = False,
        init_cfg: dict | None = None,
    ) -> None:
        import timm  # slow to import, and other models do not need it

        super().__init__(init_cfg)
        check_choice('arch', arch, _STAGE_COUNTS)
        for index in out_indices or [-1]:
            check_number('out_indices', index, maximum=_STAGE_COUNTS[arch] - 1, integer=True)
        network: Any = timm.create_model(f'mobilenetv3_{arch}_100')
        self.conv_stem, self.bn1 = network.conv_stem, network.bn1
        self.blocks = network.blocks[: max(out_indices) + 1]
        self.out_indices, self.norm_eval = tuple(out_indices), norm_eval
        self.to(memory_format=torch.channels_last)  # twice as fast for depthwise convolutions

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps of ``out_indices`` for (N, 1 or 3, H, W) inputs."""
        x = x.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        x, outputs = self.bn1(self.conv_stem(x)), []
        for stage in self.blocks:
            outputs.append(x := stage(x))
        return tuple(outputs[index].contiguous() for index in self.out_indices)

    def train(self, mode: bool = True) -> 'MobileNetV3':
        """Set the mode; under ``norm_eval``, BatchNorm layers stay in evaluation mode."""
        super().train(mode)
        for module in self.modules():
            if self.norm_eval and isinstance(module, _BatchNorm):
                module.eval()
        return self
