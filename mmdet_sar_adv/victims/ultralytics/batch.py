"""A batch as a differentiable function of its stored pixels, for an Ultralytics detector."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from ultralytics.utils.ops import xyxyxyxy2xywhr

from ...structures import ImageBatch, Instances
from ...structures.boxes import gather_rows
from ...structures.geometry import compute_corners, rotate_vectors, to_rotated
from ..batch import ResizedBatch
from ..candidates import select_top_priors

if TYPE_CHECKING:
    from .model import UltralyticsModel

PADDING_LEVEL = 114  # the grey level of the letterbox
# In the order of Ultralytics' criterion. Only OBB models have the last.
_LOSS_NAMES = ('loss_bbox', 'loss_cls', 'loss_dfl', 'loss_angle')


class UltralyticsBatch(ResizedBatch):
    """Letterboxes stored pixels, and reads the branch of the head that gives the detections."""

    def __init__(self, model: 'UltralyticsModel', images: ImageBatch, targets: Instances) -> None:
        super().__init__(model, images, targets)
        self.model = model
        limits = [[size[::-1] * 2] for size in images.sizes]
        self._stored_limits = torch.tensor(limits, dtype=torch.float32).to(model.device)

    def _run_network(self, pixels: Tensor) -> dict[str, Any]:
        """Return (N, 4 * bins, K) ``boxes``, (N, classes, K) ``scores`` and empty ``feats``.

        An OBB head also gives the (N, 1, K) ``angle`` in clockwise radians.
        """
        images = self._resize(pixels).masked_fill(self.padding_mask, PADDING_LEVEL)
        return self.model.replica.model(self.model.normalize(images))

    def _get_priors(self, features: list[Tensor]) -> Tensor:
        """Return (K, 3): the x and y of each cell's centre in input pixels, and its stride."""
        if 'priors' not in self.cache:
            priors = []
            for level, stride in zip(features, self.model.strides, strict=True):
                cells = torch.cartesian_prod(*map(torch.arange, level.shape[2:])).flip(1)
                priors.append(stride * torch.cat([cells + 0.5, torch.ones(len(cells), 1)], 1))
            self.cache['priors'] = torch.cat(priors).to(self.model.device)
        return self.cache['priors']

    def predict_candidates(self, pixels: Tensor) -> Instances:
        """Return the best cells over all levels. Upright boxes are clipped to the stored image."""
        outputs = self._run_network(pixels)
        rows, logits, labels = select_top_priors(outputs['scores'].mT)
        centers, strides = self._get_priors(outputs['feats'])[rows].split([2, 1], 2)
        distances = gather_rows(outputs['boxes'].mT, rows)
        if (bin_count := distances.shape[2] // 4) > 1:  # a distribution for each edge
            bins = torch.arange(bin_count, device=distances.device)
            distances = (distances.unflatten(2, (4, bin_count)).softmax(3) * bins).sum(3)
        before, after = (distances * strides).chunk(2, 2)
        valid_mask = torch.ones_like(labels, dtype=torch.bool)
        if self.model.is_rotated:
            angles = gather_rows(outputs['angle'].mT, rows)
            centers = centers + rotate_vectors((after - before) / 2, angles) - self._shift
            boxes = torch.cat([centers / self._scale, (before + after) / self._scale, angles], 2)
            return Instances(boxes, logits, labels, valid_mask)
        boxes = torch.cat([centers - before, centers + after], 2)
        candidates = self._to_stored_coordinates(Instances(boxes, logits, labels, valid_mask))
        boxes = candidates.boxes.clamp(min=0).clamp(max=self._stored_limits)
        return replace(candidates, boxes=boxes)

    @cached_property
    def _annotations(self) -> list[dict[str, Tensor]]:
        """The ground truth of each image, as fractional (x, y, width, height) and any angle."""
        annotations = []
        for boxes, _, labels in map(self.targets.get_image, range(len(self.targets))):
            if self.model.is_rotated and len(boxes):  # in the range of angles of its training
                boxes = xyxyxyxy2xywhr(compute_corners(boxes).flatten(1))
            boxes = to_rotated(boxes) / boxes.new_tensor([*self.input_shape[::-1] * 2, 1])
            boxes = boxes if self.model.is_rotated else boxes[:, :4]
            labels = labels.float()
            annotations.append(dict(bboxes=boxes, cls=labels, batch_idx=torch.zeros_like(labels)))
        return annotations

    def compute_losses(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return the (N,) loss terms. The network runs once, and the criterion for each image."""
        outputs = self._run_network(pixels)
        rows = {key: value.split(1) for key, value in outputs.items() if key != 'feats'}
        losses = [
            self.model.criterion(outputs | {key: rows[key][index] for key in rows}, annotation)[0]
            for index, annotation in enumerate(self._annotations)
        ]
        return dict(zip(_LOSS_NAMES, torch.stack(losses, 1), strict=False))
