"""MMDetection models behind the model protocols."""

from .model import MMDetModel

__all__ = ['MMDetModel']
