"""Pipeline transforms for single-object chips."""

import math

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import TRANSFORMS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from ..errors import check_number

_SPECKLE_BLUR_SIGMA = 0.7  # in pixels; a resolution cell is larger than a pixel


@TRANSFORMS.register_module()
class RandomChipPose(BaseTransform):
    """Crops the centre of a chip after a small random rotation, shift and flip.

    Range is the vertical axis and shadows point up, so a horizontal flip approximates the view
    from the vehicle's other side, and a small rotation approximates a nearby aspect angle.

    Args:
        size: The side length of the crop in pixels.
        degrees: The maximum rotation.
        shift: The maximum shift in pixels.
        flip: Flip half of the chips horizontally.
        gamma: Grey levels are raised to a power between ``exp(-gamma)`` and ``exp(gamma)``, since
            the contrast of target and clutter changes with the depression angle.
        speckle: The maximum standard deviation of the added noise in the log grey levels.
    """

    def __init__(
        self,
        size: int,
        degrees: float = 15,
        shift: float = 3,
        flip: bool = True,
        gamma: float = 0.2,
        speckle: float = 0.2,
    ) -> None:
        check_number('speckle', speckle)
        check_number('gamma', gamma)
        check_number('size', size, minimum=1, integer=True)
        check_number('degrees', degrees)
        check_number('shift', shift)
        self.size, self.flip, self.speckle = size, flip, speckle
        self.max_magnitudes = np.array([degrees, shift, shift, gamma])

    def transform(self, results: dict) -> dict:
        """Replace ``img`` with a (size, size, C) float32 crop."""
        image, shape = results['img'], (self.size, self.size)
        angle, shift_x, shift_y, log_gamma = np.random.uniform(
            -self.max_magnitudes, self.max_magnitudes
        )
        center = (np.array(image.shape[1::-1]) - 1) / 2 + (shift_x, shift_y)
        matrix = cv2.getRotationMatrix2D(tuple(center), angle, 1)
        matrix[:, 2] += (self.size - 1) / 2 - center
        image = cv2.warpAffine(
            image, matrix, shape, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )
        if self.flip and np.random.rand() < 0.5:
            image = cv2.flip(image, 1)
        image = 255 * (image.clip(0).astype(np.float32) / 255) ** math.exp(log_gamma)
        noise = cv2.GaussianBlur(
            np.random.randn(*shape).astype(np.float32), (0, 0), _SPECKLE_BLUR_SIGMA
        )
        noise_scale = np.random.uniform(0, self.speckle) / float(noise.std() or 1)
        image = np.atleast_3d(image) * np.exp(noise_scale * noise)[..., None]
        results.update(img=image, img_shape=shape)
        return results


@TRANSFORMS.register_module()
class PackChipInputs(PackDetInputs):
    """Packs a chip with its label, as one box that covers the transformed image."""

    def transform(self, results: dict) -> dict:
        """Return ``inputs``, a (C, H, W) tensor, and ``data_samples``."""
        image = np.atleast_3d(results['img'])
        labels = [instance['bbox_label'] for instance in results.get('instances', ())]
        sample = DetDataSample(metainfo={k: results[k] for k in self.meta_keys if k in results})
        sample.gt_instances = InstanceData(
            bboxes=torch.tensor([[0.0, 0, *image.shape[1::-1]]] * len(labels)).view(-1, 4),
            labels=torch.tensor(labels, dtype=torch.long),
        )
        pixels = torch.from_numpy(np.ascontiguousarray(image.transpose(2, 0, 1)))
        return dict(inputs=pixels, data_samples=sample)
