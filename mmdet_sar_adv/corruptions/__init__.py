"""Image degradations with five severities. Nothing here imports MMDetection."""

from .scenes import corrupt_scenes
from .suite import (
    DEFAULT_SEVERITY,
    SEVERITIES,
    SUITE,
    SUITE_VERSION,
    AzimuthAxis,
    Corruption,
    build_corruptions,
)

__all__ = [
    'DEFAULT_SEVERITY',
    'SEVERITIES',
    'SUITE',
    'SUITE_VERSION',
    'AzimuthAxis',
    'Corruption',
    'build_corruptions',
    'corrupt_scenes',
]
