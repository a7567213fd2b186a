"""The base of the adapters whose gradients come from a frozen replica."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..structures.instances import DEFAULT_NMS_IOU
from .batch import ResizedBatch
from .pipeline import InferencePipeline, generate_probe
from .replica import FrozenModelReplica

_PROBE_SIZE = 192


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Clear ``training`` on all modules of ``model``, and restore it afterwards."""
    # Not ``model.eval()``: some backbones also change ``requires_grad`` in it.
    training_modules = [module for module in model.modules() if module.training]
    for module in training_modules:
        module.training = False
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


class ReplicatedModel(ABC):
    """Scores come from the unmodified model and pipeline; gradients come from a replica.

    Args:
        model: The network.
        pipeline: Its test pipeline.
        precision: See :class:`FrozenModelReplica`.
        cache_weights: See :class:`FrozenModelReplica`.

    Attributes:
        classes: The class names, if the model stores them.
        library_versions: Those of the model's framework, unless it is MMDetection.
        is_rotated: Whether the model predicts rotated boxes.
        nms_iou: See :class:`Instances`.
        options: The further arguments of a subclass.
    """

    classes: Sequence[str] | None = None
    library_versions: Mapping[str, str] = {}
    is_rotated: bool = False
    nms_iou: float = DEFAULT_NMS_IOU

    def __init__(
        self, model: Any, pipeline: InferencePipeline, precision: str, cache_weights: bool
    ) -> None:
        self.model, self.pipeline = model, pipeline
        self.device = next(model.parameters()).device
        self.replica = FrozenModelReplica(model, precision, cache_weights)
        self.options: dict[str, Any] = {}

    @property
    @abstractmethod
    def size_divisor(self) -> int:
        """The network's input is padded to a multiple of this many pixels."""

    @abstractmethod
    def _preprocess_probe(self, image: Tensor) -> Tensor:
        """Return the (1, C, H, W) input of the network for (C, H, W) uint8 grey levels."""

    @abstractmethod
    def _run_network(self, inputs: Tensor) -> object:
        """Run the part of the replica whose convolutions are optimised."""

    @cached_property
    def float32_fallback(self) -> 'ReplicatedModel':
        """The same model with float32 gradients, for images on which bfloat16 fails."""
        cache_weights = self.replica.cache_weights
        return type(self)(self.model, self.pipeline, 'float32', cache_weights, **self.options)

    @property
    def gradient_dtype(self) -> torch.dtype:
        """The type of the activations behind the gradients of the last prepared batch."""
        return self.replica.dtype

    def sync_weights(self) -> None:
        """Follow changes to the weights of the model. Call it before each attack."""
        self.replica.sync_weights()

    def get_padded_size(self, size: Sequence[int]) -> tuple[int, ...]:
        """Return the (height, width) of the network's input for a pipeline output of ``size``."""
        return tuple(-(-side // self.size_divisor) * self.size_divisor for side in size[:2])

    def _optimize_replica(self, batch: ResizedBatch) -> None:
        """Optimise the replica once, on a probe with the channels of ``batch``."""

        def optimize(height: int, width: int, channel_count: int) -> None:
            image = torch.from_numpy(generate_probe(height, width)).expand(channel_count, -1, -1)
            probe = self._preprocess_probe(image).detach()
            with torch.enable_grad():
                self.replica.optimize_for_gradients(self._run_network, probe)

        if not self.replica.is_optimized and self.device.type != 'meta':
            shape = batch.geometries[0].shape
            try:
                optimize(*(min(side, _PROBE_SIZE) for side in shape))
            except (AssertionError, RuntimeError):  # some networks accept only their own size
                optimize(*shape)
