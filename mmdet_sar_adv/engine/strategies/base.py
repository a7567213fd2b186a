"""The base class of training strategies."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from mmdet.datasets.transforms import PackDetInputs
from mmengine.runner import Runner
from torch.utils.data import Dataset

from ...attacks import Attack
from ...datasets.sources import iter_leaf_datasets
from ...structures import Scene
from ...threats import ThreatModel
from ...victims.samples import convert_batch_to_scenes


def _iter_transforms(dataset: Dataset) -> Iterator[Any]:
    for owner in (dataset, *iter_leaf_datasets(dataset)):
        yield from getattr(getattr(owner, 'pipeline', None), 'transforms', ())


@dataclass
class TrainingStrategy:
    """Selects the images to attack and their budget. The hook documents the fields."""

    attack: Attack
    prob: float
    warmup_iters: int
    precision: str
    # The clean scenes of the last batch that are attacked, by their index in it.
    selected_scenes: dict[int, Scene] = field(default_factory=dict, init=False, repr=False)

    def before_train(self, runner: Runner) -> None:
        """Prepare for the first iteration."""
        self._fills: set[float] = set()  # the values that the pipeline pads with
        for transform in _iter_transforms(runner.train_dataloader.dataset):
            for value in (getattr(transform, name, None) for name in ('pad_val', 'border_val')):
                if (value := value.get('img') if isinstance(value, dict) else value) is not None:
                    self._fills.add(float(np.ravel(value)[0]))
            if self.attack.threat.norm in ('db', 'scatterer') and isinstance(
                transform, PackDetInputs
            ):
                transform.meta_keys = (*transform.meta_keys, 'gain_response')

    def before_epoch(self, runner: Runner) -> None:
        """Prepare for an epoch."""

    def attack_batch(self, runner: Runner, batch_index: int, batch: dict, seed: int) -> None:
        """Modify ``batch`` in place, directly before the training step."""

    def compute_eps(self, iteration: int) -> float:
        """Return the budget of ``iteration``, which grows during the warm-up."""
        return self.attack.threat.eps * min(1, (iteration + 1) / (self.warmup_iters or 1))

    def select_images_to_attack(
        self, iteration: int, batch: dict, seed: int
    ) -> tuple[ThreatModel, dict[int, Scene]]:
        """Return the threat model of ``iteration``, and the scenes to attack by batch index."""
        threat, eps = self.attack.threat, self.compute_eps(iteration)
        if eps < 1 and threat.norm != 'db':
            return threat, {}
        draws = np.random.default_rng(seed).random(len(batch['inputs']))
        indices = np.flatnonzero(draws < self.prob).tolist()
        inputs, samples = ([batch[key][i] for i in indices] for key in ('inputs', 'data_samples'))
        scenes = convert_batch_to_scenes(inputs, samples, fills=self._fills)
        self.selected_scenes = dict(zip(indices, scenes, strict=True))
        return replace(threat, eps=eps), self.selected_scenes
