"""The cost of the corruptions on a CPU: time relative to detection, and peak memory."""

import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from measurement import ROOT, create_parser, load_inputs, measure_process

from mmdet_sar_adv.corruptions import SUITE, build_corruptions, corrupt_scenes
from mmdet_sar_adv.datasets.synthetic import write_synthetic_dataset


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def measure_time(args: Namespace) -> None:
    """Print the CPU time of each corruption. Detection is timed once, on clean images."""
    victim, _, scenes = load_inputs(args)
    victim.detect(scenes[:1])  # warm-up
    detection_seconds = measure_cpu_seconds(partial(victim.detect, scenes))
    print(f'detection: {1000 * detection_seconds / len(scenes):.1f} ms for each image')
    ratios = []
    for name in SUITE:
        functions = [partial(corrupt_scenes, scenes, each) for each in build_corruptions(name)]
        ratios.append([measure_cpu_seconds(function) / detection_seconds for function in functions])
        print(f'{name}: {" ".join(f"{ratio:.3f}" for ratio in ratios[-1])} of detection')
    print(f'all: {np.mean(ratios):.3f} of detection, and at most {np.max(ratios):.3f}')


def measure_memory(args: Namespace) -> None:
    """Print the peak memory of a benchmark on synthetic images, and on ten times as many."""
    options = '--attack', 'none', '--corruption', 'all', '--severity', 5, '--no-checks'
    for image_count in (args.limit or 100, 10 * (args.limit or 100)):
        with tempfile.TemporaryDirectory() as directory:
            write_synthetic_dataset(data := Path(directory, 'data'), train=1, test=image_count)
            files = ROOT / 'tools/benchmark.py', args.config, args.checkpoint
            usage = measure_process(*files, '--data', data, '--out', f'{directory}/out', *options)
        print(f'{image_count} images: {usage.mebibytes:.0f} MiB')


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument('--memory', action='store_true', help='measure memory in place of time')
    args = parser.parse_args()
    (measure_memory if args.memory else measure_time)(args)


if __name__ == '__main__':
    main()
