"""The joint defence's attack detector: an ensemble of small classifiers with a majority vote."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import dct
from torch import Tensor, nn

_CELL_SIZE, _BAND_COUNT, _WIDTH = 8, 16, 32
_MEMBER_DEPTHS = (0, 1, 2)  # the number of 3x3 convolutions in each member
_ENERGY_FLOOR = 0.05  # approximately the energy of quantization noise in a band
MAJORITY_VOTE_COUNT = len(_MEMBER_DEPTHS) // 2 + 1


class _BandEnergies(nn.Module):
    """Computes for each 8x8 cell its intensity, and the mean and minimum energy of each DCT band.

    A perturbation adds energy to every band, which is most evident where the image has least.
    """

    channel_count = 4 + 2 * _BAND_COUNT
    dct_kernels: Tensor
    bands: Tensor

    def __init__(self) -> None:
        super().__init__()
        basis = dct(np.eye(_CELL_SIZE), norm='ortho', axis=0)
        rows, columns = np.indices((_CELL_SIZE, _CELL_SIZE)).reshape(2, -1)
        dct_kernels = basis[rows, :, None] * basis[columns, None]
        dct_kernels[0] = 0  # the DC term belongs to no band
        bands = np.eye(_BAND_COUNT)[rows // 2 * 4 + columns // 2].T / 4
        self.register_buffer(
            'dct_kernels', torch.tensor(dct_kernels[:, None]).float(), persistent=False
        )
        self.register_buffer(
            'bands', torch.tensor(bands[..., None, None]).float(), persistent=False
        )

    def forward(self, x: Tensor) -> Tensor:
        padded = F.pad(x, (3, 4, 3, 4), mode='replicate')
        coefficients = F.conv2d(padded, self.dct_kernels.to(memory_format=torch.channels_last))
        energy = (F.conv2d(coefficients * coefficients, self.bands) + _ENERGY_FLOOR).log()
        log_intensity = x.clamp(min=0).log1p()
        features = [log_intensity, (x <= 0).float(), (x >= 255).float(), energy]
        means = [F.avg_pool2d(feature, _CELL_SIZE, ceil_mode=True) for feature in features]
        minima = [
            -F.max_pool2d(-each, _CELL_SIZE, ceil_mode=True) for each in (log_intensity, energy)
        ]
        return torch.cat(means + minima, 1)


def _build_conv_block(channels: int, kernel_size: int) -> list[nn.Module]:
    convolution = nn.Conv2d(
        channels, _WIDTH, kernel_size, 1, kernel_size // 2, padding_mode='replicate'
    )
    return [convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU()]


class _EnsembleMember(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        in_channels = _BandEnergies.channel_count
        layers = [nn.BatchNorm2d(in_channels), *_build_conv_block(in_channels, 1)]
        layers += [layer for _ in range(depth) for layer in _build_conv_block(_WIDTH, 3)]
        self.layers = nn.Sequential(*layers, *_build_conv_block(_WIDTH, 1))
        self.head = nn.Sequential(nn.Linear(2 * _WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, cells: Tensor) -> Tensor:
        features = self.layers(cells)
        # The mean responds to a weak global perturbation, and the maximum to a local one.
        return self.head(torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1))


class AttackDetector(nn.Module):
    """An ensemble of binary classifiers. ``energies`` and ``voters`` are checkpoint keys."""

    def __init__(self) -> None:
        super().__init__()
        self.energies = _BandEnergies()
        self.voters = nn.ModuleList(map(_EnsembleMember, _MEMBER_DEPTHS))

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, 1, H, W) grey levels to (N, member_count) logits; positive means attacked."""
        cells = self.energies(x)
        return torch.cat([member(cells) for member in self.voters], 1)
