"""Validates requirements against the rows that a benchmark is about to compute."""

from collections.abc import Sequence
from concurrent.futures import Future

from ..reporting.requirements import MPC_KEYS, Requirement, validate_requirements
from .conditions import AttackCondition, Condition, CorruptionCondition
from .results import SerializedRow, get_condition_id

# The metrics that the clean row lacks, and the keys that mark the kinds of row.
_CORRUPTION_KEYS = 'disturbance_rate', 'psnr', 'attack_seconds'
_ATTACK_KEYS = *_CORRUPTION_KEYS, 'threat', 'queries', 'dead_gradients', 'effective_eps'


def validate_planned_requirements(
    requirements: Sequence[Requirement],
    clean_row: Future[SerializedRow],
    conditions: Sequence[Condition],
) -> None:
    """Raise ``InputError`` before the attacks run if a requirement names no row or no metric."""
    if not requirements:
        return
    rows = [clean := clean_row.result().row]
    content: dict = dict(rows=rows, checks=[])
    for condition in conditions:
        keys = list(_ATTACK_KEYS if isinstance(condition, AttackCondition) else _CORRUPTION_KEYS)
        if isinstance(condition, AttackCondition) and 'accuracy' in clean:
            keys.append('target_rate')
        if isinstance(condition, CorruptionCondition):
            content |= dict.fromkeys(MPC_KEYS)
        rows.append(clean | dict.fromkeys(keys) | get_condition_id(condition))
    validate_requirements(requirements, content)
