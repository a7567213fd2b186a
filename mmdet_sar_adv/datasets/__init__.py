"""Datasets and image files. ``inspect`` uses this package without importing MMDetection."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..structures.scene import Detections, Scene
from .sources import ImageRecord, get_image_records

if TYPE_CHECKING:
    from .mstar import MSTARDataset
    from .ssdd import SSDDDataset

__all__ = ['Detections', 'ImageRecord', 'MSTARDataset', 'SSDDDataset', 'Scene', 'get_image_records']

_LAZY_MODULES = dict(MSTARDataset='.mstar', SSDDDataset='.ssdd')


def __getattr__(name: str) -> type:
    if name not in _LAZY_MODULES:
        raise AttributeError(name)
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
