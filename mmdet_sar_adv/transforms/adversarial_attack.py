"""An attack as a transform of a data pipeline."""

import functools
import importlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import bbox_project, get_box_tensor

from ..attacks import build_attack
from ..attacks.executor import AttackExecutor
from ..attacks.result import require_valid_gradients
from ..config_loading import resolve_model_files
from ..datasets import ImageRecord, Scene
from ..datasets.config import build_training_dataset, sample_scenes
from ..errors import InputError
from ..structures.geometry import is_rotated, to_upright
from ..victims import Victim, load_victim
from .base import RandomPerturbation


@functools.lru_cache(maxsize=4)
def _load_cached_victim(config: str | None, checkpoint: str, device: str, mtime_ns: int) -> Victim:
    return load_victim(config, checkpoint, device)


def _get_ground_truth(results: dict) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the boxes, in the frame of ``results['img']``, and labels, loaded or not."""
    record = (
        ImageRecord.from_instances('', results['instances']) if 'instances' in results else None
    )
    if 'gt_bboxes' in results:
        boxes = results['gt_bboxes']
        boxes = np.array(boxes if isinstance(boxes, np.ndarray) else get_box_tensor(boxes).numpy())
        labels = np.asarray(results.get('gt_bboxes_labels', np.zeros(len(boxes))))
        crowd = np.asarray(results.get('gt_ignore_flags', np.zeros(len(boxes))), bool)
        # Boxes loaded after a resize, as in test pipelines, are in the stored image's frame.
        stored = record.select_boxes(is_rotated(boxes)).boxes if record else None
        if stored is None or boxes.shape != stored.shape or not np.allclose(boxes, stored):
            return boxes[~crowd], labels[~crowd]
    if record is None:
        return None, None
    boxes = record.boxes[~record.crowd].astype(np.float32)
    if results.get('homography_matrix') is not None and len(boxes):
        boxes = bbox_project(boxes, results['homography_matrix'], results['img'].shape[:2])
    return boxes, record.labels[~record.crowd]


@TRANSFORMS.register_module()
class AdversarialAttack(RandomPerturbation):
    """Replaces the image with an attacked one, at any position between loading and packing.

    Args:
        attack: The attack's name or config.
        config: The config file of the attacked model. An Ultralytics model needs none, and
            ``noise`` and ``speckle`` need no model.
        checkpoint: The checkpoint of the attacked model.
        prob: The probability that an image is attacked.
        static: Give an image the same perturbation each time it is loaded.
        device: The model's device. Forked dataloader workers can use only the CPU.

    Example:
        >>> step = dict(type='AdversarialAttack', attack=dict(type='PGD', eps=4),
        ...             config='source.py', checkpoint='source.pth', prob=0.5)
    """

    def __init__(
        self,
        attack: str | dict,
        config: str | None = None,
        checkpoint: str | None = None,
        prob: float = 1.0,
        static: bool = False,
        device: str = 'cpu',
    ) -> None:
        super().__init__(prob, static)
        self.attack_config, self.config, self.checkpoint = attack, config, checkpoint
        self.device = device
        self._module_names: set[str] = set()
        self._executor: AttackExecutor | None = self._build_executor()

    def __getstate__(self) -> dict:
        return {**super().__getstate__(), '_executor': None}  # a spawned worker loads its own model

    def _build_executor(self) -> AttackExecutor:
        for name in self._module_names:  # registers a user's classes in a spawned worker
            importlib.import_module(name)
        attack = build_attack(self.attack_config)
        self._module_names = {type(x).__module__ for x in (attack, attack.objective)} & {
            *sys.modules
        }
        attack.threat.require_augmentable('AdversarialAttack')
        files: dict = dict(config=self.config, checkpoint=self.checkpoint)
        if None in files.values() and attack.sources:
            files = attack.sources[0]
        if files['checkpoint'] is None or not (files.get('config') or attack.needs_victim):
            if attack.needs_victim:
                raise InputError(
                    f'{type(attack).__name__} needs the config and checkpoint of a detector'
                )
            return AttackExecutor(attack, None)
        config, checkpoint = files.get('config') and str(files['config']), str(files['checkpoint'])
        path = Path(checkpoint)
        mtime_ns = path.stat().st_mtime_ns if path.is_file() else 0
        victim = _load_cached_victim(config, checkpoint, self.device, mtime_ns)

        def load_training_scenes(count: int) -> list[Scene]:
            cfg, _ = resolve_model_files(config, checkpoint)
            dataset = build_training_dataset(cfg, None, type(attack).__name__)
            return sample_scenes(dataset, victim.loader, count)

        executor = AttackExecutor(attack, victim, load_training_scenes)
        executor.fit()
        return executor

    def perturb_image(self, scene: Scene, results: dict, seed: int) -> np.ndarray:
        """Return the attacked image.

        Raises:
            InputError: The gradient is zero or NaN, so the image would stay clean.
        """
        boxes, labels = _get_ground_truth(results)
        self._executor = self._executor or self._build_executor()
        if boxes is not None and (victim := self._executor.victim) and not victim.is_rotated:
            boxes = to_upright(boxes)
        (result,) = self._executor.run([replace(scene, boxes=boxes, labels=labels)], seed)
        require_valid_gradients([scene.key] * result.invalid_gradient)
        return result.attacked.image

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.attack_config!r}, {self.config!r}, prob={self.prob})'
