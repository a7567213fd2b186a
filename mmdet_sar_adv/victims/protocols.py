"""The interfaces between attacks and models. All boxes are in pixels of the stored image."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from ..errors import InputError
from ..structures import ImageBatch, Instances


class UnsupportedLossError(InputError):
    """The model has no training loss that can be computed from an image and its boxes."""


class DifferentiableBatch(Protocol):
    """A batch as a function of its (N, C, H, W) float32 pixels, in grey levels.

    It holds what is constant during an attack, such as resize matrices, anchors and assigned
    targets. A subclass must implement only :meth:`predict_candidates`.
    """

    def predict_candidates(self, pixels: Tensor) -> Instances:
        """Return the scored boxes before NMS, attached to the graph."""

    def predict_proposals(self, pixels: Tensor) -> Instances:
        """Return the boxes of the first stage; by default the candidates."""
        return self.predict_candidates(pixels)

    def compute_losses(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return each term of the training loss, as (N,) values.

        Raises:
            UnsupportedLossError: If the model has no such loss.
        """
        raise UnsupportedLossError(
            f"{type(self).__name__} has no training loss. Use objective='rank'"
        )


@runtime_checkable
class BlackBoxModel(Protocol):
    """A model that returns detections."""

    device: torch.device
    num_classes: int

    def predict(self, images: ImageBatch) -> Instances:
        """Return the final detections."""


@runtime_checkable
class WhiteBoxModel(BlackBoxModel, Protocol):
    """A model that also provides gradients."""

    def prepare_batch(self, images: ImageBatch, targets: Instances) -> DifferentiableBatch:
        """Prepare the clean ``images`` and their ground truth for gradient steps."""
