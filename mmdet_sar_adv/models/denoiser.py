"""The joint defence's denoiser, a U-Net with dilated convolutions, and its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WIDTHS, _DILATIONS = (32, 48, 64), ((1, 2), (1, 2), (2, 4))
_STRIDE = 8
_SSIM_WINDOW, _SSIM_WEIGHT = 7, 10


class _ResidualBlock(nn.Sequential):
    """Two dilated convolutions, with a residual connection."""

    def __init__(self, width: int, dilations: tuple[int, int]) -> None:
        first, second = (
            nn.Conv2d(width, width, 3, 1, dilation, dilation) for dilation in dilations
        )
        super().__init__(first, nn.LeakyReLU(0.1, True), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Denoiser(nn.Module):
    """Predicts a correction to the blurred image. Untrained, it returns the blurred image."""

    def __init__(self) -> None:
        super().__init__()
        input_widths = (8, *_WIDTHS[:-1])
        self.down = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 3, 2 if level else 1, 1),
                _ResidualBlock(out_channels, dilations),
            )
            for level, (in_channels, out_channels, dilations) in enumerate(
                zip(input_widths, _WIDTHS, _DILATIONS, strict=True)
            )
        )
        self.narrow = nn.ModuleList(map(nn.Conv2d, _WIDTHS[1:], _WIDTHS[:-1], (1, 1)))
        self.up = nn.ModuleList(map(_ResidualBlock, _WIDTHS[:-1], _DILATIONS))
        self.out = nn.Conv2d(_WIDTHS[0], 4, 3, padding=1, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Denoise (N, 1, H, W) grey levels of any size."""
        height, width = x.shape[2:]
        padded = F.pad(x, (0, -width % _STRIDE, 0, -height % _STRIDE), mode='replicate')
        # A perturbation is a few levels, so the amplified high-pass image is a second input.
        blurred = F.avg_pool2d(F.avg_pool2d(F.pad(padded, [1] * 4, mode='replicate'), 2, 1), 2, 1)
        detail = padded - blurred
        features = F.pixel_unshuffle(torch.cat([padded / 64 - 0.5, detail / 8], 1), 2)
        features, skips = features.contiguous(memory_format=torch.channels_last), []
        for stage in self.down:
            skips.append(features := stage(features))
        for projection, stage, skip in [*zip(self.narrow, self.up, skips, strict=False)][::-1]:
            features = stage(skip + F.interpolate(projection(features), scale_factor=2.0))
        return (blurred + 8 * F.pixel_shuffle(self.out(features), 2))[..., :height, :width]


def compute_ssim(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean SSIM (Wang et al.) of (N, 1, H, W) grey levels, with a uniform window."""
    moments = torch.cat([first, second, first * first + second * second, first * second], 1)
    moments = moments.contiguous(memory_format=torch.channels_last)
    local_moments = F.avg_pool2d(moments, _SSIM_WINDOW, 2)
    first_mean, second_mean, square_sum_mean, product_mean = local_moments.unbind(1)
    mean_square_sum = first_mean.square() + second_mean.square()
    mean_product = first_mean * second_mean
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    luminance = (2 * mean_product + c1) / (mean_square_sum + c1)
    covariance, variance_sum = product_mean - mean_product, square_sum_mean - mean_square_sum
    return (luminance * (2 * covariance + c2) / (variance_sum + c2)).mean()


def compute_denoising_losses(denoised: Tensor, clean: Tensor) -> dict[str, Tensor]:
    """Return the Smooth L1 and SSIM losses between (N, 1, H, W) grey levels."""
    return dict(
        loss_smooth_l1=F.smooth_l1_loss(denoised, clean),
        loss_ssim=_SSIM_WEIGHT * (1 - compute_ssim(denoised, clean)),
    )
