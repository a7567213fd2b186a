"""A classifier of single-object chips with the interface of a detector."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..errors import InputError, check_number


@MODELS.register_module()
class ChipClassifier(BaseModel):
    """A backbone, average pooling and a linear head, for images of one object each.

    As for a detector, labels and predictions are instances: one box that covers the chip.

    Args:
        backbone: The config of any registered backbone. Its last output is pooled.
        in_channels: The channel count of that output.
        num_classes: The number of classes.
        hidden_channels: The width of a hidden layer in the head, as in MobileNetV3; 0 for none.
        label_smoothing: The label smoothing of the cross-entropy loss.
        standardise: Normalise each chip to mean 0 and variance 1, which removes its gain.
        mirror: In evaluation mode, average the features of a chip and its horizontal flip.
        data_preprocessor: The preprocessor's config; by default ``DetDataPreprocessor``.
        init_cfg: MMEngine's weight initialisation config.
    """

    def __init__(
        self,
        backbone: dict,
        in_channels: int,
        num_classes: int,
        hidden_channels: int = 0,
        label_smoothing: float = 0,
        standardise: bool = False,
        mirror: bool = False,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        check_number('num_classes', num_classes, minimum=2, integer=True)
        check_number('label_smoothing', label_smoothing, maximum=1)
        super().__init__(data_preprocessor or dict(type='mmdet.DetDataPreprocessor'), init_cfg)
        self.backbone = MODELS.build(backbone)
        hidden = (
            [nn.Linear(in_channels, hidden_channels), nn.Hardswish()] if hidden_channels else []
        )
        self.head = nn.Sequential(*hidden, nn.Linear(hidden_channels or in_channels, num_classes))
        self.num_classes, self.label_smoothing = num_classes, label_smoothing
        self.standardise, self.mirror = standardise, mirror

    def extract_feat(self, inputs: Tensor) -> tuple[Tensor]:
        """Return the (N, in_channels) pooled features of (N, C, H, W) ``inputs``."""
        if self.standardise:
            inputs = F.group_norm(inputs, 1)
        views = [inputs, inputs.flip(3)] if self.mirror and not self.training else [inputs]
        return (torch.stack([self.backbone(view)[-1].mean((2, 3)) for view in views]).mean(0),)

    def forward(
        self, inputs: Tensor, data_samples: Sequence[DetDataSample] = (), mode: str = 'tensor'
    ) -> Tensor | dict[str, Tensor] | Sequence[DetDataSample]:
        """Return (N, num_classes) logits, the losses or the predictions, according to ``mode``."""
        logits = self.head(*self.extract_feat(inputs)).float()
        if mode == 'loss':
            labels = torch.cat([sample.gt_instances.labels for sample in data_samples])
            if labels.max() >= self.num_classes:
                raise InputError(f'The data has more classes than num_classes={self.num_classes}')
            return dict(
                loss_cls=F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
            )
        if mode != 'predict':
            return logits
        for sample, score, label in zip(data_samples, *logits.softmax(1).max(1), strict=True):
            box = logits.new_tensor([[0, 0, *sample.ori_shape[1::-1]]])
            sample.pred_instances = InstanceData(bboxes=box, scores=score[None], labels=label[None])
        return data_samples
