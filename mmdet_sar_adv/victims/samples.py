"""Converts the output of a training pipeline to scenes."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from ..structures import Scene


def find_padding(image: np.ndarray, fills: Collection[float]) -> np.ndarray | None:
    """Return (H, W) booleans for padding with one of ``fills``. MMDetection does not record it."""
    padding = None
    for fill in fills:
        is_fill = np.logical_and.reduce(
            [c == fill for c in np.atleast_3d(image).transpose(2, 0, 1)]
        )
        mask = is_fill.all(1, keepdims=True) | is_fill.all(0)
        if 0 < fill < 255:  # Mosaic's gaps have any shape; black and white regions may be real
            mask |= cv2.morphologyEx(is_fill.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5))) > 0
        padding = mask if padding is None else padding | mask
    return padding


def convert_batch_to_scenes(
    inputs: Sequence[Tensor],
    samples: Sequence[DetDataSample],
    is_model_input: bool = True,
    fills: Collection[float] = (),
) -> list[Scene]:
    """Return the scenes in a batch from ``PackDetInputs``.

    Args:
        inputs: The (C, H, W) images.
        samples: Their data samples.
        is_model_input: Whether the images bypass the victim's test pipeline.
        fills: The values that the pipeline pads with.
    """
    scenes = []
    for index, (pixels, sample) in enumerate(zip(inputs, samples, strict=True)):
        image, boxes, labels = pixels.permute(1, 2, 0).cpu().numpy(), None, None
        if 'bboxes' in (instances := sample.get('gt_instances', ())):
            boxes = get_box_tensor(instances.bboxes).cpu().numpy()
            labels = instances.labels.cpu().numpy()
        size = image.shape[:2]
        shapes = dict(img_shape=tuple(sample.get('img_shape', size)[:2]), ori_shape=size)
        meta = dict(shapes, scale_factor=(1.0, 1.0)) if is_model_input else None
        padding, gain_response = find_padding(image, fills), sample.get('gain_response')
        scenes.append(Scene(image, boxes, labels, str(index), meta, padding, None, gain_response))
    return scenes
