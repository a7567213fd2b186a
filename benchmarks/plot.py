"""Plots AP50 against seconds, from the directories of versus_art.py and of a benchmark with NAA."""

import json
from argparse import ArgumentParser
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        '--panel', nargs=3, action='append', required=True, metavar=('TITLE', 'VERSUS', 'BENCHMARK')
    )
    parser.add_argument('--out', required=True)
    args = parser.parse_args()

    figure = Figure((4.5 * len(args.panel), 3.4), layout='constrained')
    panels = figure.subplots(1, len(args.panel), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, versus, benchmark) in zip(panels, args.panel, strict=True):
        rows = json.loads(Path(versus, 'versus.json').read_text())
        benchmark_rows = json.loads(Path(benchmark, 'results.json').read_text())['rows']
        rows['naa:10'] = next(
            row for row in benchmark_rows if row['attack'] == 'naa' and row['eps'] == 4
        )
        for name in ('art', 'pgd', 'naa', 'rank', 'auto'):
            attack_rows = [row for run, row in rows.items() if run.rpartition(':')[0] == name]
            label = 'ART PGD' if name == 'art' else name
            axes.plot(
                [r['attack_seconds'] for r in attack_rows],
                [r['ap50'] for r in attack_rows],
                'o-',
                label=label,
            )
        axes.set(title=title, xscale='log', xlabel='seconds', ylim=(0, 0.7))
        axes.grid(alpha=0.3, which='both')
    panels[0].set_ylabel('AP50 under attack')
    panels[0].legend()
    figure.savefig(args.out, dpi=100)


if __name__ == '__main__':
    main()
