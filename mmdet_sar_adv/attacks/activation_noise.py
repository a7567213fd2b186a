"""Random variants of a network, so that a perturbation does not overfit to its weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..structures import Instances
from .objectives import Objective

if TYPE_CHECKING:
    from ..victims import DifferentiableBatch

SAMPLE_COUNT = 2**14  # for each image and pass; a network with more channels reuses them
_ACTIVATIONS = {F.relu, F.leaky_relu, F.silu, F.gelu, F.hardswish}
_RELATIVE_SHIFT = 1 / 3  # of ``noise``, in standard deviations of the channel
_STATISTICS_STRIDE = 3


class _ActivationNoise(TorchFunctionMode):
    """Shifts the input and scales the output of each channel of every activation on a map."""

    def __init__(self, samples: Tensor, image_count: int) -> None:
        super().__init__()
        self._samples, self._image_count, self._offset = samples, image_count, 0

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        x = args[0] if func in _ACTIVATIONS else None
        if x is None or x.dim() != 4 or len(x) != self._image_count:  # not on RoI features
            return func(*args, **(kwargs or {}))
        indices = torch.arange(2 * x.shape[1], device=x.device) + self._offset
        self._offset += len(indices)
        shifts, gains = self._samples[:, indices % SAMPLE_COUNT, None, None].to(x.dtype).chunk(2, 1)
        subsample = x.detach()[..., ::_STATISTICS_STRIDE, ::_STATISTICS_STRIDE]
        deviations = subsample.std((2, 3), correction=0, keepdim=True)
        x = x + _RELATIVE_SHIFT * deviations * shifts
        return func(x, *args[1:], **(kwargs or {})) * (1 + gains)


@dataclass
class NoisyNetworkObjective(Objective):
    """``objective`` on a random variant of the network.

    Attributes:
        samples: (N, SAMPLE_COUNT) Gaussian noise, whose deviation is that of a channel's gain.
    """

    objective: Objective
    samples: Tensor

    def at_progress(self, progress: float) -> Objective:
        """Return the same variant, with ``objective`` at ``progress``."""
        return replace(self, objective=self.objective.at_progress(progress))

    def __call__(self, batch: 'DifferentiableBatch', pixels: Tensor, targets: Instances) -> Tensor:
        """Return the (N,) values. The tiles of one scene share its noise."""
        with _ActivationNoise(self.samples, len(pixels)):
            return self.objective(batch, pixels, targets)
