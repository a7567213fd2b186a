"""A batch as a differentiable function of its stored pixels, for any torchvision detector."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList

from ...seeds import seed_global_rng
from ...structures import ImageBatch, Instances
from ...structures.boxes import decode_deltas
from ..batch import ResizedBatch
from ..replica import FrozenModelReplica

if TYPE_CHECKING:
    from .model import TorchvisionModel

# Attacks such as ``mtd`` select terms by MMDetection's names.
_LOSS_NAMES = dict(
    classification='loss_cls',
    bbox_regression='loss_bbox',
    bbox_ctrness='loss_centerness',
    loss_classifier='loss_cls',
    loss_box_reg='loss_bbox',
    loss_objectness='loss_rpn_cls',
    loss_rpn_box_reg='loss_rpn_bbox',
)


def override_attributes(module: nn.Module, **attributes: object) -> Any:
    """Return a shallow copy of ``module`` in which ``attributes`` hide its own, children too."""
    module = copy.copy(module)
    vars(module).update(attributes)
    return module


def extract_features(replica: FrozenModelReplica, inputs: Tensor) -> dict[str, Tensor]:
    """Run the backbone, and return its (N, C, H, W) levels by name, in the replica's type."""
    features = replica.run(replica.model.backbone, inputs)
    return {'0': features} if isinstance(features, Tensor) else features


def decode_weighted_deltas(coder: Any, priors: Tensor, offsets: Tensor) -> Tensor:
    """Return the (..., 4) boxes of torchvision's ``BoxCoder``, without a copy to the device."""
    deltas = [part / weight for part, weight in zip(offsets.unbind(-1), coder.weights, strict=True)]
    return decode_deltas(priors, torch.stack(deltas, -1))


class TorchvisionBatch(ResizedBatch):
    """Resizes and normalises stored pixels, and computes the model's own loss."""

    def __init__(self, model: 'TorchvisionModel', images: ImageBatch, targets: Instances) -> None:
        super().__init__(model, images, targets)
        self.model, self.network = model, model.replica.model

    def preprocess(self, pixels: Tensor) -> Tensor:
        """Return the input of the backbone."""
        return self.model.normalize(self._resize(pixels)).masked_fill(self.padding_mask, 0)

    def get_anchors(self, generator: Any, inputs: Tensor, features: Sequence[Tensor]) -> Tensor:
        """Return the (K, 4) float32 anchors of all levels, which all images share."""
        if 'anchors' not in self.cache:
            levels = [level[:0].float() for level in features]
            self.cache['anchors'] = generator(ImageList(inputs, [self.input_shape]), levels)[0]
        return self.cache['anchors']

    @cached_property
    def _annotations(self) -> list[dict[str, Tensor]]:
        """The ground truth of each image, less the boxes without area, which the model rejects."""
        annotations = []
        for boxes, _, labels in map(self.targets.get_image, range(len(self.targets))):
            has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
            labels = labels[has_area] + self.model.first_label
            annotations.append(dict(boxes=boxes[has_area], labels=labels))
        return annotations

    def _compute_image_losses(
        self, index: int, inputs: Tensor, features: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        images = ImageList(inputs, [self.geometries[index].shape[:2]])

        def transform(_: object, targets: list) -> tuple[ImageList, list]:
            return images, targets

        transform.postprocess = lambda detections, *_: detections  # type: ignore[attr-defined]
        # ``training`` is set only where it selects the loss. Statistics and dropout stay frozen.
        stages = {
            name: override_attributes(child, training=True)
            for name, child in self.network.named_children()
            if name in ('rpn', 'roi_heads')
        }
        detector = override_attributes(
            self.network, training=True, transform=transform, backbone=lambda _: features, **stages
        )
        with seed_global_rng(self.seeds[index], inputs.device):
            return detector(inputs, [self._annotations[index]])

    def compute_losses(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return the (N,) loss terms. The backbone runs once, and the head for each image."""
        inputs = self.preprocess(pixels)
        features = extract_features(self.model.replica, inputs)
        levels = {name: level.float().contiguous().split(1) for name, level in features.items()}
        losses = [
            self._compute_image_losses(i, image, {name: levels[name][i] for name in levels})
            for i, image in enumerate(inputs.detach().split(1))
        ]
        return {
            _LOSS_NAMES.get(name, name): torch.stack([terms[name] for terms in losses])
            for name in losses[0]
        }
