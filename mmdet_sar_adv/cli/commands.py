"""The command line's parser, and the commands that do not evaluate attacks.

Handlers import what they need, so that ``--help`` imports neither NumPy nor torch.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, explain_missing_mmdetection
from ..version import __version__
from .evaluation_commands import add_evaluation_commands
from .parser import add_command, add_config_arguments, parse_options

if TYPE_CHECKING:
    from mmengine.config import Config

_INCONCLUSIVE_EXIT_STATUS = 4


def _add_runner_arguments(parser: ArgumentParser, with_checkpoint: bool) -> None:
    add_config_arguments(parser, with_checkpoint)
    parser.add_argument(
        '--data', metavar='DIR', help="a data directory that overrides the config's datasets"
    )
    parser.add_argument('--work-dir', metavar='DIR', help='the directory for logs and checkpoints')
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument(
        '--local-rank', '--local_rank', type=int, default=0, help='set by the launcher'
    )


def build_parser() -> ArgumentParser:
    """Build the parser. It stores each command's function as ``handler``."""
    parser = ArgumentParser(
        'mmdet-sar-adv', description='Attack, harden and benchmark SAR ship detectors.'
    )
    parser.add_argument('--version', action='version', version=__version__)
    subparsers = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')

    summary = 'train a tiny detector, attack it, harden it and attack it again'
    demo = add_command(subparsers, 'demo', run_demo_command, summary)
    demo.add_argument('--out', metavar='DIR', default='work_dirs/demo')
    demo.add_argument('--data', metavar='DIR', help='a data directory (default: synthetic scenes)')

    train = add_command(subparsers, 'train', run_train_command, 'train a detector')
    _add_runner_arguments(train, with_checkpoint=False)
    train.add_argument(
        '--resume', nargs='?', const='auto', metavar='CHECKPOINT', help='(default: the latest)'
    )
    train.add_argument('--amp', action='store_true', help='use mixed precision')
    train.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate to the batch size'
    )

    test = add_command(subparsers, 'test', run_test_command, "run a config's test loop")
    _add_runner_arguments(test, with_checkpoint=True)
    test.add_argument('--split', metavar='NAME', help='a split of the data (default: test)')
    test.add_argument('--out', metavar='FILE.pkl', help='save the clean predictions')
    test.add_argument(
        '--show-dir',
        metavar='DIR',
        help='draw the clean and attacked images with their detections in WORK_DIR/TIMESTAMP/DIR',
    )
    test.add_argument('--tta', action='store_true', help='use test-time augmentation')

    add_evaluation_commands(subparsers)

    summary = "report a data directory's layout, statistics and problems"
    inspect = add_command(subparsers, 'inspect', run_inspect_command, summary)
    inspect.add_argument('data', metavar='DATA')
    inspect.add_argument('--json', action='store_true', help='print the full report as JSON')
    inspect.add_argument('--sheet', metavar='FILE.png', help='draw sample images with their boxes')

    summary = 'check the installation with one attack step, and give the fix for each problem'
    add_command(subparsers, 'doctor', run_doctor_command, summary)
    return parser


def _load_runner_config(args: Namespace) -> 'Config':
    from ..config_loading import load_config

    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    cfg = load_config(args.config, parse_options(args.cfg_options))
    cfg.launcher = args.launcher
    cfg.work_dir = args.work_dir or cfg.get('work_dir') or f'work_dirs/{Path(args.config).stem}'
    return cfg


def run_demo_command(args: Namespace) -> None:
    """Run the demo and print its results."""
    from ..reporting import format_table
    from .demo import run_demo

    print(format_table(run_demo(Path(args.out), args.data)))


def run_train_command(args: Namespace) -> None:
    """Train a model."""
    from ..engine import runs

    cfg = _load_runner_config(args)
    runs.override_data_root(cfg, args.data)
    if args.amp:
        runs.enable_amp(cfg)
    if args.auto_scale_lr:
        if 'base_batch_size' not in cfg.get('auto_scale_lr', {}):
            raise InputError('--auto-scale-lr needs auto_scale_lr.base_batch_size in the config')
        cfg.auto_scale_lr.enable = True
    if args.resume == 'auto':
        cfg.resume = 'auto'
    elif args.resume:
        cfg.resume, cfg.load_from = True, args.resume
    runs.train(cfg)


def run_test_command(args: Namespace) -> int:
    """Run a config's test loop and return the exit status."""
    from ..engine import runs
    from ..engine.eval_hook import INVALID_GRADIENTS_KEY

    options = {name: getattr(args, name) for name in ('out', 'data', 'split', 'show_dir', 'tta')}
    metrics = runs.test(_load_runner_config(args), args.checkpoint, **options)
    keys = [key for key in metrics if key.endswith(f'/{INVALID_GRADIENTS_KEY}')]
    for key in keys:
        print(f'inconclusive: zero or NaN gradients ({key}={metrics[key]})', file=sys.stderr)
    return _INCONCLUSIVE_EXIT_STATUS if keys else 0


def run_inspect_command(args: Namespace) -> None:
    """Report on a data directory."""
    with explain_missing_mmdetection():
        from .inspect import inspect

    inspect(args)


def run_doctor_command(args: Namespace) -> int:
    """Check the installation and return the exit status."""
    from .doctor import run_environment_checks

    return 0 if run_environment_checks() else 1
