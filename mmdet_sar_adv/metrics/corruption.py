"""Mean and relative performance under corruption (Michaelis et al., arXiv 1907.07484)."""

from collections.abc import Mapping, Sequence

import numpy as np

from .bootstrap import compute_confidence_interval
from .tasks import get_task


def resample_mpc(rows: Sequence[Mapping]) -> np.ndarray:
    """Return (R,) mPC on each bootstrap resample; NaN for a resample without objects.

    Args:
        rows: Rows of results.json, each merged with its entry of curves.json.
    """
    key = f'resampled_{get_task(rows[0]).corruption_metric_key}'
    return np.array([row[key] for row in rows], float).mean(0)


def compute_mpc(clean: Mapping, rows: Sequence[Mapping]) -> dict:
    """Return ``mpc``, ``rpc`` and their 95% intervals. rPC is None if the clean metric is 0.

    All rows share their resamples, so the intervals account for the correlation between rows.

    Args:
        clean: The clean row of results.json, merged with its entry of curves.json.
        rows: The corruption rows, merged likewise.
    """
    key = get_task(clean).corruption_metric_key
    mpc = float(np.mean([row[key] for row in rows]))
    resampled, resampled_clean = resample_mpc(rows), resample_mpc([clean])
    is_defined = resampled_clean > 0
    ratios = resampled[is_defined] / resampled_clean[is_defined]
    return dict(
        mpc=mpc,
        mpc_interval=compute_confidence_interval(resampled),
        rpc=mpc / clean[key] if clean[key] else None,
        rpc_interval=compute_confidence_interval(ratios) if clean[key] else None,
    )


def summarize_corruption_rows(clean: Mapping, rows: Sequence[Mapping]) -> dict:
    """Return :func:`compute_mpc` of all ``rows``, and of each corruption in ``corruptions``."""
    groups: dict[str, list[Mapping]] = {}
    for row in rows:
        groups.setdefault(row['corruption'], []).append(row)
    by_name = {name: compute_mpc(clean, group) for name, group in groups.items()}
    return dict(compute_mpc(clean, rows), corruptions=by_name)
