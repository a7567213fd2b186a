"""Benchmarks, comparisons, attacked datasets and the metrics for MMEngine's evaluator."""

from .attacked_copy import write_attacked_copy
from .benchmark import benchmark
from .compare import compare
from .mmengine_metrics import ChipAccuracy, SSDDMetric
from .suite import benchmark_suite

__all__ = [
    'ChipAccuracy',
    'SSDDMetric',
    'benchmark',
    'benchmark_suite',
    'compare',
    'write_attacked_copy',
]
