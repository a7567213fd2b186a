"""Rotated RoIAlign over a feature pyramid in one call, with a gradient by the boxes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlignRotated
from torch import Tensor

from ....structures.rotated_pooling import pool_rotated_boxes
from ..mmrotate import is_mmrotate_type


def is_rotated_extractor(extractor: Any) -> bool:
    """Return whether :func:`pool_rotated_pyramid` can replace the ``forward`` of ``extractor``."""
    if not is_mmrotate_type(extractor, 'RotatedSingleRoIExtractor'):
        return False
    layer: Any = extractor.roi_layers[0]
    is_standard = type(layer) is RoIAlignRotated and layer.aligned and layer.clockwise
    return is_standard and layer.sampling_ratio > 0


def pool_rotated_pyramid(extractor: Any, features: Sequence[Tensor], rois: Tensor) -> Tensor:
    """Pool as ``RotatedSingleRoIExtractor`` does, from the levels stacked into one map.

    Args:
        extractor: The extractor.
        features: Its (N, C, H, W) levels.
        rois: (N * K, 6) image indices and rotated boxes, ordered by image and K for each.

    Returns:
        (N * K, C, height, width) features.
    """
    layer, rois = extractor.roi_layers[0], rois.nan_to_num()
    levels = extractor.map_roi_levels(rois.detach(), len(features))
    table, parts, top = [], [], 0
    for level, level_layer in zip(features, extractor.roi_layers, strict=False):
        height, width = level.shape[2:]
        table += [rois.new_full((), x) for x in (level_layer.spatial_scale, 0, top, width, height)]
        parts.append(F.pad(level.float(), (0, features[0].shape[3] - width)))
        top += height
    scales, windows = torch.stack(table).view(-1, 5)[levels].split([1, 4], 1)
    boxes = torch.cat([rois[:, 1:5] * scales, rois[:, 5:]], 1)
    shape = len(features[0]), len(rois) // len(features[0])
    return pool_rotated_boxes(
        torch.cat(parts, 2),
        boxes.unflatten(0, shape),
        layer.output_size,
        [layer.sampling_ratio] * 2,
        windows.unflatten(0, shape),
    ).flatten(0, 1)
