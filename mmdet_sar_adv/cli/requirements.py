"""The flag ``--require``, which ``benchmark``, ``compare`` and ``report`` share."""

import sys
from argparse import ArgumentParser, Namespace

from ..errors import check_number


def add_require_argument(parser: ArgumentParser) -> None:
    """Add ``--require``. Its value is None if the flag is absent."""
    parser.add_argument(
        '--require',
        nargs='*',
        action='extend',
        metavar='CONDITION',
        help="exit with status 3 unless each holds in the worst row, as in 'recall>=0.9'. "
        "'recall.low>=0.8' tests the bound of the interval, and 'recall@pgd_eps4>=0.5' one row",
    )


def get_benchmark_requirements(args: Namespace) -> list[str]:
    """Return the values of ``--require``, and ``--fail-under`` as one more."""
    from ..reporting.requirements import HEADLINE_METRIC

    requirements = list(args.require or ())
    if args.fail_under is not None:
        check_number('--fail-under', args.fail_under, maximum=1)
        requirements.append(f'{HEADLINE_METRIC}>={args.fail_under}')
    return requirements


def print_unmet_requirements(content: dict) -> bool:
    """Print each unmet requirement to standard error, and return whether there is one."""
    from ..reporting.requirements import describe_requirement, list_unmet_requirements

    for entry in (entries := list_unmet_requirements(content)):
        print(f'failed: {describe_requirement(entry)}', file=sys.stderr)
    return bool(entries)
