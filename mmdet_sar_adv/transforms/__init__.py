"""Transforms for MMDetection data pipelines."""

from .adversarial_attack import AdversarialAttack
from .chips import PackChipInputs, RandomChipPose
from .sar_corruption import SARCorruption
from .ship_collage import ShipCollage

__all__ = ['AdversarialAttack', 'PackChipInputs', 'RandomChipPose', 'SARCorruption', 'ShipCollage']
