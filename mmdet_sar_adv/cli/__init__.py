"""The ``mmdet-sar-adv`` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from .. import register_all_modules
from ..errors import InputError
from .commands import build_parser

_TRACEBACK_VARIABLE = 'MMDET_SAR_ADV_TRACEBACK'
_COMMANDS_WITHOUT_MMDETECTION = ('doctor', 'inspect', 'report')


def _report_error(message: object, exit_status: int) -> int:
    if os.environ.get(_TRACEBACK_VARIABLE):
        raise
    # The message of a dataloader worker's error includes its traceback.
    print(f'error: {str(message).rpartition("InputError: ")[2].strip()}', file=sys.stderr)
    return exit_status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv`` (default: ``sys.argv[1:]``) and return its exit status."""
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may be unable to encode a file name
        sys.stdout.reconfigure(errors='backslashreplace')
    # MMDetection causes these warnings in current torch, and a user cannot act on them.
    warnings.filterwarnings('ignore', r'torch\.meshgrid|`torch\.(cuda\.amp|jit)|`TorchScript`')
    try:
        if args.command not in _COMMANDS_WITHOUT_MMDETECTION:
            register_all_modules()
    except Exception as error:  # an incompatible binary can raise any exception
        return _report_error(f'import failed: {error}. Run "mmdet-sar-adv doctor"', 1)

    try:
        return args.handler(args) or 0
    except (InputError, OSError) as error:
        return _report_error(error, 2)
    except KeyboardInterrupt:
        return _report_error('interrupted', 130)
    except Exception as error:
        hint = f'set {_TRACEBACK_VARIABLE}=1 for the traceback'
        return _report_error(f'{type(error).__name__}: {error} ({hint})', 1)
