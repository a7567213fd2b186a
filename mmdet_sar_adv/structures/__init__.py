"""Data structures shared by all packages. Nothing here imports MMDetection.

The tensor structures are imported on first use, so that reading a dataset does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .scene import Detections, Scene

if TYPE_CHECKING:
    from .image_batch import ImageBatch
    from .instances import ImageInstances, Instances
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        module = '.image_batch' if name == 'ImageBatch' else '.instances'
        return getattr(import_module(module, __name__), name)


__all__ = ['Detections', 'ImageBatch', 'ImageInstances', 'Instances', 'Scene']
