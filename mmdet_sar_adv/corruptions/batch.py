"""The input of a corruption model."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from .random_fields import RandomFields

_BLOCK_SIZE, _BACKGROUND_QUANTILE = 16, 0.25


def estimate_background(values: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the (N, C, 1, 1) mean of the background of (N, C, H, W) ``values``.

    It is the lower quartile of the means of 16 by 16 blocks, so ships and land do not raise it.
    """
    sums, counts = (
        F.avg_pool2d(each, _BLOCK_SIZE, ceil_mode=True, divisor_override=1).flatten(2)
        for each in (values * valid_mask, valid_mask.float())
    )
    means = torch.where(counts > 0, sums / counts, torch.inf).sort().values
    indices = ((counts > 0).sum(2, keepdim=True) * _BACKGROUND_QUANTILE).long()
    return means.gather(2, indices).nan_to_num(posinf=0)[..., None]


@dataclass(frozen=True)
class CorruptionBatch:
    """N images, padded at the right and bottom. Azimuth is the vertical axis.

    Attributes:
        values: (N, C, H, W) float32 power or grey levels, as the model requires.
        valid_mask: (N, C, H, W) booleans, false for padding and for pixels without data.
        background: (N, C, 1, 1) mean of the background, in the unit of ``values``.
        reference_power: (N, C, 1, 1) power that added noise is relative to: ``background``, with
            a lower bound for 8-bit images.
        sizes: (N, 2) int64 height and width of each image.
        random_fields: The random numbers of each image.
    """

    values: Tensor
    valid_mask: Tensor
    background: Tensor
    reference_power: Tensor
    sizes: Tensor
    random_fields: RandomFields

    @property
    def shape(self) -> tuple[int, int]:
        """The padded (height, width)."""
        return self.values.shape[2], self.values.shape[3]

    def get_coordinates(self) -> tuple[Tensor, Tensor]:
        """Return the (H, 1) row indices and the (W,) column indices."""
        rows, columns = (torch.arange(n, device=self.values.device) for n in self.shape)
        return rows[:, None], columns

    def fill_invalid_pixels(self) -> 'CorruptionBatch':
        """Replace invalid pixels by the background, so that no filter spreads their values."""
        return replace(self, values=torch.where(self.valid_mask, self.values, self.background))
