"""Models as functions of stored pixels. The protocols and tiling do not import MMDetection."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..errors import explain_missing_mmdetection
from .protocols import BlackBoxModel, DifferentiableBatch, WhiteBoxModel

if TYPE_CHECKING:
    from .loading import Victim, load_config, load_victim
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        with explain_missing_mmdetection():
            return getattr(import_module('.loading', __name__), name)


__all__ = [
    'BlackBoxModel',
    'DifferentiableBatch',
    'Victim',
    'WhiteBoxModel',
    'load_config',
    'load_victim',
]
