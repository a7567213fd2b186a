"""Test-time augmentation (TTA), for clean and attacked images."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.transforms import (
    Compose,
    LoadAnnotations,
    LoadImageFromFile,
    RandomFlip,
    TestTimeAug,
)
from mmdet.structures.bbox import get_box_tensor
from mmengine.config import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.model import BaseTTAModel, is_model_wrapper
from torch import nn

from ..datasets.config import is_classification_dataset, iter_leaf_dataset_configs
from ..errors import InputError
from ..structures import Detections, Scene
from ..victims import Victim

# The defaults of MMDetection's tools/test.py.
_TTA_MODEL = dict(
    type='DetTTAModel', tta_cfg=dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=100)
)
_META_KEYS = (
    'img_id',
    'img_path',
    'ori_shape',
    'img_shape',
    'scale_factor',
    'flip',
    'flip_direction',
)


def _add_flip(pipeline: Sequence[dict]) -> list[dict]:
    """Return ``pipeline`` with a flipped and an unchanged view in place of its packing."""
    # The unchanged view comes first, since the merged sample keeps the true boxes of the first.
    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    packing = dict(type='PackDetInputs', meta_keys=_META_KEYS)
    return [*pipeline[:-1], dict(type='TestTimeAug', transforms=[flips, [packing]])]


def enable_tta(cfg: Config) -> None:
    """Test with the config's ``tta_model`` and ``tta_pipeline``; by default with a flip.

    Raises:
        InputError: The config has no test data, or is that of a classifier.
    """
    dataset = (cfg.get('test_dataloader') or {}).get('dataset')
    if not dataset or is_classification_dataset(dataset):
        raise InputError(f'--tta needs a detector with a test_dataloader, unlike {cfg.filename}')
    for leaf in iter_leaf_dataset_configs(dataset):
        leaf['pipeline'] = copy.deepcopy(cfg.get('tta_pipeline')) or _add_flip(leaf['pipeline'])
    cfg.model = ConfigDict(cfg.get('tta_model') or _TTA_MODEL, module=cfg.model)


def is_tta_model(model: nn.Module) -> bool:
    """Return whether ``model``, which may be distributed, merges several views."""
    return any(isinstance(each, BaseTTAModel) for each in (model, getattr(model, 'module', None)))


def unwrap_model(model: Any) -> nn.Module:
    """Return the model inside the wrappers for distribution and TTA."""
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


def get_plain_pipeline(transforms: Sequence[Any]) -> list:
    """Return ``transforms`` with only the first view of ``TestTimeAug``, without its flip."""
    plain = []
    for transform in transforms:
        if isinstance(transform, TestTimeAug):
            first_view = transform.subroutines[0].transforms
            plain += [each for each in first_view if not isinstance(each, RandomFlip)]
        else:
            plain.append(transform)
    return plain


def _remove_file_access(transforms: Sequence[Any]) -> Compose:
    kept = [t for t in transforms if not isinstance(t, LoadImageFromFile | LoadAnnotations)]
    for index, transform in enumerate(kept):
        if isinstance(transform, TestTimeAug):
            kept[index] = copy.copy(transform)
            kept[index].subroutines = [
                _remove_file_access(view.transforms) for view in transform.subroutines
            ]
    return Compose(kept)


class AugmentedDetector:
    """Detects in scenes as the test loop does under TTA.

    Args:
        model: The TTA model.
        transforms: The pipeline of the test dataset.
        victim: The model inside ``model``, with its plain pipeline.
    """

    def __init__(self, model: Any, transforms: Sequence[Any], victim: Victim) -> None:
        self._model = model if isinstance(model, BaseTTAModel) else model.module
        self._victim, self._pipeline = victim, _remove_file_access(transforms)
        loaders = [each for each in transforms if isinstance(each, LoadImageFromFile)]
        self._convert = Victim(victim.model, loaders).pipeline  # to the loader's type and channels

    @torch.no_grad()
    def _detect_scene(self, scene: Scene) -> Detections:
        if scene.meta or self._victim.get_tile_windows(scene.size):
            raise InputError(
                f'Image {scene.key!r}: test-time augmentation supports neither tiles nor '
                "space='input'. Set tile=0 and space='stored' in AdversarialEvalHook, or drop --tta"
            )
        image, meta = self._convert(scene.image)
        views = self._pipeline(dict(meta, img=image, img_id=0, img_path=scene.key))
        instances = self._model.test_step(pseudo_collate([views]))[0].pred_instances
        fields = get_box_tensor(instances.bboxes), instances.scores, instances.labels
        return Detections(*(field.cpu().numpy() for field in fields))

    def detect(self, scenes: Sequence[Scene]) -> list[Detections]:
        """Return the merged detections of all views, in pixels of the stored images."""
        return list(map(self._detect_scene, scenes))
