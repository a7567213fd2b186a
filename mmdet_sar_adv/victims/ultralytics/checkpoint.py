"""Loads Ultralytics' pickled modules without running code that the file chooses.

``torch.load(weights_only=True)`` lets a file call any allowed class with its own arguments, and
some constructors of ``ultralytics.nn`` evaluate strings or download weights. The file therefore
receives only inert placeholders, which become modules after it has been read.
"""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import MethodType, SimpleNamespace
from typing import Any, ClassVar

from torch import nn
from ultralytics.nn.tasks import BaseModel, DetectionModel
from ultralytics.utils import loss, tal

from ...compat import load_checkpoint_file
from ...errors import InputError

_LAYER_PACKAGES = ('torch.nn.modules.', 'ultralytics.nn.modules.', 'ultralytics.nn.tasks.')
_RENAMED_LAYERS: dict[str, type] = {
    'ultralytics.nn.modules.block.Silence': nn.Identity,
    'ultralytics.nn.tasks.YOLOv10DetectionModel': DetectionModel,
}
# A trainer leaves these in a checkpoint. They are read as plain attributes, without their class.
_TRAINING_STATE_NAMES = (
    'ultralytics.utils.IterableSimpleNamespace',
    'ultralytics.yolo.utils.IterableSimpleNamespace',
    'ultralytics.utils.loss.v10DetectLoss',
    *(
        f'{module.__name__}.{name}'
        for module in (loss, tal)
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__
    ),
)
_PATH_NAMES = [f'{m}.{s}Path' for m in ('pathlib', 'pathlib._local') for s in ('Posix', 'Windows')]


class _Placeholder:
    """Receives the attributes of one pickled object. A subclass exists for each allowed name."""

    layer_class: ClassVar[type | None]
    instances: ClassVar[list]

    def __new__(cls, *args: object) -> '_Placeholder':
        cls.instances.append(instance := super().__new__(cls))
        return instance

    def __init__(self, *args: object) -> None:
        if self.layer_class:  # only a namespace is pickled as a call
            raise pickle.UnpicklingError(f'GLOBAL {type(self).__name__}')


def _iter_layer_classes() -> Iterator[tuple[str, type]]:
    for module_name, module in list(sys.modules.items()):
        if f'{module_name}.'.startswith(_LAYER_PACKAGES):
            for name, value in vars(module).items():
                is_layer = isinstance(value, type) and issubclass(value, nn.Module)
                if is_layer and f'{value.__module__}.'.startswith(_LAYER_PACKAGES):
                    yield f'{module_name}.{name}', value


def _bind_forward_method(owner: object, name: str) -> MethodType:
    """Replace ``getattr``, through which a fused layer names its own ``forward_fuse``."""
    layer_class = type(owner).layer_class if isinstance(owner, _Placeholder) else None
    if name not in ('forward', 'forward_fuse') or not hasattr(layer_class, name):
        raise pickle.UnpicklingError(f'GLOBAL getattr for {name!r}')
    return MethodType(getattr(layer_class, name), owner)


def _read_checkpoint(path: str | Path) -> dict:
    instances: list[Any] = []
    classes = dict(_iter_layer_classes()) | _RENAMED_LAYERS | dict.fromkeys(_TRAINING_STATE_NAMES)
    allowed_globals: dict[str, Any] = {
        name: type(name, (_Placeholder,), dict(layer_class=value, instances=instances))
        for name, value in classes.items()
    }
    allowed_globals |= dict.fromkeys(_PATH_NAMES, lambda *parts: '/'.join(parts))
    allowed_globals['builtins.getattr'] = _bind_forward_method
    checkpoint = load_checkpoint_file(path, extra_globals=allowed_globals)
    for instance in instances:
        if layer_class := type(instance).layer_class:
            instance.__class__ = layer_class
            # It adds the attributes that modules of earlier torch releases lack.
            layer_class.__setstate__(instance, vars(instance))
    return checkpoint


def load_ultralytics_model(path: str | Path) -> nn.Module:
    """Return the float32 model of a checkpoint, on the CPU, with its training settings as ``args``.

    Raises:
        InputError: The file is missing or corrupt, holds no Ultralytics model, or references a
            global other than the layer classes of ``ultralytics.nn`` and ``torch.nn``.
    """
    checkpoint = _read_checkpoint(path)
    model = next((m for key in ('ema', 'model') if (m := checkpoint.get(key)) is not None), None)
    if not isinstance(model, BaseModel):
        raise InputError(
            f'{path}: not an Ultralytics checkpoint. An MMDetection checkpoint needs its config '
            'before it'
        )
    settings: dict[str, Any] = {}
    for stored in (getattr(model, 'args', None), checkpoint.get('train_args')):
        settings |= vars(stored) if isinstance(stored, _Placeholder) else stored or {}
    model.args, model.criterion = SimpleNamespace(**settings), None
    return model.float().eval()
