"""Adversarial training with a new attack on each batch."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import torch
from mmengine.dist import all_reduce
from mmengine.logging import print_log
from mmengine.runner import Runner

from ...attacks import AttackExecutor, Search
from ...attacks.methods import PGD, GradientAttack
from ...datasets.config import sample_scenes
from ...datasets.sources import iter_leaf_datasets
from ...seeds import derive_seed
from ...structures import Scene
from ...threats import ThreatModel, build_budget
from ...victims import Victim
from .base import TrainingStrategy

# One step has collapsed if it achieves less than this fraction of the gain of several steps.
_CATASTROPHIC_OVERFITTING_RATIO = 0.2
_CHECK_IMAGE_COUNT, _CHECK_STEPS = 4, 4
_COLLAPSED_KEY = 'one_step_collapsed'  # in the message hub, which checkpoints store


@dataclass
class OnlineTraining(TrainingStrategy):
    """Attacks each batch with the model's current weights.

    A model can overfit to a one-step attack, and lose all robustness within an epoch. Every
    ``check_interval`` iterations such an attack is therefore compared with PGD, which replaces it
    while it is far stronger (Li et al., arXiv 2006.03089).
    """

    check_interval: int

    def __post_init__(self) -> None:
        attack = self.attack
        is_one_step = isinstance(attack, GradientAttack) and attack.steps == 1
        if not (is_one_step and attack.access == 'gradients' and not attack.sources and self.prob):
            self.check_interval = 0

    def before_train(self, runner: Runner) -> None:
        """Wrap the model, whose weights the attack then reads in place."""
        super().before_train(runner)
        self._victim = victim = Victim(runner.model, precision=self.precision, cache_weights=False)
        dataset = next(iter_leaf_datasets(runner.train_dataloader.dataset))
        load_training_scenes = partial(sample_scenes, dataset, victim.loader)
        self._executor = AttackExecutor(self.attack, victim, load_training_scenes)
        if self.check_interval:
            pgd = PGD(_CHECK_STEPS, objective=self.attack.objective, **vars(self.attack.threat))
            self._multi_step_executor = AttackExecutor(pgd, victim)

    def before_epoch(self, runner: Runner) -> None:
        """Retrain the attack's network, which is out of date after an epoch."""
        self._executor.fit(derive_seed(runner.seed, runner.epoch))

    def attack_batch(self, runner: Runner, batch_index: int, batch: dict, seed: int) -> None:
        """Replace the selected images with attacked ones, which stay on the device."""
        threat, selected = self.select_images_to_attack(runner.iter, batch, seed)
        scenes = list(selected.values())
        if self.check_interval and (runner.iter + 1) % self.check_interval == 0:
            self._check_overfitting(runner, scenes[:_CHECK_IMAGE_COUNT], seed, threat)
        is_collapsed = self.check_interval and runner.message_hub.get_info(_COLLAPSED_KEY)
        executor = self._multi_step_executor if is_collapsed else self._executor
        for index, image in zip(selected, executor.perturb(scenes, seed, threat), strict=True):
            batch['inputs'][index] = image

    def _sum_objective(self, scenes: list[Scene], seed: int) -> float:
        victim, total = self._victim, 0.0
        for scene in scenes:
            budget = build_budget(self.attack.threat, [scene], [seed], victim.device)
            search = Search(
                victim, budget, self.attack.objective.for_victim(victim), victim.adapter
            )
            total += float(search.value(budget.clean))
        return total

    def _check_overfitting(
        self, runner: Runner, scenes: list[Scene], seed: int, threat: ThreatModel
    ) -> None:
        victim, values = self._victim, []
        scenes = [victim.crop_to_model_input(victim.with_pseudo_labels(scene)) for scene in scenes]
        for executor in (self._executor, self._multi_step_executor):
            pairs = zip(scenes, executor.perturb(scenes, seed, threat), strict=True)
            attacked = [replace(s, image=x.permute(1, 2, 0).cpu().numpy()) for s, x in pairs]
            values.append(self._sum_objective(attacked, seed))
        gains = torch.tensor(values, device=victim.device) - self._sum_objective(scenes, seed)
        all_reduce(gains)  # all processes must reach the same decision
        one_step_gain, multi_step_gain = gains.tolist()
        if multi_step_gain <= 0:
            return
        ratio = one_step_gain / multi_step_gain
        runner.message_hub.update_scalar('train/one_step_share', ratio)
        runner.message_hub.update_info(_COLLAPSED_KEY, ratio < _CATASTROPHIC_OVERFITTING_RATIO)
        if ratio < _CATASTROPHIC_OVERFITTING_RATIO:
            print_log(
                f'The one-step attack has collapsed: it achieves {ratio:.0%} of the gain of '
                f'{_CHECK_STEPS} steps of PGD, which replace it until the next check',
                'current',
                logging.WARNING,
            )
