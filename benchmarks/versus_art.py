"""Runs ART's ten steps of PGD and our attacks one after the other, each in its own process.

Prints AP, time and peak memory, with ratios to ART, and writes OUT/versus.json. It uses a GPU if
there is one. The memory is the process's resident size, which excludes GPU memory.
"""

import json
from argparse import ArgumentParser
from pathlib import Path

from measurement import ROOT, measure_process

from mmdet_sar_adv.files import require_empty_directory, write_json


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('--out', type=Path, required=True)
    parser.add_argument(
        '--runs',
        nargs='+',
        default=['pgd:10', 'rank:3', 'rank:10', 'auto:10'],
        metavar='ATTACK:STEPS[:BATCH]',
    )
    parser.add_argument('--precision', default='auto')
    args, common_arguments = (
        parser.parse_known_args()
    )  # --data, --split, --eps and --limit go to both sides
    common_arguments = [args.config, args.checkpoint, *common_arguments]
    require_empty_directory(args.out)

    line, memory, *_ = measure_process(ROOT / 'benchmarks/art_peer.py', *common_arguments)
    rows = {'art:10': dict(json.loads(line), memory=memory)}
    for run in args.runs:
        attack, steps, *batch = run.split(':')
        out = args.out / run.replace(':', '_')
        options = [
            '--attack',
            attack,
            '--steps',
            steps,
            '--precision',
            args.precision,
            '--save-images',
            '--no-checks',
        ]
        options += ['--batch-size', *batch] if batch else []
        _, memory, *_ = measure_process(
            ROOT / 'tools/benchmark.py', *common_arguments, *options, '--out', out
        )
        rows[run] = dict(json.loads((out / 'results.json').read_text())['rows'][1], memory=memory)
    write_json(args.out / 'versus.json', rows)

    art = rows['art:10']
    print('| run | AP50 | AP | seconds | time / ART | MiB | memory / ART |\n' + '|---' * 7 + '|')
    for run, row in rows.items():
        seconds, memory = row['attack_seconds'], row['memory']
        print(
            f'| {run} | {row["ap50"]:.3f} | {row["ap"]:.3f} | {seconds:.1f} '
            f'| {seconds / art["attack_seconds"]:.3f} '
            f'| {memory:.0f} | {memory / art["memory"]:.2f} |'
        )


if __name__ == '__main__':
    main()
