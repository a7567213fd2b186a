"""The joint defence as a wrapper of a model."""

from .joint import DefenceMode, DefendedModel

__all__ = ['DefenceMode', 'DefendedModel']
