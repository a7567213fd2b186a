"""Adversarial attacks and training for SAR ship detectors in MMDetection.

Importing the package imports neither torch nor MMDetection. It installs the post-import hooks of
:mod:`mmdet_sar_adv.compat`, and MMDetection's registries then load the package's datasets,
transforms, models, metrics and hooks at their first lookup.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from .compat import install_patches
from .errors import explain_missing_mmdetection
from .version import __version__

__all__ = ['__version__', 'attack_image', 'draw_pair', 'load_victim', 'register_all_modules']

_LAZY_MODULES = dict(attack_image='attacks', draw_pair='datasets.drawing', load_victim='victims')


def _import_submodule(name: str) -> ModuleType:
    with explain_missing_mmdetection():
        return import_module(f'.{name}', __name__)


def register_all_modules() -> None:
    """Register every class that a config can name now, without waiting for a registry lookup."""
    _import_submodule('registration')


if TYPE_CHECKING:
    from .attacks import attack_image
    from .datasets.drawing import draw_pair
    from .victims import load_victim
else:

    def __getattr__(name: str) -> object:
        if submodule := _LAZY_MODULES.get(name):
            return getattr(_import_submodule(submodule), name)
        if name.isidentifier() and not name.startswith('_') and find_spec(f'.{name}', __name__):
            return _import_submodule(name)
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')


install_patches()
