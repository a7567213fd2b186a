"""The networks that the substitute attack trains on a victim's predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..structures import Detections, Scene
from ..structures.geometry import to_upright
from .networks import ChipNet, HeatmapNet

_CROP_SIZE = 96

QueryResult = tuple[Scene, Detections]


def scene_to_tensor(scene: Scene) -> Tensor:
    """Return the (1, C, H, W) float32 pixels of ``scene``, with one channel if it is grey."""
    return torch.from_numpy(scene.to_chw().astype(np.float32, 'C'))[None]


def _render_heatmap(size: Sequence[int], boxes: np.ndarray, scores: np.ndarray) -> Tensor:
    """Return (1, 1, H, W) with each score over the central 60% of its enclosing box."""
    heatmap = torch.zeros(1, 1, *size)
    for box, score in zip(to_upright(boxes), scores, strict=True):
        inner = box + np.tile(box[2:] - box[:2], 2) * (0.2, 0.2, -0.2, -0.2)
        left, top, right, bottom = inner.clip(min=0).astype(int)
        if inner[2:].min() >= 0:
            heatmap[..., top : bottom + 1, left : right + 1].clamp_(min=float(score))
    return heatmap


class SubstituteModel(nn.Module):
    """A network that imitates a victim. It trains on ``batch_size`` query results at a time."""

    batch_size: int

    def compute_training_loss(
        self, results: Sequence[QueryResult], rng: np.random.Generator
    ) -> Tensor:
        """Return the mean loss against the victim's predictions."""
        raise NotImplementedError

    def compute_confidence(self, x: Tensor, detections: Detections) -> Tensor:
        """Return the scalar output whose Jacobian generates new queries."""
        raise NotImplementedError

    def build_target(self, scene: Scene) -> Tensor:
        """Return the ground truth of ``scene`` as a batch of one."""
        raise NotImplementedError

    def compute_loss(self, x: Tensor, target: Tensor) -> Tensor:
        """Return the (N,) loss of (N, C, H, W) pixels."""
        raise NotImplementedError


def _sample_crop(scene: Scene, detections: Detections, rng: np.random.Generator) -> Tensor:
    """Return grey pixels and their heat map as two channels, usually around a detection."""
    center = rng.uniform(0, scene.size[::-1])
    boxes = to_upright(detections.boxes)
    if len(confident := boxes[detections.scores > 0.3]) and rng.random() < 0.75:
        center = rng.choice(confident).reshape(2, 2).mean(0) + rng.uniform(-24, 24, 2)
    corner = np.minimum(center - _CROP_SIZE / 2, np.subtract(scene.size[::-1], _CROP_SIZE))
    left, top = corner.clip(min=0).astype(int)
    image = scene.image[top : top + _CROP_SIZE, left : left + _CROP_SIZE]
    grey = scene_to_tensor(replace(scene, image=image)).mean(1, True)
    grey = F.pad(grey, (0, _CROP_SIZE - grey.shape[3], 0, _CROP_SIZE - grey.shape[2]))
    boxes = boxes - (left, top) * 2
    return torch.cat([grey, _render_heatmap(grey.shape[2:], boxes, detections.scores)], 1)


class HeatmapSubstitute(SubstituteModel):
    """Learns a heat map of a detector's scores."""

    batch_size = 8

    def __init__(self) -> None:
        super().__init__()
        self.network = HeatmapNet()

    def compute_training_loss(
        self, results: Sequence[QueryResult], rng: np.random.Generator
    ) -> Tensor:
        """Return the loss on one crop of each image."""
        crops = torch.cat([_sample_crop(*result, rng) for result in results])
        return self.compute_loss(crops[:, :1], crops[:, 1:]).mean()

    def compute_confidence(self, x: Tensor, detections: Detections) -> Tensor:
        """Return the sum of the heat map."""
        return self.network(x).sigmoid().sum()

    def build_target(self, scene: Scene) -> Tensor:
        """Return the heat map of the ground truth."""
        boxes = scene.get_ground_truth()[0]
        return _render_heatmap(scene.size, boxes, np.ones(len(boxes)))

    def compute_loss(self, x: Tensor, target: Tensor) -> Tensor:
        """Return the mean binary cross entropy of each image."""
        losses = F.binary_cross_entropy_with_logits(self.network(x), target, reduction='none')
        return losses.mean((1, 2, 3))


class ChipSubstitute(SubstituteModel):
    """Learns a classifier's labels, without their scores."""

    batch_size = 32

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.network = ChipNet(class_count)

    def compute_training_loss(
        self, results: Sequence[QueryResult], rng: np.random.Generator
    ) -> Tensor:
        """Return the loss on randomly shifted chips."""
        chips = [scene_to_tensor(scene).mean(1, True) for scene, _ in results]
        x = torch.cat([F.interpolate(chip, chips[0].shape[2:]) for chip in chips])
        labels = torch.tensor([detections.labels[0] for _, detections in results])
        return self.compute_loss(x.roll(rng.integers(-3, 4, 2).tolist(), (2, 3)), labels).mean()

    def compute_confidence(self, x: Tensor, detections: Detections) -> Tensor:
        """Return the log-probability of the victim's label."""
        return self.network(x).log_softmax(1)[0, detections.labels[0]]

    def build_target(self, scene: Scene) -> Tensor:
        """Return the label."""
        return torch.from_numpy(scene.get_ground_truth()[1])

    def compute_loss(self, x: Tensor, target: Tensor) -> Tensor:
        """Return the cross entropy of each chip."""
        return F.cross_entropy(self.network(x), target, reduction='none')
