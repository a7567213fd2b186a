"""Loads a :class:`Victim` from a config and a checkpoint."""

import copy
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from torch import nn

from ..config_loading import ULTRALYTICS_TYPE, load_config, resolve_model_files
from ..datasets.config import (
    get_evaluation_dataset_config,
    get_innermost_dataset_config,
    resolve_class_names,
)
from ..datasets.splits import TRAINING_FINGERPRINTS_KEY
from ..errors import InputError
from ..weights import load_weights
from .victim import Victim

__all__ = ['Victim', 'build_model', 'get_evaluation_pipeline', 'load_config', 'load_victim']


def build_model(cfg: Config) -> nn.Module:
    """Build the model of ``cfg``, without weights and without synchronised BatchNorm."""
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope') or 'mmdet'):
        try:
            return revert_sync_batchnorm(MODELS.build(copy.deepcopy(cfg.model)))
        except (KeyError, TypeError, AssertionError) as error:
            raise InputError(f'{cfg.filename}: cannot build the model: {error}') from error


def get_evaluation_pipeline(cfg: Config) -> list:
    """Return the configs of the transforms in the test pipeline of ``cfg``."""
    dataset = get_innermost_dataset_config(get_evaluation_dataset_config(cfg))
    if (pipeline := dataset.get('pipeline', cfg.get('test_pipeline'))) is None:
        raise InputError(f'{cfg.filename}: the config has no test_dataloader or test_pipeline')
    return pipeline


def _load_ultralytics_victim(
    checkpoint: str | Path, device: str, *arguments: Any, **options: Any
) -> Victim:
    try:
        from .ultralytics import load_ultralytics_model
    except InputError as error:
        raise InputError(f'{checkpoint}: {error}') from error
    model = load_ultralytics_model(checkpoint).to(device)
    try:
        return Victim(model, *arguments, **options)
    except InputError as error:
        raise InputError(f'{checkpoint}: {error}') from error


def load_victim(
    config: str | Path | Config | None = None,
    checkpoint: str | Path | None = None,
    device: str | None = None,
    precision: str = 'auto',
    tile: int | None = None,
    **options: Any,
) -> Victim:
    """Load a model from an MMDetection config and a checkpoint, or from an Ultralytics checkpoint.

    Args:
        config: The config or its path, or else the path of an Ultralytics ``.pt`` file.
        checkpoint: The path or URL of weights that fit the config exactly.
        device: By default a GPU, if there is one.
        precision: See :class:`Victim`.
        tile: See :class:`Victim`.
        **options: See :class:`Victim`.

    Raises:
        InputError: If a file is invalid, or the device is unavailable.
    """
    cfg, checkpoint = resolve_model_files(config, checkpoint)
    pipeline = get_evaluation_pipeline(cfg)
    try:
        torch.empty(0, device=(device := device or get_device()))
    except (AssertionError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f'device={device!r} cannot be used: {cause}') from error
    if cfg.model.get('type') == ULTRALYTICS_TYPE:
        options = {key: value for key, value in cfg.model.items() if key != 'type'} | options
        return _load_ultralytics_victim(
            checkpoint, device, pipeline, precision, tile=tile, **options
        )
    model = build_model(cfg)
    stored = load_weights(model, checkpoint)
    stored_classes = ((stored.get('meta') or {}).get('dataset_meta') or {}).get('classes')
    classes = resolve_class_names(get_evaluation_dataset_config(cfg), stored_classes)
    victim = Victim(model.to(device).eval(), pipeline, precision, classes, tile, **options)
    runtime_info = (stored.get('message_hub') or {}).get('runtime_info', {})
    victim.training_dataset_fingerprints = runtime_info.get(TRAINING_FINGERPRINTS_KEY, ())
    return victim
