"""RoIAlign over a feature pyramid in one call, with a gradient by the boxes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from mmdet.models.roi_heads import SingleRoIExtractor
from torch import Tensor
from torchvision.ops import roi_align

_DIFFERENCE_STEP = 1 / 16  # in pixels of the feature map
# An objective on candidates gives few RoIs a gradient, and RoIAlign's backward pass is slow. It
# runs for this many of each image, or for a quarter of them if that is more.
_MIN_BACKWARD_COUNT = 96


def is_standard_extractor(extractor: Any) -> bool:
    """Return whether :func:`pool_pyramid` can replace the ``forward`` of ``extractor``."""
    layer: Any = extractor.roi_layers[0] if type(extractor) is SingleRoIExtractor else None
    return type(layer) is RoIAlign and layer.pool_mode == 'avg' and layer.aligned


def _pool(layer: Any, features: Tensor, rois: Tensor) -> Tensor:
    return roi_align(features, rois, layer.output_size, 1, layer.sampling_ratio, True)


def _select_strongest_rois(gradient: Tensor, image_count: int) -> Tensor:
    """Return the indices of the RoIs with the largest ``gradient``, equally many for each image."""
    norms = torch.linalg.vector_norm(gradient.flatten(1), dim=1).view(image_count, -1)
    count = min(norms.shape[1], max(_MIN_BACKWARD_COUNT, norms.shape[1] // 4))
    offsets = torch.arange(image_count, device=norms.device)[:, None] * norms.shape[1]
    return (norms.topk(count).indices + offsets).flatten()


class _RoIAlignWithBoxGradient(torch.autograd.Function):
    """RoIAlign of (K, 5) RoIs, equally many for each image, with a gradient by their boxes."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, rois: Tensor, layer: Any) -> Tensor:
        ctx.save_for_backward(features, rois)
        ctx.layer = layer
        return _pool(layer, features, rois)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        features, all_rois = (saved.detach() for saved in ctx.saved_tensors)
        indices = _select_strongest_rois(gradient, len(features))
        rois, gradient = all_rois[indices], gradient[indices].contiguous()
        with torch.enable_grad():
            pooled = _pool(ctx.layer, features.requires_grad_(), rois)
        (by_features,) = torch.autograd.grad(pooled, features, gradient)
        by_rois = torch.zeros_like(rois)
        for axis, dim in enumerate((3, 2)):
            shifted = rois.clone()
            shifted[:, 1 + axis :: 2] += _DIFFERENCE_STEP
            differences = (_pool(ctx.layer, features, shifted) - pooled) / _DIFFERENCE_STEP
            by_bin = (differences * gradient).sum((1, 5 - dim))
            # A bin moves with each edge in proportion to its proximity to that edge.
            fractions = (torch.arange(by_bin.shape[1], device=rois.device) + 0.5) / by_bin.shape[1]
            by_rois[:, 1 + axis :: 2] = by_bin @ torch.stack([1 - fractions, fractions], 1)
        return by_features, torch.zeros_like(all_rois).index_copy(0, indices, by_rois), None


def pool_pyramid(extractor: Any, features: Sequence[Tensor], rois: Tensor) -> Tensor:
    """Pool (K, 5) ``rois`` as ``SingleRoIExtractor`` does, without selecting them by level.

    The levels are stacked into one map, each with a replicated border, which equals RoIAlign's
    clamping for boxes inside the image.
    """
    layer, boxes = extractor.roi_layers[0], rois[:, 1:].nan_to_num()
    levels = extractor.map_roi_levels(rois.detach().nan_to_num(), len(features))[:, None]
    scaled, top, parts = torch.zeros_like(boxes), 1, []
    for index, level in enumerate(features):
        shifted = boxes * extractor.roi_layers[index].spatial_scale + 1
        shifted[:, 1::2] += top - 1
        scaled, top = torch.where(levels == index, shifted, scaled), top + level.shape[2] + 2
        right = features[0].shape[3] - level.shape[3] + 1
        parts.append(F.pad(level.float().contiguous(), (1, right, 1, 1), 'replicate'))
    stacked, stacked_rois = torch.cat(parts, 2), torch.cat([rois[:, :1].detach(), scaled], 1)
    if boxes.requires_grad:
        return _RoIAlignWithBoxGradient.apply(stacked, stacked_rois, layer)
    return _pool(layer, stacked, stacked_rois)
