"""Runs the tests on CUDA, then prints the speed targets of one or more detectors as a table.

Each timing is a new process, so it includes the warm-up of CUDA and cuDNN.
"""

import json
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import torch
from measurement import ROOT, measure_process


def run_benchmark(*arguments: object) -> tuple[list[dict], float]:
    with tempfile.TemporaryDirectory() as directory:
        usage = measure_process(ROOT / 'tools/benchmark.py', *arguments, '--out', directory)
        return json.loads(Path(directory, 'results.json').read_text())['rows'], usage.wall_seconds


def measure_detector(inputs: list[str], art_batch_sizes: list[int]) -> dict[str, str]:
    def run_script(name: str, *arguments: object) -> dict:
        return json.loads(
            measure_process(ROOT / 'benchmarks' / name, *inputs, *arguments).last_line
        )

    art = {n: run_script('art_peer.py', '--batch-size', n) for n in (1, *art_batch_sizes)}
    art_seconds = {size: row['attack_seconds'] for size, row in art.items()}
    best_size = min(art_seconds, key=art_seconds.get)
    rows = {
        'ART, batch size 1': f'{art_seconds[1]:.1f} s, AP50 {art[1]["ap50"]:.3f}',
        'ART, best batch size': f'{art_seconds[best_size]:.1f} s at {best_size}',
    }
    for name in ('rank', 'pgd'):
        row = run_benchmark(*inputs, '--attack', name, '--no-checks')[0][1]
        speedups = [art_seconds[size] / row['attack_seconds'] for size in (1, best_size)]
        rows[name] = f'{row["attack_seconds"]:.1f} s, AP50 {row["ap50"]:.3f}'
        rows[f'{name} against both (targets 10, 3)'] = '{:.1f}, {:.1f}'.format(*speedups)
    rows['rank step / floor (target 1.5)'] = f'{run_script("floor.py")["rank_step"]:.2f}'
    (_, auto, *_), seconds = run_benchmark(*inputs)
    rows['benchmark (target 60 s)'] = f'{seconds:.0f} s, auto AP50 {auto["ap50"]:.3f}'
    return rows


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        '--detector', nargs=2, action='append', default=[], metavar=('CONFIG', 'CHECKPOINT')
    )
    parser.add_argument('--art-batch-sizes', nargs='+', type=int, default=[8, 32, 64])
    parser.add_argument('--no-tests', action='store_true')
    args, data_arguments = parser.parse_known_args()  # --data, --split and --limit
    if not args.no_tests:
        if not torch.cuda.is_available():
            parser.error('the tests need CUDA. With --no-tests, the table is for the CPU')
        subprocess.run([sys.executable, '-m', 'pytest', '-q', '-n', '8'], cwd=ROOT, check=True)
    columns = [measure_detector([*d, *data_arguments], args.art_batch_sizes) for d in args.detector]
    print('| |', *(f'{Path(config).stem} |' for config, _ in args.detector))
    print('|---' * (len(columns) + 1) + '|')
    for name in columns[0] if columns else ():
        print(f'| {name} |', *(f'{column[name]} |' for column in columns))


if __name__ == '__main__':
    main()
