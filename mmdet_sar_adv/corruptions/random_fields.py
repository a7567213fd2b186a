"""Counter-based random numbers for a batch of images.

A value is a hash of the image's seed, the index of the draw, the row and the column. Unlike those
of ``torch.Generator``, it depends neither on the batch and its padding, nor on the device or the
release of torch, and one call serves all images.
"""

import math

import torch
from torch import Tensor

from .filters import compute_gaussian_kernel, correlate

# The shifts and multipliers of the finaliser of MurmurHash3, as signed 32-bit integers.
_HASH_ROUNDS = (16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32), (16, 1)
_MANTISSA_BITS = 23


def _hash_in_place(keys: Tensor) -> Tensor:
    for shift, multiplier in _HASH_ROUNDS:
        keys ^= (keys >> shift).bitwise_and_(2 ** (32 - shift) - 1)  # a logical shift
        keys *= multiplier
    return keys


class RandomFields:
    """Draws independent (N, 1, height, width) float32 fields from (N,) int32 ``seeds``."""

    def __init__(self, seeds: Tensor) -> None:
        self._seeds, self._draw_count = seeds.view(-1, 1, 1, 1), 0

    def draw_uniform(
        self, shape: tuple[int, int] = (1, 1), minimum: float = 0, maximum: float = 1
    ) -> Tensor:
        """Return values in the open interval from ``minimum`` to ``maximum``."""
        self._draw_count += 1
        counters = torch.arange(2 * max(shape), dtype=torch.int32, device=self._seeds.device)
        keys = _hash_in_place(_hash_in_place(self._seeds + self._draw_count) + counters)
        row_keys, column_keys = keys[..., : 2 * shape[0] : 2], keys[..., 1 : 2 * shape[1] : 2]
        bits = _hash_in_place(row_keys.mT + column_keys.contiguous())
        step = (maximum - minimum) / 2**_MANTISSA_BITS
        integers = bits.bitwise_and_(2**_MANTISSA_BITS - 1).float()
        return integers.mul_(step).add_(minimum + step / 2)

    def draw_phase(self, shape: tuple[int, int] = (1, 1)) -> Tensor:
        """Return uniform angles in radians."""
        return self.draw_uniform(shape, -math.pi, math.pi)

    def draw_gamma(self, shape: tuple[int, int], looks: float) -> Tensor:
        """Return Gamma(looks, 1 / looks) values, for an integral number of ``looks``."""
        total = self.draw_uniform(shape).log_()
        for _ in range(int(looks) - 1):
            total += self.draw_uniform(shape).log_()
        return total.div_(-looks)

    def draw_correlated_gamma(self, shape: tuple[int, int], looks: float, sigma: float) -> Tensor:
        """Return Gamma(looks, 1 / looks) values that are correlated between pixels.

        Each look is the power of complex Gaussian noise after a Gaussian filter, whose standard
        deviation is ``sigma`` pixels.
        """
        kernel = compute_gaussian_kernel(sigma)
        kernel /= math.hypot(*kernel)
        padded_shape = shape[0] + len(kernel) - 1, shape[1] + len(kernel) - 1
        total = torch.zeros(len(self._seeds), 1, *shape, device=self._seeds.device)
        for _ in range(int(looks)):
            magnitude = self.draw_gamma(padded_shape, 1).sqrt_()
            phase = self.draw_phase(padded_shape)
            for component in (phase.cos(), phase.sin()):
                component = correlate(correlate(component.mul_(magnitude), kernel, 2), kernel, 3)
                total += component.square_()
        return total.div_(looks)
