"""What an attacker may change. Nothing here knows a model."""

from .budget import Budget, L2Budget
from .builder import build_budget
from .scatterers import ScattererBudget, ScattererThreat
from .threat_model import ThreatModel

__all__ = [
    'Budget',
    'L2Budget',
    'ScattererBudget',
    'ScattererThreat',
    'ThreatModel',
    'build_budget',
]
