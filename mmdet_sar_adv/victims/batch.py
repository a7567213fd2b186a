"""The test pipeline of a batch as a differentiable function of its stored pixels."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..structures import ImageBatch, Instances
from ..structures.geometry import scale_boxes, to_rotated, to_upright, translate_boxes
from ..structures.image_batch import build_window_mask
from .protocols import DifferentiableBatch
from .resize import build_resize_matrices

if TYPE_CHECKING:
    from .replicated_model import ReplicatedModel


def _round_straight_through(x: Tensor) -> Tensor:
    return x + (x.detach().round() - x.detach())


class ResizedBatch(DifferentiableBatch):
    """Resizes and pads stored pixels, and converts boxes between both coordinate systems.

    Args:
        model: The model.
        images: The clean images.
        targets: Their ground truth.

    Attributes:
        targets: The ground truth in the coordinates of the network's input, and its type of box.
        input_shape: The (height, width) of the network's input.
        padding_mask: (N, 1, *input_shape) booleans, true outside the output of the pipeline.
        box_limits: (N, 1, 4), the largest coordinates of a predicted box.
        cache: What an adapter computes once for this batch.
    """

    def __init__(self, model: 'ReplicatedModel', images: ImageBatch, targets: Instances) -> None:
        self.seeds, self._nms_iou, device = images.seeds, model.nms_iou, model.device
        self.cache: dict[str, Any] = {}
        _, channel_count, *stored_shape = images.pixels.shape
        is_integer = not images.pixels.is_floating_point()
        self.geometries = geometries = [
            model.pipeline.get_geometry((*size, channel_count), is_integer, meta)
            for size, meta in zip(images.sizes, images.metas, strict=True)
        ]
        for geometry in geometries:
            model.pipeline.require_differentiable(geometry)
        self.pad_shapes = [model.get_padded_size(geometry.shape) for geometry in geometries]
        self.input_shape = tuple(np.max(self.pad_shapes, 0).tolist())
        output_sizes = [geometry.shape[:2] for geometry in geometries]
        self.padding_mask = ~build_window_mask(output_sizes, self.input_shape, device)

        def to_tensor(values: object) -> Tensor:
            return torch.from_numpy(np.array(values, np.float32)).to(device)

        self._scale, self._shift = to_tensor([g.box_transform for g in geometries]).split(1, 1)
        self.box_limits = to_tensor([[g.meta['img_shape'][1::-1] * 2] for g in geometries])
        boxes = to_rotated(targets.boxes) if model.is_rotated else to_upright(targets.boxes)
        boxes = translate_boxes(scale_boxes(boxes, self._scale), self._shift)
        self.targets = replace(targets, boxes=boxes)

        self._matrices: list[Tensor] = []
        self._fill: Tensor | None = None
        if output_sizes != list(images.sizes) or any(g.fill for g in geometries):
            for axis in (0, 1):
                axes: list = [
                    (size[axis], g.size[axis], g.offset[axis], g.resize_filter)
                    for size, g in zip(images.sizes, geometries, strict=True)
                ]
                shape = self.input_shape[axis], stored_shape[axis]
                self._matrices.append(build_resize_matrices(axes, shape, device))
        if any(g.fill for g in geometries):
            rows, columns = (matrix.any(3, keepdim=True) for matrix in self._matrices)
            fills = to_tensor([g.fill or (0,) * g.shape[2] for g in geometries])
            self._fill = fills[..., None, None] * ~(rows & columns.mT)

    def _resize(self, pixels: Tensor) -> Tensor:
        """Return the padded output of the pipeline. Identical channels stay one channel."""
        if pixels.stride(1) == 0:
            pixels = pixels[:, :1]
        elif (pixels.shape[1], self.geometries[0].shape[2]) == (2, 3):  # as ``to_three_channels``
            pixels = torch.cat([pixels, _round_straight_through(pixels.mean(1, True))], 1)
        if not self._matrices:
            height, width = self.input_shape
            return F.pad(pixels, (0, width - pixels.shape[3], 0, height - pixels.shape[2]))
        images = self._matrices[0] @ pixels @ self._matrices[1].mT
        if self.geometries[0].rounds:
            has_overshoot = self.geometries[0].resize_filter != ('cv2', 1)
            images = _round_straight_through(images.clamp(0, 255) if has_overshoot else images)
        return images if self._fill is None else images + self._fill

    def clip_boxes(self, boxes: Tensor) -> Tensor:
        """Clip (N, K, 4) boxes to their image."""
        return boxes.clamp(min=0).clamp(max=self.box_limits)

    def _to_stored_coordinates(self, instances: Instances) -> Instances:
        boxes = scale_boxes(
            translate_boxes(instances.boxes, -self._shift), self._scale, inverse=True
        )
        return replace(instances, boxes=boxes, nms_iou=self._nms_iou)
