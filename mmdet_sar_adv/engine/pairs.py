"""Pairs of clean and attacked images, for training a defence."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData
from torch.utils.data import Dataset

from ..datasets import get_image_records
from ..datasets.config import build_dataset, sample_scenes
from ..datasets.splits import compute_sha256
from ..errors import InputError, check_number
from ..evaluation.cache import ResultCache
from ..evaluation.conditions import AttackConfig, build_attack_conditions
from ..evaluation.data import compute_data_hash
from ..evaluation.distributed import DistributedExecutor
from ..evaluation.runner import BenchmarkRunner
from ..evaluation.worker import Worker
from ..files import lock_directory
from ..structures import Scene
from ..victims import Victim, load_victim

# Crops start on this grid, because a perturbation has the period of the victim's first strides.
_CROP_STRIDE = 4
_MIN_CLEAN_IMAGE_COUNT = 1000


def complete_pairs_config(cfg: Config) -> None:
    """Give an ``AttackPairs`` dataset the trainer's victim and a cache under ``work_dir``."""
    dataset = (cfg.get('train_dataloader') or {}).get('dataset') or {}
    if dataset.get('type') == 'AttackPairs':
        dataset.setdefault('folder', str(Path(cfg.work_dir, 'pairs')))
        for name in ('config', 'checkpoint'):
            dataset.setdefault(name, cfg.model.get(name))


@DATASETS.register_module()
class AttackPairs(Dataset):
    """Each item has three channels: a clean crop, the same crop attacked, and another clean crop.

    All three come from stored images through the victim's test pipeline, so that the clean and the
    attacked crop differ only by the attack. The attacks run once, and are cached in ``folder``.

    Args:
        dataset: The training images. Its pipeline is not used.
        attacks: Names or configs, as for ``benchmark``.
        config: The undefended model. Under ``train``, that of the trainer.
        checkpoint: Its weights.
        folder: The cache directory. Under ``train``, ``pairs`` in the work directory.
        images: The image count of each attack: one number, or one for each attack and budget.
        size: The crop size in pixels of the model's input. Chips are not cropped.
    """

    def __init__(
        self,
        dataset: dict,
        attacks: Sequence[AttackConfig],
        config: str,
        checkpoint: str,
        folder: str,
        images: int | Sequence[int] = 100,
        size: int = 128,
    ) -> None:
        conditions = build_attack_conditions(attacks)
        counts = list(images) if isinstance(images, Sequence) else [images] * len(conditions)
        if not conditions or len(counts) != len(conditions):
            raise InputError(f'images has {len(counts)} numbers for {len(conditions)} attacks')
        for count in counts:
            check_number('images', count, minimum=1, integer=True)
        check_number('size', size, minimum=16, integer=True)
        if any(condition.attack.threat.space != 'stored' for condition in conditions):
            raise InputError("AttackPairs changes stored images: leave out space='input'")
        victim = load_victim(config, checkpoint)
        self.size = 0 if victim.is_classifier else size
        if victim.defence:
            raise InputError(f'{config} has a defence already: name the model without it')

        training = build_dataset(dataset)
        records = get_image_records(training)
        key = dict(checkpoint=compute_sha256(Path(checkpoint)), data=compute_data_hash(records))
        worker = Worker(victim, records, 0, partial(sample_scenes, training, victim.loader))
        order = np.random.RandomState(0).permutation(len(records))
        self.pairs: list[list[Scene]] = []  # for each attack
        # Under a launcher, the first process fills the cache and the others wait to read it.
        with lock_directory(Path(folder), wait=True), worker.pool:
            runner = BenchmarkRunner(worker, ResultCache(Path(folder), key), DistributedExecutor())
            for number, (condition, count) in enumerate(zip(conditions, counts, strict=True)):
                # Each attack starts at its own offset, so that together they cover many images.
                indices = np.roll(order, -number * (len(records) // len(counts)))[:count].tolist()
                evaluation, pairs = runner.submit(condition, indices).result(), []
                for position, index in enumerate(indices):
                    attacked = runner.load_attacked_scene(evaluation, position)
                    pairs += self._extract_channels(victim, worker.load_scene(index), attacked)
                self.pairs.append([pair for pair in pairs if np.ptp(pair.image, 2).any()])
                if not self.pairs[-1]:
                    raise InputError(f'{condition.name} changed none of its {len(indices)} images')
        self.clean = [
            scene
            for index in order[: max(_MIN_CLEAN_IMAGE_COUNT, *counts)]
            for scene in self._extract_channels(victim, worker.load_scene(index))
        ]

    def _extract_channels(self, victim: Victim, *scenes: Scene) -> list[Scene]:
        """For each tile and channel of the model's input, stack ``scenes`` into one scene."""
        tiles, stacks = victim.get_tile_windows(scenes[0].size), []
        for group in [[scene.crop(tile) for scene in scenes] for tile in tiles] or [list(scenes)]:
            inputs = [victim.to_input_space(victim.crop_to_model_input(scene)) for scene in group]
            padding = [*((0, max(0, self.size - length)) for length in inputs[0].size), (0, 0)]
            for channels in zip(*np.broadcast_arrays(*(s.to_chw() for s in inputs)), strict=True):
                image = np.pad(np.dstack(channels).round().astype(np.uint8), padding)
                stacks.append(Scene(image, *inputs[0].get_ground_truth()))
        return stacks

    def _sample_crop(self, scenes: list[Scene]) -> Scene:
        """Crop a random scene, preferring crops with an object or with more changed pixels."""
        scene = scenes[np.random.randint(len(scenes))]
        if not self.size:
            return scene
        position_counts = (np.array(scene.size[::-1]) - self.size) // _CROP_STRIDE + 1
        corners = _CROP_STRIDE * np.random.randint(position_counts, size=(8, 2))
        crops = [scene.crop([*corner, *corner + self.size]) for corner in corners]
        changed = np.array([np.count_nonzero(s.image[..., 0] != s.image[..., -1]) for s in crops])
        weights = (changed + 1.0) ** 2 * [5 if len(s.get_ground_truth()[0]) else 1 for s in crops]
        return crops[np.random.choice(len(crops), p=weights / weights.sum())]

    def __len__(self) -> int:
        return sum(map(len, self.pairs))

    def __getitem__(self, index: int) -> dict:
        pair = self._sample_crop(self.pairs[index % len(self.pairs)])
        image = np.dstack([pair.image, self._sample_crop(self.clean).image])
        boxes, labels = map(torch.from_numpy, pair.get_ground_truth())
        return dict(
            inputs=torch.from_numpy(image).permute(2, 0, 1),
            data_samples=DetDataSample(gt_instances=InstanceData(bboxes=boxes, labels=labels)),
        )
