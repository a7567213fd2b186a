"""The NAA paper's defence experiment, with a control arm and fresh attacks. Run it again to resume.

A base model is trained on half of the data. Each arm continues from it with the paper's static mix
of attacked and clean images; the control continues just as long with clean ones. The tables are
printed, and written to OUT/tables.md.
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmengine.config import Config

from mmdet_sar_adv.cli.commands import parse_options
from mmdet_sar_adv.datasets.config import get_innermost_dataset_config, override_dataset_root
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.evaluation.compare import compute_paired_interval
from mmdet_sar_adv.files import write_bytes, write_json
from mmdet_sar_adv.reporting.tables import Table
from mmdet_sar_adv.victims import load_config

ATTACKS = ('fgsm', 'sini', 'naa')
METRIC_COLUMNS = dict(
    precision=('precision', '.3f'), recall=('recall', '.3f'), ap50=('AP50', '.3f')
)


def build_attack_config(args: Namespace, name: str) -> dict:
    return dict(type=name, eps=args.eps, **({} if name == 'fgsm' else dict(steps=args.steps)))


def build_config(args: Namespace, test_split: str = 'naa_test') -> Config:
    cfg = load_config(args.config, parse_options(args.cfg_options))
    for loader, split in ((cfg.train_dataloader, 'naa_train'), (cfg.test_dataloader, test_split)):
        loader.dataset = override_dataset_root(loader.dataset, args.data, split, split)
        get_innermost_dataset_config(loader.dataset).seed = args.seed
    cfg.update(
        val_cfg=None, val_dataloader=None, val_evaluator=None, randomness=dict(seed=args.seed)
    )
    return cfg


def train_arm(args: Namespace, arm: str, epochs: int, start: Path | None = None) -> Path:
    directory = args.out / arm / 'training'
    if not (checkpoint := directory / f'epoch_{epochs}.pth').exists():
        cfg, resume = build_config(args), (directory / 'last_checkpoint').exists()
        # The control has the hook too, so that all arms see the same images in the same order.
        mix = (
            dict(attack=build_attack_config(args, arm), prob=0.5)
            if arm in ATTACKS
            else dict(attack='noise', prob=0)
        )
        cfg.custom_hooks = [dict(type='AdversarialTrainingHook', static=True, **mix)]
        cfg.update(
            work_dir=str(directory),
            resume=resume,
            load_from=None if resume or not start else str(start),
        )
        cfg.train_cfg.max_epochs, cfg.visualizer.name = epochs, arm
        if start:
            cfg.optim_wrapper.optimizer.lr *= args.fine_tune_rate
        if args.amp:
            runs.enable_amp(cfg)
        runs.train(cfg)
    return checkpoint


def evaluate_arm(
    args: Namespace, arm: str, checkpoint: Path, part: str, attacks: list, **options: object
) -> dict:
    """Each row by its attack's name, with its resamples."""
    out = args.out / arm / part
    rows = benchmark(
        build_config(args, f'naa_{part}'), checkpoint, out, attacks=attacks, checks=False, **options
    )['rows']
    curves = json.loads((out / 'curves.json').read_text())
    return {
        row['attack']: dict(row, detector=arm, resampled_ap50=entry['resampled_ap50'])
        for row, entry in zip(rows, curves, strict=True)
    }


def build_tables(test_rows: dict, untouched_rows: dict) -> list[Table]:
    interval = dict(ap50_interval=('95% interval', '.3f'))
    undefended = Table.from_rows(
        'Table 3: the undefended model on the 20%',
        list(test_rows['undefended'].values()),
        dict(attack=('attack', 's'), **METRIC_COLUMNS, **interval),
    )
    defended = [
        dict(test_rows[arm][name], origin=origin)
        for arm in ('control', *ATTACKS)
        for name, origin in (
            *((f'replayed-{method}', 'on the undefended model') for method in ATTACKS),
            *((method, 'on this model') for method in (*ATTACKS, 'rank')),
        )
        if name in test_rows[arm]
    ]
    gains = []
    for arm, row in untouched_rows.items():
        gains.append(dict(row))
        for other in {'undefended', 'control'} - {arm}:
            gains[-1][other] = row['ap50'] - untouched_rows[other]['ap50']
            gains[-1][f'{other}_interval'] = compute_paired_interval(row, untouched_rows[other])
    difference_columns = {
        f'{other}{suffix}': (title, '+.3f')
        for other in ('undefended', 'control')
        for suffix, title in (('', f'less {other}'), ('_interval', 'paired 95% interval'))
    }
    arm = dict(detector=('arm', 's'))
    columns = dict(arm, attack=('attack', 's'), origin=('made', 's'), **METRIC_COLUMNS, **interval)
    return [
        undefended,
        Table.from_rows('Table 2: the retrained models on the 20%', defended, columns),
        Table.from_rows(
            'Tables 4 and 5: clean, on the untouched 30%',
            gains,
            {**arm, **METRIC_COLUMNS, **difference_columns},
        ),
    ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('config', help='a detector with an epoch loop, and no load_from')
    parser.add_argument('--data', required=True)
    parser.add_argument('--out', type=Path, required=True)
    parser.add_argument('--seed', type=int, default=0)
    parser.add_argument('--eps', type=float, default=4)
    parser.add_argument('--steps', type=int, default=10, help='of SI-NI, NAA and rank')
    parser.add_argument('--epochs', type=int, nargs=2, default=(8, 2), metavar=('BASE', 'ARM'))
    parser.add_argument('--fine-tune-rate', type=float, default=0.5, help="of the config's rate")
    parser.add_argument('--limit', type=int, help='attack only this many of the 20%%')
    parser.add_argument('--amp', action='store_true')
    parser.add_argument('--cfg-options', nargs='+', metavar='KEY=VALUE')
    args = parser.parse_args()
    if build_config(args).get('load_from'):
        parser.error('the base model must see only the 50%: remove load_from')
    settings = json.loads(
        json.dumps(dict(vars(args), out=None, config=build_config(args).pretty_text))
    )
    if not (record := args.out / 'settings.json').exists():
        write_json(record, settings)
    elif json.loads(record.read_text()) != settings:
        parser.error(f'{args.out} was started with other settings: choose another --out')

    base = train_arm(args, 'undefended', args.epochs[0])
    models = {arm: train_arm(args, arm, args.epochs[1], base) for arm in ('control', *ATTACKS)}
    test_rows, untouched_rows = {}, {}
    for arm, checkpoint in dict(undefended=base, **models).items():
        fresh = dict(undefended=ATTACKS, control=()).get(arm, [arm])
        attacks = [build_attack_config(args, name) for name in (*fresh, 'rank')]
        for name in dict(undefended=(), control=ATTACKS).get(arm, [arm]):
            images = args.out / 'undefended/test' / test_rows['undefended'][name]['images']
            attacks.append(
                dict(type='Replay', name=f'replayed-{name}', eps=args.eps, images=str(images))
            )
        options = dict(limit=args.limit, save_images=arm == 'undefended')
        test_rows[arm] = evaluate_arm(args, arm, checkpoint, 'test', attacks, **options)
        untouched_rows[arm] = evaluate_arm(
            args, arm, checkpoint, 'untouched', [dict(type='noise', eps=0)]
        )['clean']
    text = '\n\n'.join(
        f'{table.title}\n\n{table.to_markdown()}'
        for table in build_tables(test_rows, untouched_rows)
    )
    write_bytes(args.out / 'tables.md', f'{text}\n'.encode())
    print(text)


if __name__ == '__main__':
    main()
