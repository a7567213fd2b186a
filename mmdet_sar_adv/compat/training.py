"""Changes to one runner's objects: reproducible batches after a resume, and ``save_best``."""

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from mmengine.hooks import CheckpointHook
from mmengine.runner import BaseLoop, IterBasedTrainLoop
from torch.utils.data import BatchSampler, Dataset, IterableDataset


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


class _SeededBatchSampler:
    """A batch sampler that yields a seed with each batch's indices."""

    def __init__(
        self,
        batch_sampler: BatchSampler,
        derive_seed: Callable[..., int],
        get_epoch: Callable[[], int],
    ) -> None:
        self.batch_sampler, self.derive_seed, self.get_epoch = batch_sampler, derive_seed, get_epoch
        self.sampler = getattr(batch_sampler, 'sampler', None)

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        epoch = self.get_epoch()
        for batch_index, indices in enumerate(self.batch_sampler):
            yield self.derive_seed(epoch, batch_index), indices


def _fetch_seeded_batch(dataset: Dataset, batch: tuple[int, list[int]]) -> list:
    seed, indices = batch
    seed_globals(seed)
    return [dataset[index] for index in indices]


def seed_each_batch(loop: BaseLoop, seed: Callable[..., int]) -> None:
    """Make a training loop's augmentation depend on ``seed(epoch, batch_index)`` alone.

    Checkpoints hold no RNG state, and workers start from the same seed in every epoch.
    """
    loader, is_iteration_based = loop.dataloader, isinstance(loop, IterBasedTrainLoop)
    if isinstance(loader.dataset, IterableDataset):
        return
    get_epoch = itertools.count().__next__ if is_iteration_based else lambda: loop.epoch
    # ``DataLoader.__setattr__`` rejects a new sampler, and persistent workers must restart.
    vars(loader).update(
        batch_sampler=_SeededBatchSampler(loader.batch_sampler, seed, get_epoch), _iterator=None
    )
    loader.dataset.__getitems__ = partial(_fetch_seeded_batch, loader.dataset)
    if is_iteration_based:
        loop.dataloader_iterator = type(loop.dataloader_iterator)(loader)


def set_save_best_metric(hook: CheckpointHook, key: str) -> None:
    """Set ``save_best=key`` and ``rule='greater'`` on a hook that is already constructed."""
    if hook.save_best is None:
        hook.is_better_than, hook.best_ckpt_path = {}, None
    hook.save_best = [key]
    hook._init_rule(['greater'], [key])
