"""Training on attacked images."""

from functools import partial
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ..attacks import Attack, build_attack
from ..compat.training import seed_each_batch, seed_globals, set_save_best_metric
from ..errors import InputError, check_number
from ..reporting.results import has_lp_budget
from ..seeds import derive_seed
from .eval_hook import AdversarialEvalHook
from .strategies import FreeTraining, OnlineTraining, StaticTraining, TrainingStrategy
from .training_log import TrainingLog, log_summary, record_validation
from .visualization import draw_training_image

_PRIMARY_METRIC_SUFFIXES = ('mAP_50', 'AP50', 'top1')


def _find_hooks(runner: Runner, kind: type) -> list[Any]:
    return [hook for hook in runner.hooks if isinstance(hook, kind)]


def _find_attack_eval_hooks(runner: Runner) -> list[AdversarialEvalHook]:
    return [hook for hook in _find_hooks(runner, AdversarialEvalHook) if hook.attack]


@HOOKS.register_module()
class AdversarialTrainingHook(Hook):
    """Trains on attacked images. By default each batch is attacked with the current weights.

    Args:
        attack: The attack's name or config.
        prob: The fraction of images attacked.
        warmup_iters: ``eps`` grows from 0 over this many iterations.
        precision: For the attack's gradients: ``'auto'``, ``'float32'`` or ``'bfloat16'``.
        replays: More than 1 is Free training: each batch is trained on this often, and each
            backward pass also gives an FGSM step.
        static: Attack the stored images once, with the weights that training starts from.
        check_interval: Iterations between checks that a one-step attack has not collapsed, or 0.
        validate: Validate under attack too, and keep the most robust checkpoint as ``best_*.pth``.

    Example:
        >>> custom_hooks = [dict(type='AdversarialTrainingHook', attack=dict(type='NAA', eps=4))]
    """

    def __init__(
        self,
        attack: Any,
        prob: float = 1.0,
        warmup_iters: int = 0,
        precision: str = 'auto',
        replays: int = 1,
        static: bool = False,
        check_interval: int = 200,
        validate: bool = True,
    ) -> None:
        check_number('prob', prob, maximum=1)
        check_number('warmup_iters', warmup_iters, integer=True)
        check_number('replays', replays, minimum=1, integer=True)
        check_number('check_interval', check_interval, integer=True)
        settings: tuple[Any, float, int, str] = build_attack(attack), prob, warmup_iters, precision
        settings[0].threat.require_augmentable('AdversarialTrainingHook')
        if static and (replays > 1 or warmup_iters):
            raise InputError('static=True attacks each image once: drop replays and warmup_iters')
        self.validate = validate
        self.strategy: TrainingStrategy
        if static:
            self.strategy = StaticTraining(*settings)
        elif replays > 1:
            self.strategy = FreeTraining(*settings, replays=replays)
        else:
            self.strategy = OnlineTraining(*settings, check_interval=check_interval)
        self._started = False

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.strategy!r})'

    def before_train(self, runner: Runner) -> None:
        """Start the strategy, seed the batches, and add validation under attack."""
        if self._started:  # adding a hook ahead of this one makes the runner call this one again
            return
        self._started = True
        self.strategy.before_train(runner)
        self._log = TrainingLog(runner, self.strategy)
        if self is _find_hooks(runner, AdversarialTrainingHook)[-1]:
            seed_each_batch(runner.train_loop, partial(derive_seed, runner.seed, runner.rank))
        if self.validate and runner.val_loop is not None:
            self._validate_under_attack(runner)

    def _validate_under_attack(self, runner: Runner) -> None:
        if not _find_attack_eval_hooks(runner):
            attack: Attack | dict = self.strategy.attack
            if has_lp_budget(self.strategy.attack.describe_threat()):
                attack = dict(type='Rank', steps=3, **vars(self.strategy.attack.threat))
            hook = AdversarialEvalHook(attack, precision=self.strategy.precision)
            try:
                hook.run_dry_run(runner)
            except InputError as error:  # this hook is implicit, so training continues
                runner.logger.warning(f'Validating on clean images only: {error}')
                self.validate = False
                return
            runner.register_hook(hook)
            hook.before_run(runner)
        for checkpoint_hook in _find_hooks(runner, CheckpointHook):
            if checkpoint_hook.save_best is None:
                set_save_best_metric(checkpoint_hook, 'auto')

    def before_train_epoch(self, runner: Runner) -> None:
        """Notify the strategy."""
        self.strategy.before_epoch(runner)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Attack ``data_batch`` in place."""
        seed = derive_seed(runner.seed, runner.iter, runner.rank)
        self.strategy.attack_batch(runner, batch_idx, data_batch, seed)
        draw_training_image(runner, data_batch, list(self.strategy.selected_scenes))
        self._log.record_batch(batch_idx, data_batch)
        seed_globals(seed)  # for the step's own samplers and dropout

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        """Make ``save_best='auto'`` follow the primary metric under attack."""
        if not (self.validate and self._started):
            return
        prefix = f'{_find_attack_eval_hooks(runner)[0].prefix}/'
        attacked = [key for key in metrics if key.startswith(prefix)]
        for checkpoint_hook in _find_hooks(runner, CheckpointHook):
            if attacked and checkpoint_hook.save_best == ['auto']:
                set_save_best_metric(
                    checkpoint_hook,
                    max(attacked, key=lambda key: key.endswith(_PRIMARY_METRIC_SUFFIXES)),
                )
            if checkpoint_hook.save_best and checkpoint_hook.save_best[0] in attacked:
                record_validation(runner, metrics, checkpoint_hook.save_best[0])

    def after_train(self, runner: Runner) -> None:
        """Log the validation metrics of the best checkpoint."""
        for hook in _find_attack_eval_hooks(runner)[: self.validate]:
            assert hook.attack
            log_summary(runner, hook.attack, f'{hook.prefix}/')
