"""A torchvision detector as a :class:`WhiteBoxModel`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet
from torchvision.models.detection.ssd import SSD

from ...errors import InputError
from ...structures import Detections, ImageBatch, Instances
from ..channels import convert_to_rgb, get_input_channel_count
from ..pipeline import InferencePipeline, restore_boxes
from ..precision import use_exact_float32
from ..replicated_model import ReplicatedModel, use_eval_mode
from .batch import TorchvisionBatch, override_attributes
from .dense import DenseBatch
from .faster_rcnn import FasterRCNNBatch

DETECTOR_CLASSES = (FasterRCNN, RetinaNet, FCOS, SSD)


class _Resize:
    """The resize of a detector's own ``transform``, on float32 grey levels."""

    def __init__(self, transform: Any) -> None:
        self._transform = override_attributes(transform, training=False)

    def __call__(self, results: dict) -> dict:
        image = torch.from_numpy(np.atleast_3d(results['img']).astype(np.float32))
        output = self._transform.resize(image.permute(2, 0, 1), None)[0].permute(1, 2, 0).numpy()
        scale = output.shape[1] / image.shape[1], output.shape[0] / image.shape[0]
        return dict(results, img=output, img_shape=output.shape[:2], scale_factor=scale)


def _count_output_labels(model: Any) -> int:
    """Return the ``num_classes`` that ``model`` was built with, which includes the background."""
    if isinstance(model, FasterRCNN):
        return model.roi_heads.box_predictor.cls_score.out_features
    head = model.head.classification_head
    return head.num_columns if isinstance(model, SSD) else head.num_classes


class TorchvisionModel(ReplicatedModel):
    """Gives a torchvision detector RGB pixels from 0 to 1, and numbers its classes from 0.

    Args:
        model: One of ``DETECTOR_CLASSES``.
        pipeline: Supplies the loader. The only transform is the resize of ``model``.
        precision: See :class:`FrozenModelReplica`.
        cache_weights: See :class:`FrozenModelReplica`.
        classes: The class names. If they are as many as the labels of a RetinaNet or an FCOS, or
            if there is only one label, then label 0 is a class and not the background.

    Attributes:
        first_label: The model's label for class 0.
    """

    library_versions = dict(torchvision=str(torchvision.__version__))

    def __init__(
        self,
        model: Any,
        pipeline: InferencePipeline,
        precision: str,
        cache_weights: bool,
        classes: Sequence[str] | None = None,
    ) -> None:
        pipeline = pipeline.with_transforms([_Resize(model.transform)])
        super().__init__(model, pipeline, precision, cache_weights)
        self.options, self.classes = dict(classes=classes), classes
        label_count = _count_output_labels(model)
        has_sigmoid = isinstance(model, RetinaNet | FCOS)
        self.first_label = 0 if has_sigmoid and label_count in (1, len(classes or ())) else 1
        self.num_classes = label_count - self.first_label
        if classes and len(classes) != self.num_classes:
            raise InputError(
                f'classes={list(classes)}: {type(model).__name__} has {self.num_classes} '
                'class(es) besides the background'
            )
        self._channel_count = get_input_channel_count(model)
        statistics = np.broadcast_arrays(model.transform.image_mean, model.transform.image_std)
        self._mean, self._std = torch.tensor(np.float32(statistics))[..., None, None].to(
            self.device
        )
        self._batch_class = FasterRCNNBatch if isinstance(model, FasterRCNN) else DenseBatch
        self._batch_class.prepare_replica(self.replica)

    @property
    def size_divisor(self) -> int:
        """The ``size_divisible`` of the model's transform."""
        return self.model.transform.size_divisible

    def _to_unit_range(self, images: Tensor) -> Tensor:
        return convert_to_rgb(images.float(), self._channel_count) / 255

    def normalize(self, images: Tensor) -> Tensor:
        """Return the backbone's input for (N, C, H, W) grey levels in OpenCV's channel order."""
        return (self._to_unit_range(images) - self._mean) / self._std

    def _preprocess_probe(self, image: Tensor) -> Tensor:
        inputs = self.normalize(image[None].to(self.device))
        height, width = self.get_padded_size(inputs.shape[2:])
        return F.pad(inputs, (0, width - inputs.shape[3], 0, height - inputs.shape[2]))

    def _run_network(self, inputs: Tensor) -> object:
        return self._batch_class.run_network(self.replica, inputs)

    @torch.no_grad()
    def predict(self, images: ImageBatch) -> Instances:
        """Run the model in float32. Batching changes no result if all padded sizes are equal."""
        pixels = self._to_unit_range(images.pixels.to(self.device))
        inputs = [image[:, :h, :w] for image, (h, w) in zip(pixels, images.sizes, strict=True)]
        with use_eval_mode(self.model), use_exact_float32(self.device):
            model = self.model
            if images.metas[0] is not None:  # the images have been resized already
                transform = override_attributes(model.transform, resize=lambda *pair: pair)
                model = override_attributes(model, transform=transform)
            results = model(inputs)
        detections = []
        for result, size, meta in zip(results, images.sizes, images.metas, strict=True):
            boxes, scores, labels = (result[key].cpu().numpy() for key in Detections._fields)
            boxes = boxes if meta is None else restore_boxes(boxes, size, meta)
            image = Detections(boxes, scores, labels - self.first_label)
            detections.append(image.take(image.labels >= 0))
        return Instances.from_detections(detections)

    def prepare_batch(self, images: ImageBatch, targets: Instances) -> TorchvisionBatch:
        """Prepare the clean ``images`` and their ground truth for gradient steps."""
        batch = self._batch_class(self, images, targets)
        self._optimize_replica(batch)
        return batch
