"""What adversarial training adds to the log: the current eps, both losses, and a final summary."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from mmengine.hooks import LoggerHook
from mmengine.runner import Runner

from ..attacks import Attack, Search
from ..attacks.objectives import Loss
from ..errors import InputError
from ..structures import Scene
from ..threats import ThreatModel, build_budget
from ..victims import Victim
from .strategies import TrainingStrategy

_LOSS_NAMES = 'clean_loss', 'attacked_loss'
_LOSS_IMAGE_COUNT = 2
_BEST_METRICS_KEY = 'best_validation_metrics'  # in the message hub, which checkpoints store


@torch.no_grad()
def _compute_mean_loss(victim: Victim, scenes: Sequence[Scene]) -> float:
    values = []
    for scene in map(victim.crop_to_model_input, scenes):
        budget = build_budget(ThreatModel(0), [scene], [0], victim.device)
        values.append(Search(victim, budget, Loss(), victim.adapter).value(budget.clean))
    return float(torch.cat(values).mean())


class TrainingLog:
    """Writes scalars to the message hub, which the log and the visualizer's back ends read."""

    def __init__(self, runner: Runner, strategy: TrainingStrategy) -> None:
        self._runner, self._strategy = runner, strategy
        self._victim: Victim | None = None
        hooks = [hook for hook in runner.hooks if isinstance(hook, LoggerHook)]
        self._interval = hooks[0].interval if hooks else 0
        # By default the log would average these over the last ten reports.
        custom_cfg = runner.log_processor.custom_cfg
        custom_cfg += [dict(data_src=name, method_name='current') for name in _LOSS_NAMES]
        runner.logger.info(f'Adversarial training: {strategy!r}')

    def record_batch(self, batch_index: int, batch: dict) -> None:
        """Record the current eps and, if this iteration is logged, the loss of a few images."""
        runner, scenes = self._runner, self._strategy.selected_scenes
        runner.message_hub.update_scalar('train/eps', self._strategy.compute_eps(runner.iter))
        position = batch_index if runner.log_processor.by_epoch else runner.iter
        if not (self._interval and scenes) or (position + 1) % self._interval:
            return
        clean = list(scenes.items())[:_LOSS_IMAGE_COUNT]
        attacked = [
            replace(scene, image=batch['inputs'][index].detach().permute(1, 2, 0).cpu().numpy())
            for index, scene in clean
        ]
        try:
            self._victim = self._victim or Victim(runner.model, (), 'float32', cache_weights=False)
            self._victim.sync_weights()
            for name, images in zip(_LOSS_NAMES, ([s for _, s in clean], attacked), strict=True):
                loss = _compute_mean_loss(self._victim, images)
                runner.message_hub.update_scalar(f'train/{name}', loss)
        except InputError as error:  # training does not depend on it
            runner.logger.info(f'The clean and attacked loss are not logged: {error}')
            self._interval = 0


def record_validation(runner: Runner, metrics: Mapping[str, float], key: str) -> None:
    """Keep ``metrics`` if their ``key`` is the highest so far, as ``CheckpointHook`` selects."""
    best = runner.message_hub.get_info(_BEST_METRICS_KEY) or {key: -1}
    if metrics[key] > best.get(key, -1):
        runner.message_hub.update_info(_BEST_METRICS_KEY, {k: float(v) for k, v in metrics.items()})


def log_summary(runner: Runner, attack: Attack, prefix: str) -> None:
    """Log the clean and attacked validation metrics of the best checkpoint, if there is one."""
    path, metrics = map(runner.message_hub.get_info, ('best_ckpt', _BEST_METRICS_KEY))
    if not (path and metrics):
        return
    lines = [
        f'  {name}: {value:.3f} clean, {metrics[prefix + name]:.3f} attacked'
        for name, value in metrics.items()
        if prefix + name in metrics and value >= 0
    ]
    runner.logger.info('\n'.join([
        f'Best checkpoint: {Path(path)}. On the validation images, under {attack!r}:',
        *lines,
        'Score it on the test split with a fresh attack: mmdet-sar-adv benchmark CONFIG CHECKPOINT',
    ]))  # fmt: skip
