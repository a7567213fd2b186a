"""A batch as a differentiable function of its stored pixels, for any MMDetection model."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mmdet.models import DetDataPreprocessor
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ...models import JointDefence
from ...structures import ImageBatch, Instances
from ..batch import ResizedBatch
from .mmrotate import to_box_object

if TYPE_CHECKING:
    from .model import MMDetModel

ImageTransform = Callable[[list[Tensor]], list[Tensor]]


def normalize_images(preprocessor: Any, images: Tensor) -> Tensor:
    """Apply the channel order and normalisation of a ``DetDataPreprocessor`` to (N, C, H, W)."""
    images = images.flip(1) if preprocessor._channel_conversion and images.shape[1] > 1 else images
    return (
        (images - preprocessor.mean) / preprocessor.std
        if preprocessor._enable_normalize
        else images
    )


class MMDetBatch(ResizedBatch):
    """Resizes, pads and normalises stored pixels, and passes them to the model's head adapter.

    Args:
        model: The model.
        images: The clean images.
        targets: Their ground truth.
        transform: Applied to the list of resized (C, H, W) images, such as a defence.
    """

    def __init__(
        self,
        model: 'MMDetModel',
        images: ImageBatch,
        targets: Instances,
        transform: ImageTransform | None = None,
    ) -> None:
        super().__init__(model, images, targets)
        self.head, self.transform = model.head, transform
        self.preprocessor = model.replica.model.data_preprocessor

    @cached_property
    def ground_truths(self) -> list[InstanceData]:
        """The ground truth of each image, as MMDetection's assigners take it."""
        counts = self.targets.valid_mask.sum(1).tolist()
        rows = zip(self.targets.boxes, self.targets.labels, counts, strict=True)
        return [
            InstanceData(bboxes=to_box_object(boxes[:n]), labels=labels[:n])
            for boxes, labels, n in rows
        ]

    @cached_property
    def metas(self) -> list[dict]:
        """The metainfo of each image. A zero border keeps CenterNet in input coordinates."""
        return [
            dict(g.meta, pad_shape=shape, batch_input_shape=self.input_shape, border=(0, 0, 0, 0))
            for g, shape in zip(self.geometries, self.pad_shapes, strict=True)
        ]

    def create_data_samples(self) -> list[DetDataSample]:
        """Return unlabelled samples that a head may modify."""
        return [DetDataSample(metainfo=meta) for meta in self.metas]

    def resize_images(self, pixels: Tensor) -> list[Tensor]:
        """Return the (C, H, W) output of the test pipeline for each image."""
        pairs = zip(self._resize(pixels), (g.shape for g in self.geometries), strict=True)
        return [image[:, :h, :w].expand(c, -1, -1) for image, (h, w, c) in pairs]

    def preprocess(self, pixels: Tensor) -> Tensor:
        """Return the input of the network."""
        if self.transform or type(self.preprocessor) not in (DetDataPreprocessor, JointDefence):
            images = (self.transform or list)(self.resize_images(pixels))
            return self.preprocessor(dict(inputs=images, defended=False), False)['inputs']
        inputs = normalize_images(self.preprocessor, self._resize(pixels))
        inputs = inputs.masked_fill(self.padding_mask, self.preprocessor.pad_value)
        return inputs.expand(-1, self.geometries[0].shape[2], -1, -1)

    def predict_candidates(self, pixels: Tensor) -> Instances:
        """Return the scored boxes before NMS."""
        candidates = self.head.predict_candidates(self, self.preprocess(pixels))
        return self._to_stored_coordinates(candidates)

    def predict_proposals(self, pixels: Tensor) -> Instances:
        """Return the boxes of the RPN before NMS or, without an RPN, the candidates."""
        proposals = self.head.predict_proposals(self, self.preprocess(pixels))
        return self._to_stored_coordinates(proposals)

    def compute_losses(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return each term of the training loss, for each image as if it were alone."""
        return self.head.compute_losses(self, self.preprocess(pixels))
