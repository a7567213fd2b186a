"""An MMDetection model as a :class:`WhiteBoxModel`."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from ...models import DefenceNetworks, JointDefence
from ...structures import Detections, ImageBatch, Instances
from ..pipeline import InferencePipeline
from ..precision import use_exact_float32
from ..replicated_model import ReplicatedModel, use_eval_mode
from .batch import ImageTransform, MMDetBatch
from .heads import HeadAdapter, get_adapter_class
from .mmrotate import get_library_versions, get_nms_iou, has_rotated_head


class MMDetModel(ReplicatedModel):
    """An MMDetection or MMRotate model with its own test pipeline.

    Args:
        model: A detector with a box head, or a ``ChipClassifier``.
        pipeline: Its test pipeline.
        precision: See :class:`FrozenModelReplica`.
        cache_weights: See :class:`FrozenModelReplica`.
    """

    def __init__(
        self, model: Any, pipeline: InferencePipeline, precision: str, cache_weights: bool
    ) -> None:
        self._adapter_class = get_adapter_class(model)
        super().__init__(model, pipeline, precision, cache_weights)
        self.num_classes = self._adapter_class.get_num_classes(model)
        if has_rotated_head(model):
            self.is_rotated, self.nms_iou = True, get_nms_iou(model)
            self.library_versions = get_library_versions()

    @property
    def size_divisor(self) -> int:
        """The ``pad_size_divisor`` of the data preprocessor."""
        return getattr(self.model.data_preprocessor, 'pad_size_divisor', 1)

    @cached_property
    def head(self) -> HeadAdapter:
        """The adapter of the replica's head."""
        return self._adapter_class(self.replica)

    @property
    def defence(self) -> DefenceNetworks | None:
        """The networks of the model's joint defence, if it has one."""
        preprocessor = self.model.data_preprocessor
        return preprocessor.networks if isinstance(preprocessor, JointDefence) else None

    @torch.no_grad()
    def predict(self, images: ImageBatch, defended: bool = True) -> Instances:
        """Run the model in float32. Batching changes no result if all padded sizes are equal."""
        inputs, samples = [], []
        for image, meta in map(self.pipeline, images.to_arrays(), images.metas):
            inputs.append(torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1))
            samples.append(DetDataSample(metainfo=meta))
        inputs = [image.to(self.device).contiguous() for image in inputs]
        with use_eval_mode(self.model), use_exact_float32(self.device):
            data = dict(inputs=inputs, data_samples=samples, defended=defended)
            results = [sample.pred_instances for sample in self.model.test_step(data)]
        rows = [(get_box_tensor(each.bboxes), each.scores, each.labels) for each in results]
        return Instances.from_detections(
            [Detections(*(field.cpu().numpy() for field in row)) for row in rows]
        )

    def prepare_batch(
        self, images: ImageBatch, targets: Instances, transform: ImageTransform | None = None
    ) -> MMDetBatch:
        """Prepare a batch. ``transform`` replaces the model's defence, if it has one."""
        transform = transform or (self.defence.defend if self.defence else None)
        batch = MMDetBatch(self, images, targets, transform)
        self._optimize_replica(batch)
        return batch

    def _preprocess_probe(self, image: Tensor) -> Tensor:
        data = dict(inputs=[image], defended=False)
        return self.replica.model.data_preprocessor(data, False)['inputs']

    def _run_network(self, inputs: Tensor) -> object:
        return self.head.run_network(inputs)
