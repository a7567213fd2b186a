"""Validation and testing under attack or corruption."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine.dist import all_gather_object
from mmengine.evaluator import DumpResults, Evaluator
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner

from ..attacks import Attack, AttackExecutor, build_attack
from ..corruptions import DEFAULT_SEVERITY, AzimuthAxis, Corruption
from ..datasets import ImageRecord, Scene, get_image_records
from ..datasets.config import build_training_dataset, sample_scenes
from ..datasets.sources import iter_leaf_datasets
from ..errors import InputError
from ..evaluation.conditions import CorruptionGenerator, ImageGenerator
from ..victims import Victim
from .tta import AugmentedDetector, get_plain_pipeline, is_tta_model, unwrap_model
from .visualization import draw_attacked_image, to_instance_data

INVALID_GRADIENTS_KEY = 'dead_gradients'


class _Image(NamedTuple):
    """A stored image, with what attacks and what scores it under its dataset's pipeline."""

    record: ImageRecord
    victim: Victim
    executor: ImageGenerator
    detector: Victim | AugmentedDetector

    def load_scene(self) -> Scene:
        return self.record.select_boxes(self.victim.is_rotated).load(self.victim.loader)


@dataclass
class _LoopState:
    """The state of one hook in the validation loop or the test loop."""

    evaluator: Evaluator
    images: dict[str, _Image]  # by ``img_path``
    chunk_size: int
    mode: str = 'val'
    image_count: int = 0  # evaluated so far in this epoch
    pending_batches: list[tuple[dict, list[DetDataSample]]] = field(default_factory=list)
    fitted_executors: set[ImageGenerator] = field(default_factory=set)
    invalid_gradient_paths: set[str] = field(default_factory=set)

    def get_image(self, sample: DetDataSample) -> _Image:
        if 'img_path' not in sample:
            raise InputError("AdversarialEvalHook needs 'img_path' in PackDetInputs' meta_keys")
        return self.images[sample.img_path]


def _clone_evaluator(evaluator: Evaluator, prefix: str) -> Evaluator:
    """Copy ``evaluator`` for boxes alone, without the output files of the original."""
    clone = copy.copy(evaluator)
    vars(clone).pop('process', None)
    clone.metrics = [copy.deepcopy(m) for m in evaluator.metrics if not isinstance(m, DumpResults)]
    for metric in clone.metrics:
        if getattr(metric, 'outfile_prefix', None):
            metric.outfile_prefix += f'.{prefix}'
        if 'segm' in getattr(metric, 'metrics', ()):
            metric.metrics = [name for name in metric.metrics if name != 'segm']
    return clone


def _process_with_tiles(
    evaluator: Evaluator,
    state: _LoopState,
    data_samples: Sequence[DetDataSample],
    data_batch: dict | None = None,
) -> None:
    """Run ``evaluator.process``, with tiled predictions for the images that need tiles."""
    for sample in data_samples:
        image = state.get_image(sample)
        if image.victim.get_tile_windows(sample.get('ori_shape') or image.load_scene().size):
            if any('segm' in getattr(metric, 'metrics', ()) for metric in evaluator.metrics):
                raise InputError(
                    f"{sample.img_path} needs tiles, which give no masks: remove 'segm' from the "
                    "evaluator's metric, or set tile=0 in AdversarialEvalHook"
                )
            sample.pred_instances = to_instance_data(image.detector.detect([image.load_scene()])[0])
    type(evaluator).process(evaluator, data_samples=data_samples, data_batch=data_batch)


