"""The time and peak memory of an epoch of Free and of Fast training, as ratios to a clean one."""

import sys
import tempfile
import time
from argparse import SUPPRESS, ArgumentParser, Namespace

from measurement import ROOT, measure_process
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_sar_adv.config_loading import load_config, read_config
from mmdet_sar_adv.engine import runs


@HOOKS.register_module()
class EpochTimerHook(Hook):
    priority = 'HIGHEST'

    def before_train(self, runner: Runner) -> None:
        self.start_time = time.perf_counter()

    def after_train_epoch(self, runner: Runner) -> None:
        runner.message_hub.update_info('seconds', time.perf_counter() - self.start_time)


def measure_epoch_seconds(args: Namespace) -> float:
    cfg = load_config(args.config, {'train_cfg.max_epochs': 1, 'log_level': 'ERROR'})
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    runs.override_data_root(cfg, args.data)
    cfg.train_dataloader.dataset.indices = args.images
    cfg.update(load_from=args.checkpoint, custom_hooks=[dict(type='EpochTimerHook')])
    if args.recipe != 'clean':
        recipe = read_config(ROOT / f'configs/_base_/attacks/{args.recipe}_training.py')
        cfg.custom_hooks += recipe.custom_hooks
    if args.amp:
        runs.enable_amp(cfg)
    with tempfile.TemporaryDirectory() as cfg.work_dir:
        return runs.train(cfg).message_hub.get_info('seconds')


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('--data', required=True)
    parser.add_argument('--images', type=int, default=160, help='in the epoch')
    parser.add_argument('--amp', action='store_true')
    parser.add_argument('--recipe', help=SUPPRESS)
    args = parser.parse_args()
    if args.recipe:
        return print(measure_epoch_seconds(args))

    print('| recipe | seconds | time / clean | MiB | memory / clean |\n' + '|---' * 5 + '|')
    clean = None
    for recipe in ('clean', 'free', 'fast'):
        run = measure_process(*sys.argv, '--recipe', recipe)
        seconds, memory = float(run.last_line), run.mebibytes
        clean = clean or (seconds, memory)
        print(
            f'| {recipe} | {seconds:.1f} | {seconds / clean[0]:.2f} '
            f'| {memory:.0f} | {memory / clean[1]:.2f} |'
        )


if __name__ == '__main__':
    main()
