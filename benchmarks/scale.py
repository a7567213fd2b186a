"""How time and memory grow with the data: ten times the files, and a whole scene."""

import json
import tempfile
import time
import timeit
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from measurement import ROOT, measure_process

from mmdet_sar_adv.datasets import Scene, SSDDDataset, get_image_records
from mmdet_sar_adv.datasets.writer import write_split


def replicate_dataset(data: Path, directory: Path, factor: int) -> Path:
    """Create a VOC directory that links to each file of ``data`` ``factor`` times."""
    (directory / 'ImageSets/Main').mkdir(parents=True)
    for part in ('Annotations', 'JPEGImages'):
        (directory / part).mkdir()
        for path in (data / part).iterdir():
            for copy in range(factor):
                (directory / part / f'{copy}_{path.name}').symlink_to(path.resolve())
    for path in (data / 'ImageSets/Main').iterdir():
        names = (f'{copy}_{name}' for copy in range(factor) for name in path.read_text().split())
        (directory / 'ImageSets/Main' / path.name).write_text('\n'.join(names))
    return directory


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the shortest of three runs."""
    return min(timeit.repeat(function, 'gc.enable()', repeat=3, number=1))


def measure_indexing(args: Namespace, temporary_directory: Path) -> None:
    """Time both dataset classes on the train and the test split, as a training run reads them."""
    from mmdet.datasets import XMLDataset  # only after our package has supplied its operators

    splits, classes = ('train', 'test'), dict(classes=('ship',))

    def build_upstream(root: Path) -> list:
        prefix = dict(data_root=str(root), data_prefix=dict(sub_data_root=''), metainfo=classes)
        return [XMLDataset(ann_file=f'ImageSets/Main/{split}.txt', **prefix) for split in splits]

    for factor in (1, 10):
        root = replicate_dataset(args.data, temporary_directory / str(factor), factor)
        upstream_seconds = measure_seconds(lambda root=root: build_upstream(root))
        seconds = measure_seconds(
            lambda root=root: [SSDDDataset(root, s, metainfo=classes) for s in splits]
        )
        print(
            f'{factor} times SSDD: {seconds:.2f} s, {seconds / upstream_seconds:.2f} of XMLDataset'
        )


def run_benchmark(
    args: Namespace, data: Path, out: Path, *options: str
) -> tuple[dict, float, float]:
    """Return the results, the seconds and the peak memory in MiB of a subprocess."""
    start_time = time.perf_counter()
    files = ROOT / 'tools/benchmark.py', args.config, args.checkpoint
    memory = measure_process(*files, '--data', data, '--out', out, *options).mebibytes
    return json.loads((out / 'results.json').read_text()), time.perf_counter() - start_time, memory


def measure_images(args: Namespace, temporary_directory: Path) -> None:
    """Benchmark the test split and a tenfold copy of it."""
    for factor in (1, 10):
        data = replicate_dataset(args.data, temporary_directory / str(factor), factor)
        options = '--attack', 'fgsm', '--no-checks'
        results, seconds, memory = run_benchmark(
            args, data, temporary_directory / f'out{factor}', *options
        )
        count, attack_seconds = results['image_count'], results['rows'][1]['attack_seconds']
        print(
            f'{count} images: {memory:.0f} MiB; for each image {seconds / count:.3f} s in all, '
            f'{attack_seconds / count:.3f} s attacking'
        )


def measure_scene(args: Namespace, temporary_directory: Path) -> None:
    """Benchmark a mosaic of test images of 6,000 by 4,000 pixels."""
    canvas, boxes = np.zeros((4000, 6000, 3), np.uint8), []
    records = get_image_records(SSDDDataset(args.data, 'test'))
    for record, (row, column) in zip(records, np.ndindex(10, 12), strict=False):
        part = Scene(cv2.imread(str(record.path)), record.boxes).crop((0, 0, 500, 400))
        canvas[400 * row :, 500 * column :][: part.size[0], : part.size[1]] = part.image
        boxes += (part.boxes + np.array([500 * column, 400 * row] * 2)).tolist()
    mosaic = Scene(canvas, np.array(boxes), key='scene')
    write_split(temporary_directory / 'data', 'test', [(mosaic, np.zeros(len(boxes)))], ['ship'])
    options = '--attack', 'rank', '--steps', '3', '--no-checks', '--save-images'
    results, seconds, memory = run_benchmark(
        args, temporary_directory / 'data', temporary_directory / 'out', *options
    )
    clean, attacked = (row['ap50'] for row in results['rows'])
    print(
        f'{len(boxes)} ships: AP50 {clean:.3f} to {attacked:.3f}, {seconds:.0f} s, {memory:.0f} MiB'
    )


def main() -> None:
    """Run one measurement."""
    parts = dict(indexing=measure_indexing, images=measure_images, scene=measure_scene)
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('part', choices=parts)
    parser.add_argument('config', nargs='?')
    parser.add_argument('checkpoint', nargs='?')
    parser.add_argument('--data', type=Path, required=True, help='SSDD, as a VOC directory')
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        parts[args.part](args, Path(temporary_directory))


if __name__ == '__main__':
    main()
