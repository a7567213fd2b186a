"""Selects the adapter for a model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..errors import InputError
from .class_lookup import is_defined_in
from .function import FunctionModel
from .mmdet import MMDetModel
from .pipeline import InferencePipeline
from .protocols import BlackBoxModel
from .torchvision import DETECTOR_CLASSES, TorchvisionModel


def _validate_foreign_model(model: object, pipeline: InferencePipeline) -> None:
    name = type(model).__name__
    if pipeline.transforms:
        raise InputError(
            f'{name} does its own preprocessing, so its pipeline can hold only a loader, and not '
            f'{type(pipeline.transforms[0]).__name__}'
        )
    for parameter in model.parameters() if isinstance(model, nn.Module) else ():
        if parameter.dtype != torch.float32:
            raise InputError(f'{name} has {parameter.dtype} weights. Convert it with .float()')


def build_adapter(
    model: Any,
    pipeline: InferencePipeline,
    precision: str,
    cache_weights: bool,
    classes: Sequence[str] | None,
    rotated: bool,
    options: dict[str, Any],
) -> Any:
    """Return ``model`` behind the model protocols. The arguments are those of :class:`Victim`."""
    if is_defined_in(model, 'ultralytics'):
        from .ultralytics import UltralyticsModel

        _validate_foreign_model(model, pipeline)
        return UltralyticsModel(model, pipeline, precision, cache_weights, **options)
    if options:
        raise InputError(f'{", ".join(options)}: only an Ultralytics model takes such options')
    if isinstance(model, BlackBoxModel):
        return model
    if isinstance(model, DETECTOR_CLASSES):
        _validate_foreign_model(model, pipeline)
        return TorchvisionModel(model, pipeline, precision, cache_weights, classes)
    # A module takes tensors of an unknown scale and layout, so it needs a function around it.
    if callable(model) and not isinstance(model, nn.Module):
        _validate_foreign_model(model, pipeline)
        return FunctionModel(model, pipeline, len(classes) if classes else 1, rotated)
    return MMDetModel(model, pipeline, precision, cache_weights)
