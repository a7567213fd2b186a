"""A joint defence against attackers who do not know of it, and against one who does.

The unaware attacks are made on the undefended model, kept in OUT, and replayed on the defended one.
"""

import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.evaluation.data import find_images
from mmdet_sar_adv.metrics import evaluate_detections, get_primary_metric
from mmdet_sar_adv.victims import Victim, load_config, load_victim

TRAINING_ATTACKS = ('fgsm', 'bim', 'mi', 'cw', 'naa')


def measure_detection_seconds(victim: Victim, scenes: list[Scene]) -> float:
    victim.detect(scenes[:1])
    start_time = time.process_time()
    victim.detect(scenes)
    return time.process_time() - start_time


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ('config', 'checkpoint', 'defence', '--data', '--split'):
        parser.add_argument(name)
    parser.add_argument('--out', type=Path, required=True)
    parser.add_argument('--limit', type=int)
    parser.add_argument('--informed', nargs='*', default=['rank'], help='attacks that know of it')
    parser.add_argument('--steps', type=int, help='for those')
    args = parser.parse_args()
    options = dict(data=args.data, split=args.split, limit=args.limit, eps=[4], checks=False)
    preprocessor = dict(type='JointDefence', checkpoint=args.defence)
    cfg = load_config(args.config, {'model.data_preprocessor': preprocessor})
    undefended, defended = (load_victim(each, args.checkpoint) for each in (args.config, cfg))
    records = find_images(cfg, undefended, args.data, args.split, args.limit).records
    clean = [record.load(undefended.loader) for record in records]

    out, flagged = args.out / 'undefended', {}
    attacks = ['noise', *TRAINING_ATTACKS]
    results = benchmark(
        args.config, args.checkpoint, out, attacks=attacks, save_images=True, **options
    )
    for row in results['rows']:
        scenes = changed = clean
        if 'images' in row:
            replay = build_attack(dict(type='Replay', images=out / row['images']))
            scenes = [result.attacked for result in replay(undefended, clean)]
            # C&W does not change an image that the model already gets wrong.
            changed = [a for a, c in zip(scenes, clean, strict=True) if (a.image != c.image).any()]
        flagged[row['attack']] = np.mean(list(map(defended.is_detected_as_adversarial, changed)))
        metrics = evaluate_detections(records, defended.detect(scenes))
        print(
            f'{row["attack"]}: undefended {get_primary_metric(row):.3f}, '
            f'defended {get_primary_metric(metrics):.3f}, '
            f'flagged {flagged[row["attack"]]:.3f} of {len(changed)}'
        )
    true_positive_rate = np.mean([flagged[name] for name in TRAINING_ATTACKS])
    print(f'The flag on a balanced set: {(true_positive_rate + 1 - flagged["clean"]) / 2:.4f}')
    undefended_seconds = measure_detection_seconds(undefended, clean)
    for name, images in dict(clean=clean, attacked=scenes).items():
        ratio = measure_detection_seconds(defended, images) / undefended_seconds
        print(f'Inference time relative to the undefended model, on {name} images: {ratio:.2f}')
    if args.informed:
        informed = dict(options, attacks=args.informed, steps=args.steps)
        for row in benchmark(cfg, args.checkpoint, args.out / 'informed', **informed)['rows'][1:]:
            value = get_primary_metric(row)
            print(f'{row["attack"]}: defended {value:.3f}, flagged {row["flagged"]:.3f}')


if __name__ == '__main__':
    main()
