"""Loading of MMEngine configs, with errors that name the file and the cause."""

import copy
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from mmengine.config import Config

from .errors import InputError

ULTRALYTICS_TYPE = 'Ultralytics'  # ``model.type``; the checkpoint holds the architecture
_MIGRATION_GUIDE_URL = 'https://mmdetection.readthedocs.io/en/latest/migration.html'


def _apply_options(cfg: Config, options: dict | None) -> Config:
    try:
        cfg.merge_from_dict(options or {})
    except (KeyError, TypeError) as error:
        raise InputError(f'--cfg-options: {error}') from error
    return cfg


def _iter_mappings(node: object) -> Iterator[Mapping]:
    if isinstance(node, Mapping):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from _iter_mappings(child)


def _require_mmdetection_3(cfg: Config, dataloader: Mapping | None) -> None:
    data = None if dataloader else cfg.get('data')
    if (isinstance(data, Mapping) and data.keys() & {'val', 'test', 'samples_per_gpu'}) or any(
        step.get('type') in ('Collect', 'DefaultFormatBundle')
        or (step.get('type') == 'MultiScaleFlipAug' and 'img_scale' in step)
        for step in _iter_mappings(dataloader or cfg.get('test_pipeline'))
    ):
        raise InputError(
            f'{cfg.filename}: This is an MMDetection 2.x config. Convert it to 3.x, with '
            f'test_dataloader and model.data_preprocessor: {_MIGRATION_GUIDE_URL}'
        )


def _require_scope_packages(cfg: Config, dataloader: Mapping | None) -> None:
    """Reject a config whose model or test data needs an OpenMMLab package that is absent."""
    scopes = [cfg.get('default_scope')]
    for node in _iter_mappings([cfg.model, dataloader]):
        scopes += [node.get('_scope_'), str(node.get('type')).rpartition('.')[0].partition('.')[0]]
    for scope in dict.fromkeys(map(str, scopes)):
        if re.fullmatch(r'mm[a-z\d]+', scope) and not find_spec(scope):
            hint = '. The extra [mmrotate] provides it' if scope == 'mmrotate' else ''
            raise InputError(
                f'{cfg.filename}: needs the package {scope}, which is not installed{hint}'
            )


def read_config(path: str | Path, options: dict | None = None) -> Config:
    """Read any config file, and apply ``options``, whose keys are dotted paths.

    Raises:
        InputError: The file is missing or fails to execute, or ``options`` do not apply.
    """
    if not Path(path).is_file():
        raise InputError(f'{path}: no such config file')
    try:
        cfg = Config.fromfile(str(path))
    except Exception as error:  # a config is a program, and can raise any exception
        cause: BaseException = error
        # MMEngine replaces the error of a failed ``custom_imports`` with a listing of ``sys.path``.
        while isinstance(cause, ImportError) and isinstance(cause.__context__, ImportError):
            cause = cause.__context__
        hint = '. Install it, or add its directory to PYTHONPATH'
        hint = hint if isinstance(cause, ModuleNotFoundError) and cause.name else ''
        raise InputError(f'{path}: not a usable config: {cause}{hint}') from error
    return _apply_options(cfg, options)


def load_config(config: str | Path | Config, options: dict | None = None) -> Config:
    """Return a model's config as a new object, with ``options`` applied.

    Raises:
        InputError: The config has no model, is for MMDetection 2.x, or needs an absent package.
    """
    cfg = copy.deepcopy(config) if isinstance(config, Config) else read_config(config)
    if 'model' not in cfg:
        raise InputError(f'{cfg.filename}: the config has no model')
    _apply_options(cfg, options)
    dataloader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    _require_scope_packages(cfg, dataloader)
    _require_mmdetection_3(cfg, dataloader)
    return cfg


def is_checkpoint_path(value: object) -> bool:
    """Return whether ``value`` is a path with the suffix of a PyTorch checkpoint."""
    return isinstance(value, str | Path) and Path(value).suffix.lower() in ('.pt', '.pth')


def resolve_model_files(
    config: str | Path | Config | None, checkpoint: str | Path | None, options: dict | None = None
) -> tuple[Config, str | Path]:
    """Return a model's config and checkpoint. A checkpoint alone is an Ultralytics model.

    Args:
        config: The config, its path, or a checkpoint that takes the place of both.
        checkpoint: The checkpoint, unless ``config`` is one.
        options: As for :func:`load_config`.

    Raises:
        InputError: A file that the model needs is not given, or the config is invalid.
    """
    if config is not None and checkpoint is not None:
        return load_config(config, options), checkpoint
    if not is_checkpoint_path(path := checkpoint or config):
        name = path if isinstance(path, str | Path) else type(path).__name__
        raise InputError(
            f'{name}: expected an MMDetection config and its checkpoint, or one Ultralytics .pt '
            'file. A model object goes into Victim(model)'
        )
    if not Path(str(path)).expanduser().is_file():
        raise InputError(f'{path}: no such checkpoint file')
    cfg = Config(dict(model=dict(type=ULTRALYTICS_TYPE), test_pipeline=[]))
    return load_config(cfg, options), str(path)
