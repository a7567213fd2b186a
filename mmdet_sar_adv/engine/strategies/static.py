"""Training on images that are attacked once, before the first iteration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mmengine.dist import barrier
from mmengine.runner import Runner
from torch.utils.data import Dataset
from tqdm import tqdm

from ...attacks import AttackExecutor
from ...attacks.result import require_valid_gradients
from ...datasets import ImageRecord, get_image_records
from ...datasets.config import sample_scenes
from ...datasets.images import is_raster, write_scene
from ...datasets.sources import iter_leaf_datasets, require_distinct_keys
from ...errors import InputError
from ...seeds import derive_seed
from ...victims import Victim
from ...victims.loading import get_evaluation_pipeline
from .base import TrainingStrategy

_CACHE_KEY = 'static_copies'  # in the message hub, which checkpoints store


@dataclass
class _RedirectImagePath:
    """The first transform of a pipeline: it replaces paths with those of the attacked copies."""

    copy_paths: dict[Path, Path]

    def __call__(self, results: dict) -> dict:
        path = Path(results['img_path'])
        return dict(results, img_path=str(self.copy_paths.get(path, path)))


class StaticTraining(TrainingStrategy):
    """The NAA paper's mix: a fixed fraction of the stored images is attacked once.

    The copies are kept in the work directory, where a resumed run finds them.
    """

    def before_train(self, runner: Runner) -> None:
        """Write the missing copies, and redirect the datasets to them."""
        datasets = list(iter_leaf_datasets(runner.train_dataloader.dataset))
        records = list({r.path: r for each in datasets for r in get_image_records(each)}.values())
        require_distinct_keys(records)
        records.sort(key=lambda record: derive_seed(runner.seed, record.key))
        records = records[: round(self.prob * len(records))]
        if not runner.iter:  # the directory is named after its inputs, so no other run reuses it
            inputs = runner.seed, runner.cfg.get('custom_hooks'), [r.key for r in records]
            weights = [float(p.detach().double().sum()) for p in runner.model.parameters()]
            runner.message_hub.update_info(
                _CACHE_KEY, derive_seed(inputs, weights, self.attack.version)
            )
        cache_key = runner.message_hub.get_info(_CACHE_KEY, 0)
        self._cache_directory = Path(runner.work_dir, 'static', f'{cache_key:x}')
        self._copy_paths = {
            r.path: self._cache_directory
            / (r.key + (r.path.suffix if is_raster(r.path) else '.png'))
            for r in records
        }
        self._write_copies(runner, datasets[0], records[runner.rank :: runner.world_size])
        barrier()
        self._write_copies(runner, datasets[0], records)  # machines may not share a disk
        for dataset in datasets:
            dataset.pipeline.transforms.insert(0, _RedirectImagePath(self._copy_paths))

    def _write_copies(
        self, runner: Runner, dataset: Dataset, records: Sequence[ImageRecord]
    ) -> None:
        missing = {record for record in records if not self._copy_paths[record.path].exists()}
        if not missing:
            return
        if runner.iter:
            raise InputError(
                f'{self._copy_paths[missing.pop().path]} is missing, and only the initial weights '
                'can recreate it. Resume in the same work directory, or start a new run'
            )
        victim = Victim(runner.model, get_evaluation_pipeline(runner.cfg), self.precision)
        executor = AttackExecutor(
            self.attack, victim, partial(sample_scenes, dataset, victim.loader)
        )
        chunk_size = executor.get_chunk_size(records[0].load(victim.loader))
        # Fixed chunks, so that a run that was killed here batches its images as before.
        for start in tqdm(range(0, len(records), chunk_size), 'Attacking training images'):
            if not missing.isdisjoint(chunk := records[start : start + chunk_size]):
                results = executor.run(
                    [r.select_boxes(victim.is_rotated).load(victim.loader) for r in chunk],
                    runner.seed,
                )
                require_valid_gradients([r.clean.key for r in results if r.invalid_gradient])
                for result in results:
                    write_scene(self._cache_directory, result.attacked)
