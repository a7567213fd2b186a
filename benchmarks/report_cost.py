"""The CPU cost of a default ``benchmark`` around the model: matching, selection, cache and report.

The attacks and the model are replaced by random perturbations and detections (six candidates for
``auto``, 100 detections for each image), and the CPU time of these stand-ins is subtracted.
The report is then rebuilt from the stored results, as by ``mmdet-sar-adv report``.
"""

import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np

from mmdet_sar_adv.attacks import AttackExecutor, AttackResult
from mmdet_sar_adv.attacks.methods import Auto
from mmdet_sar_adv.datasets.synthetic import write_synthetic_dataset
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.reporting import rebuild_report
from mmdet_sar_adv.structures import Detections, Scene
from mmdet_sar_adv.victims import Victim

rng, stand_in_seconds = np.random.default_rng(0), []


def generate_candidates(executor: AttackExecutor, scenes: Sequence[Scene], *_: object) -> list:
    """Perturb each pixel by a random amount within the budget."""
    start_time, eps, results = time.thread_time(), int(executor.attack.threat.eps), []
    for scene in scenes:
        shape = 6 if isinstance(executor.attack, Auto) else 1, *scene.size, 1
        images = (scene.image + rng.integers(-eps, eps + 1, shape, np.int16)).clip(0, 255)
        candidates = tuple(map(scene.with_image, images.astype(np.uint8)))
        results.append(AttackResult(scene, candidates[0], candidates=candidates))
    stand_in_seconds.append(time.thread_time() - start_time)
    return results


def generate_detections(_: Victim, scenes: Sequence[Scene]) -> list[Detections]:
    """Return 100 jittered copies of the true boxes for each scene."""
    results = []
    for scene in scenes:
        boxes = rng.choice(scene.boxes if len(scene.boxes) else [[0.0, 0, 9, 9]], 100)
        boxes += np.tile(boxes[:, 2:] - boxes[:, :2], 2) * rng.normal(0, 0.2, (100, 4))
        results.append(Detections(boxes, np.sort(rng.random(100))[::-1], np.zeros(100, int)))
    return results


def main() -> None:
    """Print the CPU seconds of the main thread and of the thread pool."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument('--data')
    group.add_argument('--images', type=int, help='the number of synthetic scenes to generate')
    parser.add_argument('--out', help='keep the results in this directory')
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(AttackExecutor, 'run', generate_candidates),
        patch.object(AttackExecutor, 'get_chunk_size', return_value=64),
        patch.object(Victim, 'detect', generate_detections),
    ):
        data, out = args.data or Path(directory, 'data'), Path(args.out or f'{directory}/out')
        if args.images:
            write_synthetic_dataset(data, train=1, test=args.images)
        start_times = time.thread_time(), time.process_time()
        benchmark(args.config, args.checkpoint, out, data)
        main_seconds, all_seconds = np.subtract(
            (time.thread_time(), time.process_time()), start_times
        )
        start_time = time.process_time()
        rebuild_report(out)
        report_seconds = time.process_time() - start_time
        megabytes = (out / 'report.html').stat().st_size / 1e6
    print(
        f'CPU seconds: {main_seconds - sum(stand_in_seconds):.1f} in the main thread, with loading '
        f'the model; {all_seconds - main_seconds:.1f} in the thread pool; {report_seconds:.1f} '
        f'to rebuild the report, whose page has {megabytes:.1f} MB'
    )


if __name__ == '__main__':
    main()
