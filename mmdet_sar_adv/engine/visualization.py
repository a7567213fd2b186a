"""Sends clean and attacked images with their detections to MMEngine's visualizer.

The config's ``DetVisualizationHook`` decides whether, how often and where images are drawn.
"""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import torch
from mmdet.engine import DetVisualizationHook
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from ..datasets import ImageRecord, get_image_records
from ..datasets.loader import LoadSARImage
from ..datasets.sources import iter_leaf_datasets
from ..errors import InputError
from ..files import atomic_write
from ..structures import Detections, Scene
from ..structures.geometry import scale_boxes, to_rotated, to_upright, translate_boxes
from ..victims import Victim
from ..victims.class_lookup import is_defined_in
from ..victims.samples import convert_batch_to_scenes
from .tta import get_plain_pipeline, unwrap_model


def to_instance_data(detections: Detections) -> InstanceData:
    """Return ``detections`` as MMDetection's ``pred_instances``."""
    boxes, scores, labels = map(torch.as_tensor, detections)
    return InstanceData(bboxes=boxes, scores=scores, labels=labels)


def enable_visualization(cfg: Config, show_dir: str) -> None:
    """Draw each test image under ``<work_dir>/<timestamp>/<show_dir>``, as MMDetection does.

    Raises:
        InputError: ``show_dir`` leads out of that directory to one that is not empty.
    """
    directory = Path(cfg.work_dir, 'timestamp', show_dir).resolve()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f'--show-dir {directory} is not empty, and nothing is overwritten')
    hook = cfg.setdefault('default_hooks', {}).get('visualization') or {}
    is_upstream = hook.get('type', 'DetVisualizationHook').endswith('DetVisualizationHook')
    hook_type = 'SARVisualizationHook' if is_upstream else hook['type']
    cfg.default_hooks['visualization'] = dict(
        hook, type=hook_type, draw=True, test_out_dir=show_dir
    )
    cfg.setdefault('visualizer', dict(type='DetLocalVisualizer', name='visualizer'))


def _find_drawing_hook(runner: Runner) -> DetVisualizationHook | None:
    hooks = (hook for hook in runner.hooks if isinstance(hook, DetVisualizationHook) and hook.draw)
    return next(hooks, None) if is_main_process() else None  # as the visualizer draws


def _draw_scene(
    runner: Runner,
    hook: DetVisualizationHook,
    scene: Scene,
    predictions: InstanceData,
    name: str,
    step: int,
    subdirectory: str | None = None,
) -> None:
    """Draw to the back ends or, given ``subdirectory`` and the hook's ``test_out_dir``, a file."""
    boxes, labels = map(torch.from_numpy, scene.get_ground_truth())
    # MMRotate's visualizer draws only rotated boxes, and MMDetection's only upright ones.
    convert = to_rotated if is_defined_in(runner.visualizer, 'mmrotate') else to_upright
    ground_truth = InstanceData(bboxes=convert(boxes), labels=labels)
    predictions = predictions.clone()
    predictions.bboxes = convert(predictions.bboxes)
    channels = np.atleast_3d(scene.image)
    image = channels[..., np.array([2, 1, 0]) % channels.shape[2]]  # RGB
    sample = DetDataSample(gt_instances=ground_truth, pred_instances=predictions)
    options = dict(data_sample=sample, pred_score_thr=hook.score_thr, step=step)
    with matplotlib.rc_context({'text.parse_math': False}):  # a class name is not a formula
        if subdirectory is None or not hook.test_out_dir:
            runner.visualizer.add_datasample(name, image, **options)
            return
        directory = Path(runner.work_dir, runner.timestamp, hook.test_out_dir, subdirectory)
        with atomic_write(directory.resolve() / f'{scene.key}.png') as path:
            runner.visualizer.add_datasample(name, image, out_file=str(path), **options)


def draw_attacked_image(
    runner: Runner, mode: str, prefix: str, number: int, scene: Scene, detections: Detections
) -> None:
    """Draw every test image, and every ``interval``-th validation image.

    Args:
        runner: The runner.
        mode: ``'val'`` or ``'test'``.
        prefix: That of the evaluation hook. It starts the image's name, and is its subdirectory.
        number: The position of the image in this epoch, from 1.
        scene: The attacked image.
        detections: The detections in the stored image.
    """
    hook = _find_drawing_hook(runner)
    if not hook or (mode == 'val' and (number - 1) % hook.interval):
        return
    if scene.meta:  # under space='input', the scene is the output of the pipeline
        top, _, left, _ = scene.meta.get('border', scene.meta.get('pad_param', (0, 0, 0, 0)))
        boxes = scale_boxes(detections.boxes, np.array(scene.meta['scale_factor'][:2]))
        detections = detections._replace(boxes=translate_boxes(boxes, np.array([left, top])))
    step, subdirectory = (number, prefix) if mode == 'test' else (runner.iter + number - 1, None)
    name = f'{prefix}_{mode}_img'.replace('/', '_')
    _draw_scene(runner, hook, scene, to_instance_data(detections), name, step, subdirectory)


def draw_training_image(runner: Runner, batch: dict, attacked_indices: Sequence[int]) -> None:
    """Draw one attacked image of ``batch`` in every ``interval``-th iteration."""
    hook = _find_drawing_hook(runner)
    if hook and attacked_indices and not runner.iter % hook.interval:
        image, sample = (batch[key][attacked_indices[0]] for key in ('inputs', 'data_samples'))
        (scene,) = convert_batch_to_scenes([image.detach()], [sample])
        predictions = to_instance_data(Victim(runner.model).detect([scene])[0])
        _draw_scene(runner, hook, scene, predictions, 'adv_train_img', runner.iter)


@HOOKS.register_module()
class SARVisualizationHook(DetVisualizationHook):
    """A ``DetVisualizationHook`` that reads test images with the dataset's own loader.

    It therefore draws high-bit-depth rasters as the model sees them, and keeps apart the chips
    that share a file name. ``test --show-dir`` selects it.
    """

    def before_test_epoch(self, runner: Runner) -> None:
        """Find the record and the loader of each test image."""
        self._images: dict[Path, tuple[ImageRecord, LoadSARImage]] = {}
        for dataset in iter_leaf_datasets(runner.test_dataloader.dataset) if self.draw else ():
            pipeline = get_plain_pipeline(dataset.pipeline.transforms)
            victim = Victim(unwrap_model(runner.model), pipeline)
            for record in get_image_records(dataset):
                self._images[record.path] = record.select_boxes(victim.is_rotated), victim.loader

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: dict, outputs: Sequence[DetDataSample]
    ) -> None:
        """Draw each image of the batch."""
        for sample in outputs if _find_drawing_hook(runner) else ():
            self._test_index += 1
            record, loader = self._images[Path(sample.img_path)]
            scene, predictions = record.load(loader), sample.pred_instances
            _draw_scene(runner, self, scene, predictions, 'test_img', self._test_index, '')
