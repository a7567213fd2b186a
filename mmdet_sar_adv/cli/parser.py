"""Arguments that several commands share. Light to import."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable, Sequence

from ..errors import InputError

ATTACK_NAMES = (
    'noise speckle fgsm bim pgd mi ni sini tim advgan naa rap cw dag square substitute '
    'apgd rank auto hide transfer scatterer mtd art replay'
)
CORRUPTION_NAMES = (
    'speckle blur contrast resolution jpeg correlated_speckle noise_floor sea_clutter defocus '
    'sidelobes ghosts interference scalloping'
)


def add_command(
    subparsers: _SubParsersAction,
    name: str,
    handler: Callable[[Namespace], int | None],
    summary: str,
) -> ArgumentParser:
    """Add the command ``name``. ``handler`` returns the exit status, or None for success."""
    parser = subparsers.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    return parser


def add_config_arguments(
    parser: ArgumentParser, with_checkpoint: bool, accepts_ultralytics: bool = False
) -> None:
    """Add ``config``, ``--cfg-options`` and, if ``with_checkpoint``, ``checkpoint``."""
    alternative = ', or an Ultralytics .pt file' if accepts_ultralytics else ''
    parser.add_argument('config', help=f"the detector's MMDetection config{alternative}")
    if with_checkpoint:
        parser.add_argument(
            'checkpoint', nargs='?' if accepts_ultralytics else None, help="the config's weights"
        )
    parser.add_argument(
        '--cfg-options', nargs='+', metavar='KEY=VALUE', help='override settings of the config'
    )


def parse_options(pairs: Sequence[str] | None) -> dict:
    """Parse the ``KEY=VALUE`` pairs of ``--cfg-options``."""
    from mmengine.config import DictAction

    namespace = Namespace()
    try:
        DictAction([], 'options')(None, namespace, pairs)
    except (AssertionError, ValueError) as error:
        raise InputError(f'--cfg-options takes KEY=VALUE pairs, not {pairs}') from error
    return namespace.options
