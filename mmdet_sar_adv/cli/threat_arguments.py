"""The flags that set the threat of every attack in a command."""

from argparse import ArgumentParser

THREAT_ARGUMENT_NAMES = 'norm', 'region', 'objective'


def add_threat_arguments(parser: ArgumentParser) -> None:
    """Add ``--norm``, ``--region`` and ``--objective``."""
    parser.add_argument(
        '--norm', choices=['linf', 'l2', 'db'], help='the norm that --eps bounds (default: linf)'
    )
    parser.add_argument(
        '--region',
        metavar='NAME',
        help='the pixels that may change: image, ships, background, or a mask file or directory '
        '(default: image)',
    )
    parser.add_argument(
        '--objective',
        metavar='NAME',
        help='loss, rank, hide, vanish, fabricate, mislabel, margin or rap (default: by attack)',
    )
