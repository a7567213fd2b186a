"""Plots AP50 against the number of scatterers for each ship, beside random placement."""

from argparse import ArgumentParser
from pathlib import Path

from matplotlib.figure import Figure

from mmdet_sar_adv.evaluation import benchmark


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('--data')
    parser.add_argument('--split')
    parser.add_argument('--limit', type=int)
    parser.add_argument('--steps', type=int)
    parser.add_argument('--counts', nargs='+', type=int, default=[1, 2, 3, 6])
    parser.add_argument('--out', type=Path, required=True)
    options = vars(parser.parse_args())
    counts = options.pop('counts')
    attacks = [dict(type='Scatterer', name=f'count{count}', count=count) for count in counts]
    rows = benchmark(**options, attacks=attacks, checks=False)['rows']
    ap50 = {row['attack']: row['ap50'] for row in rows}

    figure = Figure((4.8, 3.4), layout='constrained')
    axes = figure.add_subplot(xlabel='Scatterers for each ship', ylabel='AP50', ylim=(0, 1))
    for suffix, label in (('-random', 'Random placement'), ('', 'Search')):
        values = [ap50['clean'], *(ap50[f'count{count}{suffix}'] for count in counts)]
        axes.plot([0, *counts], values, 'o-', label=label)
        print(label, *(f'{value:.3f}' for value in values))
    axes.set_title('Image-domain simulation, not physically validated', fontsize='medium')
    axes.legend()
    figure.savefig(options['out'] / 'ap50-against-count.png', dpi=100)


if __name__ == '__main__':
    main()
