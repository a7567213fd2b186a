"""Train a tiny detector, attack it, harden it, and attack it again."""

from pathlib import Path

from mmengine.config import Config

from ..compat.packages import CONFIGS
from ..config_loading import load_config
from ..datasets.config import build_dataset
from ..datasets.synthetic import write_synthetic_dataset
from ..engine.runs import override_data_root, train
from ..evaluation import benchmark
from ..files import find_unused_path, lock_directory, require_empty_directory, write_bytes

_MARKER_FILENAME = 'demo.txt'
_TEST_IMAGE_COUNT = 100


def _prepare_output_directory(output_directory: Path) -> None:
    if (output_directory / _MARKER_FILENAME).exists():
        with lock_directory(output_directory):  # never rename the directory of a running demo
            archive_directory = find_unused_path(output_directory)
        print(f'Moved the previous demo to {output_directory.rename(archive_directory)}')
    require_empty_directory(output_directory)


def _load_stage_config(
    name: str, output_directory: Path, data: str | Path, options: dict
) -> Config:
    cfg = load_config(
        CONFIGS / 'demo' / f'{name}.py',
        dict(options, work_dir=str(output_directory / name / 'training')),
    )
    override_data_root(cfg, data)
    return cfg


def run_demo(output_directory: Path, data: str | Path | None = None) -> list[dict]:
    """Write benchmarks to the subdirectories ``plain`` and ``hardened``, and return their rows."""
    options = {}
    if data is not None:
        dataset = build_dataset(dict(type='SSDDDataset', data_root=data, split='all'))
        # Real ships are smaller than the synthetic ones, so images are larger and batches smaller.
        resize = dict(scale=(256, 192))
        options = {
            'model.bbox_head.num_classes': len(dataset.metainfo['classes']),
            'train_dataloader.batch_size': 8,
            'train_dataloader.dataset.pipeline.2': resize,
            'test_dataloader.dataset.pipeline.1': resize,
        }
    _prepare_output_directory(output_directory := output_directory.resolve())
    rows, checkpoint = [], None
    with lock_directory(output_directory):
        write_bytes(
            output_directory / _MARKER_FILENAME,
            b'"mmdet-sar-adv demo" renames this on its next run.\n',
        )
        if data is None:
            print('Generating synthetic scenes')
            write_synthetic_dataset(
                data := output_directory / 'data', train=600, test=_TEST_IMAGE_COUNT
            )
        for name in ('plain', 'hardened'):
            print(f'Training the {name} detector')
            cfg = _load_stage_config(
                name, output_directory, data, dict(options, load_from=checkpoint)
            )
            checkpoint = f'{cfg.work_dir}/iter_{train(cfg).iter}.pth'
            print(f'Attacking the {name} detector')
            results = benchmark(cfg, checkpoint, output_directory / name, limit=_TEST_IMAGE_COUNT)
            rows += [dict(detector=name, **row) for row in results['rows']]
    return rows
