"""Tables, plots and HTML. Everything here reads stored results only."""

from .results import FORMAT, ExampleImage, StoredResults, is_inconclusive
from .sections import format_results, format_table
from .writer import OUTPUT_NAMES, rebuild_report, write_report

__all__ = [
    'FORMAT',
    'OUTPUT_NAMES',
    'ExampleImage',
    'StoredResults',
    'format_results',
    'format_table',
    'is_inconclusive',
    'rebuild_report',
    'write_report',
]
