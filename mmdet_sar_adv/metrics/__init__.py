"""Matching and metrics on NumPy arrays. Nothing here imports MMDetection."""

from .operating_point import ObjectOutcomes, OperatingPoint
from .tasks import (
    CLASSIFICATION,
    DETECTION,
    MetricContext,
    Task,
    evaluate_detections,
    get_primary_metric,
    get_task,
)

__all__ = [
    'CLASSIFICATION',
    'DETECTION',
    'MetricContext',
    'ObjectOutcomes',
    'OperatingPoint',
    'Task',
    'evaluate_detections',
    'get_primary_metric',
    'get_task',
]
