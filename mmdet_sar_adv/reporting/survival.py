"""The smallest budget or severity at which each object is lost."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .objects import ObjectTable
from .results import get_row_key, has_lp_budget

SEVERITY_AXIS = 'severity'


class SurvivalSeries(NamedTuple):
    """One attack at several budgets, or one corruption at several severities.

    Attributes:
        name: The name of the attack or the corruption.
        axis: The attack's norm, or ``SEVERITY_AXIS``.
        row_indices: The rows of results.json, by ascending strength.
        strengths: 0 for the clean row, and then the eps or the severity of each row.
        min_lost_strengths: (G,) the smallest of ``strengths`` that loses each object, or infinity.
    """

    name: str
    axis: str
    row_indices: list[int]
    strengths: list[float]
    min_lost_strengths: np.ndarray

    @property
    def column_name(self) -> str:
        """The column of objects.csv that holds ``min_lost_strengths``."""
        return 'min_lost_severity' if self.axis == SEVERITY_AXIS else 'min_lost_eps'

    def compute_fractions(self) -> list[float]:
        """Return the fraction of the objects that no row up to each of ``strengths`` loses."""
        return [float(np.mean(self.min_lost_strengths > strength)) for strength in self.strengths]


def build_survival_series(rows: Sequence[Mapping], table: ObjectTable) -> list[SurvivalSeries]:
    """Group the conclusive ``rows`` that differ only in their Lp budget or their severity."""
    groups: dict[tuple, list[int]] = {}
    for index, row in sorted(enumerate(rows), key=lambda item: get_row_key(item[1])[1]):
        if 'corruption' in row:
            groups.setdefault((row['corruption'], SEVERITY_AXIS), []).append(index)
        elif 'threat' in row and has_lp_budget(row['threat']) and not row.get('dead_gradients'):
            bounds = (value for key, value in row['threat'].items() if key != 'eps')
            groups.setdefault((row['attack'], row['threat']['norm'], *bounds), []).append(index)
    series = []
    for (name, axis, *_), indices in groups.items():
        if len(indices) > 1:
            strengths = [0, *(get_row_key(rows[index])[1] for index in indices)]
            is_lost = np.array([table.rows[index].outcomes != 0 for index in (0, *indices)])
            minima = np.where(is_lost, np.array(strengths)[:, None], np.inf).min(0)
            series.append(SurvivalSeries(name, axis, indices, strengths, minima))
    return sorted(series, key=lambda each: each.axis == SEVERITY_AXIS)
