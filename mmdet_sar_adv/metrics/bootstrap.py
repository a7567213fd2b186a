"""Bootstrap over images."""

from collections.abc import Callable

import numpy as np

_RESAMPLE_COUNT, _BATCH_SIZE = 1000, 100


def bootstrap_metric(
    compute_metric: Callable[[np.ndarray], np.ndarray], image_count: int
) -> np.ndarray:
    """Return the metric on 1,000 resamples of the images.

    The resamples depend only on ``image_count``, so two results on one dataset are paired.

    Args:
        compute_metric: Maps (R, image_count) image multiplicities to (R, ...) values.
        image_count: The number of images.
    """
    rng = np.random.RandomState(0)  # NumPy keeps the legacy stream the same in every release
    values = []
    for _ in range(_RESAMPLE_COUNT // _BATCH_SIZE):
        draws = rng.randint(image_count, size=(_BATCH_SIZE, image_count))
        weights = [np.bincount(draw, minlength=image_count) for draw in draws]
        values.append(compute_metric(np.array(weights)))
    return np.concatenate(values)


def compute_confidence_interval(resampled_values: np.ndarray) -> list[float]:
    """Return the 95% percentile interval. NaN, from a resample without objects, is skipped."""
    return np.nanpercentile(resampled_values, [2.5, 97.5]).tolist()
