"""Small networks that attacks train. They take (N, C, H, W) grey levels of any size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _build_conv_block(
    in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, dilation, dilation), nn.LeakyReLU(0.1, True)
    )


def _normalize_grey(x: Tensor) -> Tensor:
    return ((x.mean(1, True) - 48) / 48).contiguous(memory_format=torch.channels_last)


def _build_encoder() -> nn.Sequential:
    """Return an encoder with stride 4 and a receptive field of about 60 pixels."""
    encoder = nn.Sequential(
        _build_conv_block(1, 16, 2),
        _build_conv_block(16, 32, 2),
        _build_conv_block(32, 32),
        _build_conv_block(32, 32, 1, 2),
        _build_conv_block(32, 32, 1, 4),
    )
    for module in encoder.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, 0.1)
    return encoder


class HeatmapNet(nn.Module):
    """A substitute for a detector: predicts which pixels its detections cover."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(_build_encoder(), nn.Conv2d(32, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Return (N, 1, H, W) objectness logits."""
        return F.interpolate(self.layers(_normalize_grey(x)), x.shape[2:], mode='bilinear') - 3


class ChipNet(nn.Module):
    """A substitute for a chip classifier."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        stages = [(1, 16), (16, 32), (32, 48), (48, 64)]
        self.layers = nn.Sequential(
            *(
                nn.Sequential(_build_conv_block(*stage, 2), nn.GroupNorm(4, stage[1]))
                for stage in stages
            ),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, class_count),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return (N, class_count) logits."""
        return self.layers(_normalize_grey(x))


class PerturbationGenerator(nn.Module):
    """The generator of AdvGAN."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _build_encoder(),
            nn.GroupNorm(4, 32),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.PixelShuffle(4),
        )
        # Start with a small, smooth output, or the tanh saturates on a 4x4 checkerboard.
        output_conv = self.layers[2]
        assert isinstance(output_conv, nn.Conv2d) and output_conv.bias is not None
        output_conv.weight.data = (
            0.1 * output_conv.weight.data[:1].expand_as(output_conv.weight).clone()
        )
        output_conv.bias.data.zero_()

    def forward(self, x: Tensor) -> Tensor:
        """Return an (N, C, H, W) perturbation in [-1, 1] that is equal in all channels."""
        return self.layers(_normalize_grey(x))[..., : x.shape[2], : x.shape[3]].tanh().expand_as(x)


class PatchDiscriminator(nn.Module):
    """The discriminator of AdvGAN."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _build_conv_block(1, 8, 2),
            _build_conv_block(8, 16, 2),
            _build_conv_block(16, 16, 2),
            nn.Conv2d(16, 1, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return (N, 1, H/8, W/8) patch scores: near 1 if clean, near 0 if generated."""
        return self.layers(_normalize_grey(x))
