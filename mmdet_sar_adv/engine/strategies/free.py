"""Free adversarial training."""

import copy
from dataclasses import dataclass

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner
from torch import Tensor

from ...attacks.methods import FGSM
from ...attacks.objectives import Loss
from ...attacks.result import require_valid_gradients
from ...errors import InputError
from ...seeds import derive_seed
from ...threats import Budget, build_budget
from .base import TrainingStrategy


@dataclass
class FreeTraining(TrainingStrategy):
    """Free adversarial training (Shafahi et al., arXiv 1904.12843).

    A batch is trained on ``replays`` consecutive times, in place of the batches that follow it.
    The backward pass of each update also provides the gradient for the perturbation.
    """

    attack: FGSM
    replays: int

    def __post_init__(self) -> None:
        attack, objective = self.attack, self.attack.objective
        is_one_step = type(attack) is FGSM and attack.steps == 1 and not attack.sources
        if not is_one_step or type(objective) is not Loss or objective.terms:
            raise InputError(
                "replays takes each step from the training loss: use attack=dict(type='FGSM', ...) "
                'with no objective, steps or sources'
            )

    def before_train(self, runner: Runner) -> None:
        """Find the checkpoint interval, which no replay may cross."""
        super().before_train(runner)
        hooks = [h for h in runner.hooks if isinstance(h, CheckpointHook) and not h.by_epoch]
        self._checkpoint_interval = hooks[0].interval if hooks else -1
        self._device = next(runner.model.parameters()).device
        self._replay_batch: dict = {}
        self._has_gradient = False

    def _start_replay(self, iteration: int, batch: dict, seed: int) -> None:
        self._replay_batch = dict(batch, inputs=[x.to(self._device) for x in batch['inputs']])
        threat, scenes = self.select_images_to_attack(iteration, batch, seed)
        groups: dict[tuple, list[int]] = {}
        for index, scene in scenes.items():
            groups.setdefault((threat.shares_channels(scene), scene.image.dtype), []).append(index)
        self._states: list[tuple[list[int], Budget, Tensor]] = []
        for (shared, _), indices in groups.items():
            seeds = [derive_seed(seed, index) for index in indices]
            budget = build_budget(threat, [scenes[i] for i in indices], seeds, self._device, shared)
            fraction = self.attack.random_start
            x = budget.random_point(fraction) if fraction else budget.clean
            self._states.append((indices, budget, x))

    def attack_batch(self, runner: Runner, batch_index: int, batch: dict, seed: int) -> None:
        """Replace ``batch`` with the replayed one, after a step on the last gradient."""
        # A resumed run would not have a batch from before its checkpoint.
        interval = self._checkpoint_interval
        position = runner.iter % interval if interval > 0 else batch_index
        if position % self.replays == 0 or not self._replay_batch:
            self._start_replay(runner.iter, batch, seed)
        # Batch augmentations modify the boxes in place.
        samples = copy.deepcopy(self._replay_batch['data_samples'])
        batch.update(inputs=list(self._replay_batch['inputs']), data_samples=samples)
        for state_index, (indices, budget, x) in enumerate(self._states):
            if x.requires_grad:
                # Checked only once, since loss scaling makes some later gradients NaN.
                self._has_gradient = self._has_gradient or (
                    x.grad is not None and bool(x.grad.any())
                )
                require_valid_gradients([] if self._has_gradient else list(map(str, indices)))
                assert x.grad is not None
                x = budget.step(
                    x.detach(), x.grad.nan_to_num(0), self.attack.relative_step_size or 1
                )
            x = budget.round(x).requires_grad_()
            self._states[state_index] = indices, budget, x
            for index, image, (h, w) in zip(
                indices, budget.render(x), budget.images.sizes, strict=True
            ):
                batch['inputs'][index] = image[:, :h, :w]
