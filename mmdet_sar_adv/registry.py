"""Registries for attacks and objectives. Other classes register with MMDetection."""

import inspect
from collections.abc import Mapping
from typing import Any

from mmengine.registry import Registry

from .errors import InputError


class _LazyRegistry(Registry):
    """Imports its ``locations`` when its contents are listed, and not only on ``get``."""

    @property
    def module_dict(self) -> dict[str, type]:
        self.import_from_location()
        return self._module_dict


_LOCATIONS = ['mmdet_sar_adv.attacks', 'mmdet_sar_adv.art']
ATTACKS = _LazyRegistry('attack', scope='mmdet_sar_adv', locations=_LOCATIONS)
OBJECTIVES = _LazyRegistry('objective', scope='mmdet_sar_adv', locations=_LOCATIONS)


def get_registered_class(registry: Registry, name: object) -> type:
    """Return the class registered as ``name``, compared case-insensitively."""
    classes = {key.lower(): value for key, value in registry.module_dict.items()}
    if str(name).lower() not in classes:
        raise InputError(f'Unknown {registry.name} {name!r}. Choose from: {" ".join(classes)}')
    return classes[str(name).lower()]


def get_init_parameter_names(cls: type) -> list[str]:
    """Return the parameters of ``cls``, with those that ``**kwargs`` forwards to its bases."""
    names = []
    for base in cls.__mro__[:-1]:
        if '__init__' in vars(base):
            spec = inspect.getfullargspec(vars(base)['__init__'])
            names += spec.args[1:] + spec.kwonlyargs
            if not spec.varkw:
                break
    return list(dict.fromkeys(names))


def build_from_registry(registry: Registry, cfg: object) -> Any:
    """Build from a name or ``dict(type=..., ...)``; return a callable ``cfg`` unchanged."""
    if isinstance(cfg, str):
        cfg = dict(type=cfg)
    if callable(cfg):
        return cfg
    if not isinstance(cfg, Mapping) or 'type' not in cfg:
        raise InputError(f'An {registry.name} is a name or dict(type=..., ...), not {cfg!r}')
    settings = {key: value for key, value in cfg.items() if key not in ('type', '_scope_')}
    cls = (
        cfg['type']
        if isinstance(cfg['type'], type)
        else get_registered_class(registry, cfg['type'])
    )
    parameter_names = get_init_parameter_names(cls)
    if unknown := [key for key in settings if key not in parameter_names]:
        raise InputError(
            f'{cls.__name__} has no setting {unknown[0]!r}. '
            f'It takes: {", ".join(parameter_names) or "none"}'
        )
    return cls(**settings)
