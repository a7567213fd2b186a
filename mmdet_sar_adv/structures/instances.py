"""Padded boxes of a batch: ground truth, candidates before NMS, or detections."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .boxes import gather_rows
from .geometry import is_rotated, to_rotated
from .scene import Detections, Scene

INVALID_LOGIT = -100.0
DEFAULT_NMS_IOU = 0.5


def scores_to_logits(scores: Tensor) -> Tensor:
    """Return log-odds. Unlike a clamp, the offsets leave a saturated score a gradient."""
    return (scores + 1e-20).log() - (1 - scores + 1e-7).log()


class ImageInstances(NamedTuple):
    """The valid instances of one image: (K, 4 or 5) boxes, (K,) logits and (K,) labels."""

    boxes: Tensor
    logits: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Instances:
    """The boxes of N images, padded to K for each image. K is at least 1.

    Attributes:
        boxes: (N, K, 4) as (x1, y1, x2, y2), or (N, K, 5) as (cx, cy, width, height, clockwise
            radians), in pixels of the stored image.
        logits: (N, K) log-odds of the reported score; 0 for ground truth.
        labels: (N, K) class indices. A box occurs once for each class that it is scored for.
        valid_mask: (N, K) booleans, false for padding.
        offsets: (N, K, D) regression outputs behind ``boxes``, if the head has anchor deltas.
        nms_iou: For candidates, the IoU threshold that objectives assume for the model's NMS.
    """

    boxes: Tensor
    logits: Tensor
    labels: Tensor
    valid_mask: Tensor
    offsets: Tensor | None = None
    _: KW_ONLY
    nms_iou: float = DEFAULT_NMS_IOU

    @classmethod
    def stack(cls, images: Sequence[tuple[Tensor, Tensor, Tensor]]) -> 'Instances':
        """Pad the (boxes, logits, labels) of each image into one batch."""
        if any(is_rotated(image[0]) for image in images):  # an empty list of boxes has no type
            images = [(to_rotated(boxes), logits, labels) for boxes, logits, labels in images]
        rows = [(*image, torch.ones_like(image[2], dtype=torch.bool)) for image in images]
        boxes, logits, labels, valid_mask = (
            # The extra row keeps K above 0.
            pad_sequence([*field, field[0].new_zeros(1, *field[0].shape[1:])], True)[:-1]
            for field in zip(*rows, strict=True)
        )
        return cls(boxes, logits, labels.long(), valid_mask)

    @classmethod
    def from_scenes(cls, scenes: Sequence[Scene], device: torch.device) -> 'Instances':
        """Return the ground truth of ``scenes`` on ``device``."""
        ground_truths = [map(torch.from_numpy, scene.get_ground_truth()) for scene in scenes]
        rows = [(boxes, torch.zeros(len(boxes)), labels) for boxes, labels in ground_truths]
        return cls.stack(rows).apply(lambda field: field.to(device))

    @classmethod
    def from_detections(cls, detections: Sequence[Detections]) -> 'Instances':
        """Convert on the CPU. Float64 logits restore each float32 score exactly."""
        rows = [map(torch.from_numpy, image) for image in detections]
        return cls.stack([
            (boxes.float(), scores.double().logit(1e-15), labels) for boxes, scores, labels in rows
        ])  # fmt: skip

    def to_detections(self) -> list[Detections]:
        """Return the valid boxes of each image as arrays, sorted by descending score."""
        host = self.apply(lambda field: field.detach().cpu())
        detections = []
        for boxes, logits, labels in map(host.get_image, range(len(host))):
            image = Detections(boxes.numpy(), logits.sigmoid().float().numpy(), labels.numpy())
            detections.append(image.take(np.argsort(-image.scores, kind='stable')))
        return detections

    def __repr__(self) -> str:
        return f'Instances(shape={tuple(self.labels.shape)}, device={self.labels.device})'

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def masked_logits(self) -> Tensor:
        """``logits``, with a score of practically 0 for padding."""
        return self.logits.masked_fill(~self.valid_mask, INVALID_LOGIT)

    def apply(self, function: Callable[[Tensor], Tensor]) -> 'Instances':
        """Return a copy with ``function`` applied to every tensor."""
        fields = map(function, (self.boxes, self.logits, self.labels, self.valid_mask))
        offsets = None if self.offsets is None else function(self.offsets)
        return Instances(*fields, offsets=offsets, nms_iou=self.nms_iou)  # type: ignore[misc]

    def gather(self, indices: Tensor) -> 'Instances':
        """Select the boxes at (N, M) ``indices``."""
        return self.apply(lambda field: gather_rows(field, indices))

    def select_topk(self, count: int) -> 'Instances':
        """Keep at most ``count`` boxes of each image, sorted by descending logit."""
        logits = self.masked_logits.detach()
        return self.gather(logits.topk(min(count, logits.shape[1])).indices)

    def get_image(self, index: int) -> ImageInstances:
        """Return the valid instances of one image. This synchronises with the device."""
        fields = self.boxes, self.logits, self.labels
        return ImageInstances(*(field[index][self.valid_mask[index]] for field in fields))
