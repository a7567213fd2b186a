"""The commands ``benchmark``, ``attack``, ``compare`` and ``report``.

Handlers import what they need, so that ``--help`` imports neither NumPy nor torch.
"""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _SubParsersAction
from fractions import Fraction
from pathlib import Path

from ..files import find_unused_path
from .parser import ATTACK_NAMES, CORRUPTION_NAMES, add_command, add_config_arguments, parse_options
from .requirements import add_require_argument, get_benchmark_requirements, print_unmet_requirements
from .threat_arguments import THREAT_ARGUMENT_NAMES, add_threat_arguments

_EXIT_BELOW_THRESHOLD, _EXIT_INCONCLUSIVE = 3, 4


def _parse_number(text: str) -> float:
    """Also parse fractions such as ``8/255``, so that the threat model can explain the unit."""
    try:
        value = Fraction(text)
    except (ValueError, ZeroDivisionError):
        raise ArgumentTypeError(f'{text!r} is not a number') from None
    return int(value) if value.denominator == 1 else float(value)


def _add_attack_arguments(parser: ArgumentParser, nargs: str | None, default: str) -> None:
    parser.add_argument('--out', metavar='DIR', required=True, help='the output directory')
    parser.add_argument(
        '--split', metavar='NAME', help='a split of the data directory (default: test)'
    )
    parser.add_argument(
        '--attack',
        nargs=nargs,
        metavar='NAME',
        help=f'{ATTACK_NAMES}, a config file of attacks, or none (default: {default})',
    )
    parser.add_argument(
        '--eps',
        nargs=nargs,
        type=_parse_number,
        metavar='N',
        help='the budget in grey levels of 255 (default: 4)',
    )
    parser.add_argument('--steps', type=int, metavar='N', help='for the attacks that take steps')
    add_threat_arguments(parser)
    parser.add_argument(
        '--corruption',
        nargs=nargs,
        metavar='NAME',
        help=f'{CORRUPTION_NAMES}, ' + ('all or basic' if nargs else 'in place of an attack'),
    )
    parser.add_argument(
        '--severity',
        nargs=nargs,
        type=int,
        metavar='N',
        help=f'of the corruption, from 1 to 5 (default: {"each" if nargs else 3})',
    )
    parser.add_argument(
        '--azimuth-axis',
        choices=['random', 'vertical', 'horizontal'],
        default='random',
        help='of the images, for the corruptions (default: drawn for each image)',
    )
    parser.add_argument(
        '--tile',
        type=int,
        metavar='N',
        help='the tile size for larger images; 0 disables tiling (default: tile large scenes)',
    )
    parser.add_argument('--seed', type=int, default=0, metavar='N')
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: a GPU if there is one)')
    parser.add_argument(
        '--precision',
        choices=['auto', 'float32', 'bfloat16'],
        default='auto',
        help='of gradients; scores always use float32',
    )


def add_evaluation_commands(subparsers: _SubParsersAction) -> None:
    """Add ``benchmark``, ``attack``, ``compare`` and ``report`` to the command line."""
    benchmark = add_command(
        subparsers,
        'benchmark',
        run_benchmark_command,
        'measure accuracy under attack and corruption',
    )
    add_config_arguments(benchmark, with_checkpoint=False, accepts_ultralytics=True)
    benchmark.add_argument(
        'checkpoint', nargs='?', help="the config's weights; none if it lists several detectors"
    )
    benchmark.add_argument('--launcher', choices=['none', 'pytorch'], default='none')
    benchmark.add_argument('--local-rank', '--local_rank', help='set by the launcher')
    benchmark.add_argument(
        '--data',
        metavar='PATH',
        help="a data directory or a YOLO data.yaml (default: the config's test set)",
    )
    _add_attack_arguments(benchmark, '+', 'the standard suite')
    benchmark.add_argument(
        '--fail-under',
        type=float,
        metavar='AP50',
        help='exit with status 3 if the headline is lower',
    )
    benchmark.add_argument(
        '--source',
        nargs='+',
        metavar='FILE',
        help='a second detector, as CONFIG CHECKPOINT or one .pt file, to check that an attack '
        'made on it is no stronger',
    )
    benchmark.add_argument(
        '--no-checks',
        dest='checks',
        action='store_false',
        help='skip the checks for false robustness',
    )
    for name in ('score', 'IoU'):
        benchmark.add_argument(
            f'--{name.lower()}-thr',
            type=float,
            default=0.5,
            metavar='X',
            help=f'the minimum {name} for precision, recall and success rate (default: 0.5)',
        )
    benchmark.add_argument(
        '--save-images', action='store_true', help='write the modified images as PNG'
    )
    benchmark.add_argument('--limit', type=int, metavar='N', help='use only N evenly spaced images')
    benchmark.add_argument(
        '--batch-size',
        type=int,
        metavar='N',
        help='images attacked at once (default: to suit the device)',
    )

    attack = add_command(
        subparsers,
        'attack',
        run_attack_command,
        'write an attacked or corrupted copy of a dataset, a directory of images or one image',
    )
    add_config_arguments(attack, with_checkpoint=True, accepts_ultralytics=True)
    attack.add_argument('--data', metavar='PATH', required=True)
    _add_attack_arguments(attack, None, 'rank')

    compare = add_command(
        subparsers, 'compare', run_compare_command, 'rank finished benchmarks in one report'
    )
    compare.add_argument('directories', nargs='+', metavar='DIR', help="each benchmark's --out")
    compare.add_argument('--out', metavar='DIR', help='(default: a new work_dirs/comparison)')

    report = add_command(
        subparsers, 'report', run_report_command, 'rebuild a report from its stored results'
    )
    report.add_argument('directory', metavar='DIR', help='the --out of benchmark or compare')
    for parser in (benchmark, compare, report):
        add_require_argument(parser)