@HOOKS.register_module()
class AdversarialEvalHook(Hook):
    """Evaluates validation and test images again, attacked or corrupted in their stored form.

    The evaluator's keys keep the clean metrics. The attacked ones get a prefix, as in
    ``adv/coco/bbox_mAP_50``, which ``CheckpointHook(save_best=...)`` can monitor. If any image has
    a zero or NaN gradient, they are NaN, and ``adv/dead_gradients`` counts those images.

    If the config's ``DetVisualizationHook`` has ``draw=True``, attacked images are drawn too.

    Args:
        attack: The attack's name or config.
        prefix: The prefix of the metrics: by default ``'adv'``, or ``'corrupted'`` for a
            corruption. It must be unique among these hooks.
        seed: With an image's key, it determines the randomness.
        precision: The dtype of the gradients: ``'auto'``, ``'float32'`` or ``'bfloat16'``.
        tile: The tile size in pixels, for clean and attacked images, or 0 for no tiles. By default
            large scenes are tiled, as in ``benchmark``.
        corruption: The name of a corruption, in place of ``attack``.
        severity: That of the corruption, from 1 to 5.
        azimuth_axis: ``'vertical'``, ``'horizontal'``, or ``'random'`` to draw it for each image.

    Example:
        >>> custom_hooks = [dict(type='AdversarialEvalHook', attack=dict(type='PGD', eps=2))]
        >>> custom_hooks = [dict(type='AdversarialEvalHook', corruption='speckle', severity=5)]
    """

    priority = 'HIGHEST'  # its metrics must exist before any other hook reads them

    def __init__(
        self,
        attack: str | Mapping | Attack | None = None,
        prefix: str | None = None,
        seed: int = 0,
        precision: str = 'auto',
        tile: int | None = None,
        corruption: str | None = None,
        severity: int = DEFAULT_SEVERITY,
        azimuth_axis: AzimuthAxis = 'random',
    ) -> None:
        if (attack is None) == (corruption is None):
            raise InputError('AdversarialEvalHook takes exactly one of attack and corruption')
        self.attack = None if attack is None else build_attack(attack)
        self.corruption = None
        if corruption is not None:
            self.corruption = Corruption(corruption, severity, azimuth_axis)
        self.prefix = ('adv' if self.attack else 'corrupted') if prefix is None else prefix
        self.seed, self.precision, self.tile = seed, precision, tile
        self._states: dict[BaseLoop, _LoopState] = {}

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.attack or self.corruption!r}, prefix={self.prefix!r})'

    def before_run(self, runner: Runner) -> None:
        """Validate the prefix, and the attack's settings against the model."""
        hooks = [hook for hook in runner.hooks if isinstance(hook, AdversarialEvalHook)]
        self._prefixes = tuple(f'{hook.prefix}/' for hook in hooks)
        if self._prefixes.count(f'{self.prefix}/') > 1:
            raise InputError(f'Two AdversarialEvalHooks have prefix={self.prefix!r}: change one')
        self._create_executor(runner, Victim(unwrap_model(runner.model), tile=self.tile))
        if self.attack and is_tta_model(runner.model):
            runner.logger.warning(
                f'{self.prefix}/: the attack does not know of the test-time augmentation, so these '
                'metrics are upper bounds'
            )
        if self.attack and self.attack.threat.caveat:
            runner.logger.info(f'{self.prefix}/: {self.attack.threat.caveat}')

    def run_dry_run(self, runner: Runner) -> None:
        """Attack one validation image, to raise what the first validation would raise."""
        loop = runner.val_loop
        image = self._get_state(runner, loop).get_image(loop.dataloader.dataset[0]['data_samples'])
        image.executor.run([image.load_scene()], self.seed)

    def _load_training_scenes(self, runner: Runner, victim: Victim, count: int) -> list[Scene]:
        dataset = build_training_dataset(runner.cfg, None, type(self.attack).__name__)
        return sample_scenes(dataset, victim.loader, count, victim.is_rotated)

    def _create_executor(self, runner: Runner, victim: Victim) -> ImageGenerator:
        if self.attack is None:
            return CorruptionGenerator(self.corruption, victim.device)
        load_scenes = partial(self._load_training_scenes, runner, victim)
        return AttackExecutor(self.attack, victim, load_scenes)

    def _get_state(self, runner: Runner, loop: BaseLoop) -> _LoopState:
        if loop not in self._states:
            images = {}
            for dataset in iter_leaf_datasets(loop.dataloader.dataset):
                pipeline = dataset.pipeline.transforms
                model = unwrap_model(runner.model)
                victim = Victim(model, get_plain_pipeline(pipeline), self.precision, tile=self.tile)
                detector: Victim | AugmentedDetector = victim
                if is_tta_model(runner.model):
                    detector = AugmentedDetector(runner.model, pipeline, victim)
                executor = self._create_executor(runner, victim)
                for index, record in enumerate(get_image_records(dataset)):
                    path = dataset.get_data_info(index)['img_path']
                    images[path] = _Image(record, victim, executor, detector)
            first = next(iter(images.values()))
            chunk_size = first.executor.get_chunk_size(first.load_scene())
            evaluator = _clone_evaluator(loop.evaluator, self.prefix)
            self._states[loop] = _LoopState(evaluator, images, chunk_size)
        return self._states[loop]

    def _before_epoch(self, runner: Runner, mode: str = 'train') -> None:
        if mode != 'train':
            loop = getattr(runner, f'{mode}_loop')
            state = self._get_state(runner, loop)
            state.fitted_executors, state.invalid_gradient_paths = set(), set()
            state.mode, state.image_count = mode, 0
            # No hook point lies between the model's predictions and the clean evaluator.
            loop.evaluator.process = partial(_process_with_tiles, loop.evaluator, state)

    def _after_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: dict,
        outputs: Sequence[DetDataSample],
        mode: str = 'train',
    ) -> None:
        if mode != 'train':  # most loops test one image at a time, and attacks batch several
            state = self._states[getattr(runner, f'{mode}_loop')]
            state.pending_batches.append((data_batch, [sample.new() for sample in outputs]))
            if sum(len(samples) for _, samples in state.pending_batches) >= state.chunk_size:
                self._flush_pending_batches(runner, state)

    def _flush_pending_batches(self, runner: Runner, state: _LoopState) -> None:
        groups: dict[ImageGenerator, list[DetDataSample]] = {}
        for _, samples in state.pending_batches:
            for sample in samples:
                groups.setdefault(state.get_image(sample).executor, []).append(sample)
        for executor, samples in groups.items():
            # Not in ``_before_epoch``, which runs before ``EMAHook`` swaps its weights in.
            if executor not in state.fitted_executors:
                executor.fit(self.seed)
                state.fitted_executors.add(executor)
            images = [state.get_image(sample) for sample in samples]
            results = executor.run([image.load_scene() for image in images], self.seed)
            predictions = images[0].detector.detect([result.attacked for result in results])
            for sample, result, detections in zip(samples, results, predictions, strict=True):
                sample.pred_instances = to_instance_data(detections)
                state.image_count += 1
                draw_attacked_image(
                    runner, state.mode, self.prefix, state.image_count, result.attacked, detections
                )
                if result.invalid_gradient:
                    state.invalid_gradient_paths.add(sample.img_path)
        for data_batch, samples in state.pending_batches:
            state.evaluator.process(data_samples=samples, data_batch=data_batch)
        state.pending_batches = []

    def _add_attacked_metrics(self, runner: Runner, loop: BaseLoop, metrics: dict) -> None:
        state = self._states[loop]
        vars(loop.evaluator).pop('process', None)
        self._flush_pending_batches(runner, state)
        clean_metrics = {
            key: value
            for key, value in metrics.items()
            if isinstance(value, float) and not key.startswith(self._prefixes) and 'segm' not in key
        }
        if paths := sorted(set().union(*all_gather_object(state.invalid_gradient_paths))):
            runner.logger.warning(
                f'{self.prefix}/ metrics are inconclusive (NaN): the gradient was zero or NaN on '
                f'{len(paths)} image(s), such as {paths[0]}'
            )
            for metric in state.evaluator.metrics:
                metric.results.clear()
            attacked_metrics = dict.fromkeys(clean_metrics, math.nan)
            attacked_metrics[INVALID_GRADIENTS_KEY] = len(paths)
        else:
            # ``CocoMetric`` returns no keys without detections, and -1 for an empty size class.
            zeros = {key: min(value, 0.0) for key, value in clean_metrics.items()}
            attacked_metrics = state.evaluator.evaluate(len(loop.dataloader.dataset)) or zeros
        metrics.update({f'{self.prefix}/{key}': value for key, value in attacked_metrics.items()})

    def after_val_epoch(self, runner: Runner, metrics: dict) -> None:
        """Add the attacked metrics to ``metrics``."""
        self._add_attacked_metrics(runner, runner.val_loop, metrics)

    def after_test_epoch(self, runner: Runner, metrics: dict) -> None:
        """Add the attacked metrics to ``metrics``."""
        self._add_attacked_metrics(runner, runner.test_loop, metrics)
