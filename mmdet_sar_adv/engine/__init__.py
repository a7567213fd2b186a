"""Hooks, trainers and optimiser wrappers for MMEngine's runner."""

from .advgan_trainer import AdvGANTrainer
from .bfloat16 import BFloat16OptimWrapper
from .defence_trainer import JointDefenceTrainer
from .eval_hook import AdversarialEvalHook
from .pairs import AttackPairs
from .training_hook import AdversarialTrainingHook
from .visualization import SARVisualizationHook

__all__ = [
    'AdvGANTrainer',
    'AdversarialEvalHook',
    'AdversarialTrainingHook',
    'AttackPairs',
    'BFloat16OptimWrapper',
    'JointDefenceTrainer',
    'SARVisualizationHook',
]
