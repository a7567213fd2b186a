"""Times PGD on synthetic scenes through each interface, as a ratio to ART's PGD in the same run.

A hook's time is what it adds to a run. A command's is all of its function after the imports.
"""

import json
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

from measurement import ROOT, measure_process
from mmengine.config import Config

from mmdet_sar_adv import cli
from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.datasets.config import get_innermost_dataset_config
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.datasets.writer import write_split
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.transforms import AdversarialAttack
from mmdet_sar_adv.victims import load_config, load_victim


def measure_seconds(function: Callable[..., object], *args: object) -> float:
    start_time = time.perf_counter()
    with redirect_stdout(None):
        function(*args)
    return time.perf_counter() - start_time


def measure_hook_seconds(
    args: Namespace, directory: Path, hook: dict, run: Callable[[Config], object]
) -> float:
    times = []
    for hooks in ([], [], [hook]):  # the first run warms up
        options = dict(custom_hooks=hooks, log_level='ERROR', load_from=args.checkpoint)
        cfg = load_config(args.config, dict(options, work_dir=tempfile.mkdtemp(dir=directory)))
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = cfg.param_scheduler = None
        cfg.train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1)
        cfg.train_dataloader.sampler = dict(type='DefaultSampler')
        runs.override_data_root(cfg, directory / 'data')
        get_innermost_dataset_config(cfg.train_dataloader.dataset).split = 'train'
        times.append(measure_seconds(run, cfg))
    return times[2] - times[1]


def measure_interfaces(args: Namespace, scenes: list[Scene], directory: Path) -> dict[str, float]:
    attack, files = dict(type='PGD', eps=4, steps=args.steps), [args.config, args.checkpoint]
    common_arguments = [*files, '--data', str(directory / 'data'), '--steps', str(args.steps)]
    art = json.loads(measure_process(ROOT / 'benchmarks/art_peer.py', *common_arguments).last_line)
    step = AdversarialAttack(attack, *files)
    times = {
        'ART': art['attack_seconds'],
        'Python': measure_seconds(build_attack(attack), load_victim(*files), scenes),
        'transform': measure_seconds(
            list, (step(dict(img=s.image, gt_bboxes=s.boxes)) for s in scenes)
        ),
        'evaluation hook': measure_hook_seconds(
            args,
            directory,
            dict(type='AdversarialEvalHook', attack=attack),
            lambda cfg: runs.test(cfg, args.checkpoint),
        ),
        'training hook': measure_hook_seconds(
            args,
            directory,
            dict(type='AdversarialTrainingHook', attack=attack, check_interval=0),
            runs.train,
        ),
    }
    for name, flags in dict(attack=[], benchmark=['--no-checks']).items():
        command = [
            name,
            *common_arguments,
            '--attack',
            'pgd',
            '--out',
            str(directory / name),
            *flags,
        ]
        times[name] = measure_seconds(cli.main, command)
        if not (directory / name).exists():
            raise SystemExit(f'{name} failed')
    return times


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('--images', type=int, default=1)
    parser.add_argument('--side', type=int, default=512, help='of a stored image')
    parser.add_argument('--steps', type=int, default=10)
    args = parser.parse_args()
    scenes = [generate_synthetic_scene(seed, args.side) for seed in range(2 * args.images)]
    with tempfile.TemporaryDirectory() as directory:
        for split, selection in dict(train=scenes[1::2], test=scenes[::2]).items():
            write_split(
                Path(directory, 'data'),
                split,
                ((s, s.get_ground_truth()[1]) for s in selection),
                ['ship'],
            )
        times = measure_interfaces(args, scenes[::2], Path(directory))
    for name, value in times.items():
        print(f'{name}: {value:.2f} s, {value / times["ART"]:.2f} of ART')


if __name__ == '__main__':
    main()
