"""Objectives: one value for each image, which an attack maximises."""

from .base import Objective
from .loss import Loss
from .margin import Margin
from .rank import Rank
from .rap import ProposalLoss
from .scores import Fabricate, Hide, Mislabel, Vanish

__all__ = [
    'Fabricate',
    'Hide',
    'Loss',
    'Margin',
    'Mislabel',
    'Objective',
    'ProposalLoss',
    'Rank',
    'Vanish',
]
