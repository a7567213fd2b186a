"""torchvision's detectors behind the model protocols."""

from .model import DETECTOR_CLASSES, TorchvisionModel

__all__ = ['DETECTOR_CLASSES', 'TorchvisionModel']
