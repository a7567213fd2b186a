"""Attacks, their objectives, and the executor that runs them."""

from . import methods, objectives
from .base import Attack, build_attack
from .executor import AttackExecutor
from .result import AttackResult
from .search import Search
from .single_image import attack_image

__all__ = [
    'Attack',
    'AttackExecutor',
    'AttackResult',
    'Search',
    'attack_image',
    'build_attack',
    'methods',
    'objectives',
]
