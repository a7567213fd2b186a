"""The paths that gradients can take through a joint defence."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from ..structures import ImageBatch, Instances
from ..victims.protocols import DifferentiableBatch


class DefenceMode(Enum):
    """How an attack treats the defence. Without a wrapper, gradients follow its decision."""

    DISABLED = auto()  # neither gradients nor predictions pass the defence
    EVADE_DETECTOR = auto()  # gradients bypass it; the result is then hidden from its detector
    ALWAYS_DENOISE = auto()  # gradients pass the denoiser, whatever the detector decides


@dataclass(frozen=True)
class DefendedModel:
    """Wraps a ``model`` that has a ``defence``, and applies that defence according to ``mode``."""

    model: Any
    mode: DefenceMode

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.model, name)
        return replace(self, model=value) if name == 'float32_fallback' else value

    def predict(self, images: ImageBatch) -> Instances:
        """Return the detections."""
        return self.model.predict(images, defended=self.mode is not DefenceMode.DISABLED)

    def prepare_batch(self, images: ImageBatch, targets: Instances) -> DifferentiableBatch:
        """Prepare a batch whose gradients take the path of ``mode``."""
        denoises = self.mode is DefenceMode.ALWAYS_DENOISE
        transform = self.model.defence.denoise if denoises else list
        return self.model.prepare_batch(images, targets, transform)