def _get_attack_options(args: Namespace, *extra_names: str) -> dict:
    from ..config_loading import is_checkpoint_path, read_config, resolve_model_files

    overrides = parse_options(args.cfg_options)
    if args.checkpoint or is_checkpoint_path(args.config) or 'checkpoint' in extra_names:
        cfg, args.checkpoint = resolve_model_files(args.config, args.checkpoint, overrides)
    else:  # a list of detectors
        cfg = read_config(args.config, overrides)
    names = ['data', 'out', 'split', 'eps', 'steps', 'seed', 'device', 'precision', 'tile']
    names += THREAT_ARGUMENT_NAMES
    options = {name: getattr(args, name) for name in (*names, 'azimuth_axis', *extra_names)}
    return dict(options, config=cfg)


def _print_results(content: dict, directory: str | Path) -> int:
    """Print the results and return the exit status that they imply."""
    from ..reporting import format_results, is_inconclusive

    print(f'{format_results(content)}\nWrote {Path(directory, "report.html")}')
    if is_inconclusive(content):
        print('inconclusive: a gradient was zero or NaN', file=sys.stderr)
        return _EXIT_INCONCLUSIVE
    return _EXIT_BELOW_THRESHOLD if print_unmet_requirements(content) else 0


def run_benchmark_command(args: Namespace) -> int:
    """Run a benchmark and return the exit status."""
    from ..evaluation import benchmark, benchmark_suite

    names = ['save_images', 'limit', 'batch_size', 'checks', 'source', 'score_thr', 'iou_thr']
    options = dict(_get_attack_options(args, *names, 'launcher'), attacks=args.attack)
    options.update(corruptions=args.corruption, severities=args.severity)
    options.update(require=get_benchmark_requirements(args))
    content = (
        benchmark(checkpoint=args.checkpoint, **options)
        if args.checkpoint
        else benchmark_suite(**options)
    )
    if not content:  # rank 0 reports
        return 0
    return _print_results(content, Path(args.out, '' if args.checkpoint else 'comparison'))


def run_compare_command(args: Namespace) -> int:
    """Rank finished benchmarks and return the exit status."""
    from ..evaluation import compare

    directory = args.out or find_unused_path(Path('work_dirs/comparison'))
    return _print_results(compare(args.directories, directory, args.require), directory)


def run_report_command(args: Namespace) -> int:
    """Rebuild a report and return the exit status."""
    from ..reporting import rebuild_report

    return _print_results(rebuild_report(args.directory, args.require), args.directory)


def run_attack_command(args: Namespace) -> int:
    """Write an attacked or corrupted copy of a dataset and return the exit status."""
    from ..evaluation import write_attacked_copy

    options = _get_attack_options(args, 'checkpoint', 'attack', 'corruption', 'severity')
    content, kind = write_attacked_copy(**options), 'corrupted' if args.corruption else 'attacked'
    print(f'Wrote {content["data"]["images"]} {kind} image(s) to {args.out}')
    if 'inconclusive' in content:
        print(f'inconclusive: {content["inconclusive"]}', file=sys.stderr)
        return _EXIT_INCONCLUSIVE
    return 0
