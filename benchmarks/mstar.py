"""Trains the MSTAR configs on several draws, and scores the 15 degree chips.

The chips are scored with and without their targets. Finished runs are kept in OUT, so the same
command resumes.
"""

import json
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import torch
from measurement import ROOT
from torch.utils.flop_counter import FlopCounterMode

from mmdet_sar_adv.datasets import Scene, get_image_records
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.files import write_json
from mmdet_sar_adv.victims import Victim, load_config

MASK_SIZE = 48  # of the 64 pixels that the classifier sees


def mask_target(results: dict) -> dict:
    """Set the centre to 0."""
    image = results['img'].copy()
    top, left = (np.array(image.shape[:2]) - MASK_SIZE) // 2
    image[top : top + MASK_SIZE, left : left + MASK_SIZE] = 0
    return dict(results, img=image)


def train_and_evaluate(recipe: str, shots: int, seed: int, data: str, out: Path) -> dict:
    name = 'large-paper_20' if recipe == 'paper' else f'large_{shots}'
    options = {
        'randomness.seed': seed,
        'train_dataloader.dataset.shots': shots,
        'work_dir': str(out),
    }
    cfg = load_config(ROOT / f'configs/mstar/mobilenetv3-{name}shot.py', options)
    cfg.resume = (out / 'last_checkpoint').exists()
    runs.override_data_root(cfg, data)
    if recipe == 'clutter':
        cfg.train_dataloader.dataset.pipeline.insert(1, mask_target)
    start_time = time.process_time()
    runner = runs.train(cfg)
    minutes = (time.process_time() - start_time) / 60

    victim = Victim(runner.model, cfg.test_dataloader.dataset.pipeline)
    chips = [s.load(victim.loader) for s in get_image_records(runner.val_dataloader.dataset)]
    masked = victim.detect([Scene(mask_target(dict(img=chip.image))['img']) for chip in chips])
    is_correct = [
        detections.labels[0] == chip.labels[0]
        for detections, chip in zip(masked, chips, strict=True)
    ]
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        runner.model.eval()(torch.zeros(1, 1, 64, 64, device=victim.device))
    return dict(
        top1=runner.message_hub.get_scalar('val/accuracy/top1').current(),
        masked=100 * float(np.mean(is_correct)),
        core_minutes=minutes,
        gflops=counter.get_total_flops() / 1e9,
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('--data', required=True)
    parser.add_argument('--out', type=Path, required=True)
    parser.add_argument(
        '--recipes',
        nargs='+',
        choices=['ours', 'paper', 'clutter'],
        default=['ours', 'paper'],
        help='clutter is our recipe, trained on masked chips',
    )
    parser.add_argument('--shots', nargs='+', type=int, default=[10, 20, 40, 60, 80, 100])
    parser.add_argument('--seeds', nargs='+', type=int, default=[0, 1, 2])
    args = parser.parse_args()

    lines = []
    for recipe in args.recipes:
        for shots in args.shots:
            results = []
            for seed in args.seeds:
                out = args.out / f'{recipe}_{shots}_{seed}'
                if not (out / 'result.json').exists():
                    write_json(
                        out / 'result.json', train_and_evaluate(recipe, shots, seed, args.data, out)
                    )
                results.append(json.loads((out / 'result.json').read_text()))
            means = (f'{key} {np.mean([r[key] for r in results]):.3f}' for key in results[0])
            each = ' '.join(f'{r["top1"]:.2f}' for r in results)
            lines.append(f'{recipe}, {shots} a class: {", ".join(means)}; top1 by draw {each}')
    print(*lines, sep='\n')


if __name__ == '__main__':
    main()
