"""Adapters that read candidates and losses from each kind of head."""

from mmdet.models.detectors import DetectionTransformer, SingleStageDetector, TwoStageDetector
from torch import nn

from ....errors import InputError
from ....models import ChipClassifier
from .base import HeadAdapter
from .classifier import ClassifierAdapter
from .dense import OneStageAdapter
from .query import QueryAdapter
from .two_stage import TwoStageAdapter

__all__ = ['HeadAdapter', 'get_adapter_class']

_ADAPTERS = (
    (ChipClassifier, 'head', ClassifierAdapter),
    (TwoStageDetector, 'roi_head', TwoStageAdapter),
    (SingleStageDetector, 'bbox_head', OneStageAdapter),
    (DetectionTransformer, 'bbox_head', QueryAdapter),
)


def get_adapter_class(model: nn.Module) -> type[HeadAdapter]:
    """Return the adapter for the base class of ``model``."""
    for base, head_name, adapter_class in _ADAPTERS:
        if isinstance(model, base) and hasattr(model, head_name):
            return adapter_class
    raise InputError(
        f'{type(model).__name__} cannot be attacked: it is not a SingleStageDetector, '
        'TwoStageDetector or DetectionTransformer with a box head, a ChipClassifier, '
        "an Ultralytics detector, torchvision's FasterRCNN, RetinaNet, FCOS or SSD, "
        'a function from an image to boxes, or a BlackBoxModel (device, num_classes and predict)'
    )
