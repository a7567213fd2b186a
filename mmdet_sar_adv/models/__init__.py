"""Networks: the chip classifier, MobileNetV3, the joint defence, and those that attacks train."""

from .classifier import ChipClassifier
from .defence import DefenceNetworks, JointDefence
from .mobilenet import MobileNetV3
from .timm_weights import load_from_timm

__all__ = [
    'ChipClassifier',
    'DefenceNetworks',
    'JointDefence',
    'MobileNetV3',
    'load_from_timm',
]
