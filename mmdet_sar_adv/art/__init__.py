"""The Adversarial Robustness Toolbox: its attacks on our victims, in both directions."""

from .attack import ART

__all__ = ['ART', 'MMDetEstimator']


def __getattr__(name: str) -> type:
    # Importing ART takes seconds, and most runs do not need it.
    if name != 'MMDetEstimator':
        raise AttributeError(name)
    from .estimator import MMDetEstimator

    return MMDetEstimator
