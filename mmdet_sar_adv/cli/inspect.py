"""The ``inspect`` command, which imports neither MMDetection nor torch."""

import json
from argparse import Namespace

from ..datasets.audit import PROBLEM_DESCRIPTIONS, audit_dataset

_MAX_EXAMPLE_COUNT = 5


def _format_report(report: dict) -> list[str]:
    has_chips = report['layout'] == 'chips'
    counts = '{images:,} images' if has_chips else '{images:,} images, {boxes:,} boxes'
    lines = [f'Layout: {report["layout"]}', f'Total: {counts.format(**report)}']
    splits = [f'Split {name}: {counts.format(**split)}' for name, split in report['splits'].items()]
    lines += splits or ['No split lists']
    unit = 'chips' if has_chips else 'boxes'
    lines += [f'Class {name}: {count:,} {unit}' for name, count in report['classes'].items()]
    for name, summary in report['sizes'].items():
        if summary:
            values = '{least:g} to {most:g} pixels, median {median:g}'.format(**summary)
            lines.append(f'{name.replace("_", " ").capitalize()}: {values}')
    for kind, items in report['problems'].items():
        if items:
            lines.append(f'\n{len(items):,} {PROBLEM_DESCRIPTIONS[kind]}:')
            for item in items[:_MAX_EXAMPLE_COUNT]:
                lines.append(f'  {item if isinstance(item, str) else ", ".join(item)}')
            lines += ['  ... (--json lists all)'] * (len(items) > _MAX_EXAMPLE_COUNT)
    return lines if any(report['problems'].values()) else [*lines, 'No problems found']


def inspect(args: Namespace) -> None:
    """Print the statistics and problems of ``args.data``."""
    report = audit_dataset(args.data, args.sheet)
    print(json.dumps(report, indent=1) if args.json else '\n'.join(_format_report(report)))
