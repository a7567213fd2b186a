"""Trains with each recipe for the same number of updates, then attacks the result.

Only the hook differs: all else is the config's. Minutes are processor time, on all cores together.
"""

import json
from argparse import ArgumentParser
from pathlib import Path

from measurement import ROOT, measure_process

from mmdet_sar_adv.config_loading import load_config, read_config
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.files import write_json

RECIPES = ('free', 'fast', 'mtd', 'pgd', 'naa', 'static')


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('config', help='with an iteration loop')
    parser.add_argument('checkpoint', help='to start from')
    for name in ('--data', '--split'):
        parser.add_argument(name, required=True)
    parser.add_argument('--out', type=Path, required=True)
    parser.add_argument('--updates', type=int, default=100)
    parser.add_argument('--recipes', nargs='+', default=RECIPES, choices=RECIPES)
    args = parser.parse_args()

    print('| recipe | clean AP50 | under rank | minutes |\n' + '|---' * 4 + '|')
    for recipe in args.recipes:
        out = args.out / recipe
        if not (out / 'cost.json').exists():
            cfg = load_config(args.config, {'train_cfg.max_iters': args.updates})
            hooks = read_config(ROOT / f'configs/_base_/attacks/{recipe}_training.py').custom_hooks
            cfg.update(custom_hooks=hooks, load_from=args.checkpoint)
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
            cfg.param_scheduler[0].end = args.updates // 6
            out.mkdir(parents=True, exist_ok=True)
            cfg.dump(out / 'config.py')
            options = '--data', args.data, '--work-dir', out / 'training'
            run = measure_process(ROOT / 'tools/train.py', out / 'config.py', *options)
            write_json(out / 'cost.json', run.cpu_seconds)
        checkpoint = out / f'training/iter_{args.updates}.pth'
        options = dict(data=args.data, split=args.split, attacks=['rank'], checks=False)
        clean, attacked = benchmark(out / 'config.py', checkpoint, out, **options)['rows']
        minutes = json.loads((out / 'cost.json').read_text()) / 60
        print(f'| {recipe} | {clean["ap50"]:.3f} | {attacked["ap50"]:.3f} | {minutes:.1f} |')


if __name__ == '__main__':
    main()
