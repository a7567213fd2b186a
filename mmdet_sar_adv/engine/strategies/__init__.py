"""The ways in which ``AdversarialTrainingHook`` puts attacked images into training."""

from .base import TrainingStrategy
from .free import FreeTraining
from .online import OnlineTraining
from .static import StaticTraining

__all__ = ['FreeTraining', 'OnlineTraining', 'StaticTraining', 'TrainingStrategy']
