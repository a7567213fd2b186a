"""The joint defence, as the data preprocessor of any model."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import DetDataPreprocessor
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..errors import InputError
from ..weights import load_weights
from .attack_detector import MAJORITY_VOTE_COUNT, AttackDetector
from .denoiser import Denoiser


def _split_channels(image: Tensor) -> Tensor:
    """Convert a (C, H, W) image to (C, 1, H, W), or to (1, 1, H, W) if it is grey."""
    is_grey = all(torch.equal(channel, image[0]) for channel in image[1:])
    return (image[:1] if is_grey else image).float()[:, None]


def _apply_per_channel(network: nn.Module, images: Sequence[Tensor]) -> list[Tensor]:
    """Run ``network`` on the channels of each image, in one pass if all sizes are equal."""
    batches = list(map(_split_channels, images))
    if len({batch.shape[2:] for batch in batches}) != 1:
        return list(map(network, batches))
    return list(network(torch.cat(batches)).split([len(batch) for batch in batches]))


class DefenceNetworks(nn.Module):
    """The attack detector and the denoiser, stored under the keys ``flag`` and ``denoiser``.

    Each method takes (C, H, W) images in grey levels, and processes their channels separately.
    """

    def __init__(self) -> None:
        super().__init__()
        self.flag, self.denoiser = AttackDetector(), Denoiser()

    def compute_detection_logits(self, images: Sequence[Tensor]) -> list[Tensor]:
        """Return for each image the (member_count,) logits of the detector's ensemble."""
        return [logits.amax(0) for logits in _apply_per_channel(self.flag, images)]

    @torch.no_grad()
    def detect_attacks(self, images: Sequence[Tensor]) -> list[bool]:
        """Return for each image whether a majority of the ensemble classifies it as attacked."""
        return [
            bool((logits > 0).sum() >= MAJORITY_VOTE_COUNT)
            for logits in self.compute_detection_logits(images)
        ]

    def denoise(self, images: Sequence[Tensor]) -> list[Tensor]:
        """Return the denoised images, in grey levels and with unchanged shapes."""
        pairs = zip(_apply_per_channel(self.denoiser, images), images, strict=True)
        return [channels[:, 0].expand_as(image) for channels, image in pairs]

    def defend(self, images: Sequence[Tensor]) -> list[Tensor]:
        """Denoise the images that are detected as attacked, and return the others unchanged."""
        flags = self.detect_attacks(images)
        denoised = iter(self.denoise([x for x, flag in zip(images, flags, strict=True) if flag]))
        return [next(denoised) if flag else x for x, flag in zip(images, flags, strict=True)]


def _convert_to_nonpersistent_buffers(network: nn.Module) -> None:
    """Exclude the weights from optimisers and checkpoints; they still follow ``model.to()``."""
    for module in network.modules():
        for name, weight in [
            *module.named_parameters(recurse=False),
            *module.named_buffers(recurse=False),
        ]:
            delattr(module, name)
            module.register_buffer(name, weight.data, persistent=False)


@MODELS.register_module()
class JointDefence(DetDataPreprocessor):
    """A ``data_preprocessor`` that denoises the images that it detects as attacked.

    It keeps the settings of the preprocessor that it replaces, and the model's own checkpoint
    loads as before.

    Args:
        checkpoint: A checkpoint of ``JointDefenceTrainer``, from ``tools/train.py``.
        **kwargs: The settings of ``DetDataPreprocessor``.

    Example:
        >>> model = dict(data_preprocessor=dict(type='JointDefence', checkpoint='defence.pth'))
    """

    def __init__(self, checkpoint: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not checkpoint:
            raise InputError('JointDefence needs checkpoint=..., from training configs/defence/')
        with torch.random.fork_rng([]):
            self.networks = DefenceNetworks()
        load_weights(self.networks, checkpoint, prefix='networks.')
        _convert_to_nonpersistent_buffers(self.networks.eval())

    def train(self, mode: bool = True) -> 'JointDefence':
        """Set the mode of the preprocessor; the defence's networks stay in evaluation mode."""
        super().train(mode)
        self.networks.eval()
        return self

    def forward(self, data: dict, training: bool = False) -> dict:
        """Apply the defence, unless ``data['defended']`` is False, and preprocess the batch."""
        if data.get('defended', True):
            with torch.autocast(self.device.type, enabled=False):
                images = self.networks.defend(list(self.cast_data(data['inputs'])))
            data = dict(data, inputs=images)
        return super().forward(data, training)
