"""Batched box decoding. MMDetection's coder copies its constants to the device in every call."""

import functools
from typing import Any

import torch
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from ....structures.boxes import decode_deltas, encode_deltas
from ....structures.geometry import is_rotated
from ..batch import MMDetBatch
from ..mmrotate import is_mmrotate_type, to_box_object
from .rotated_box_coding import decode_midpoint_offsets, decode_rotated_deltas

_ROTATED_DELTA_CODER = 'DeltaXYWHTRBBoxCoder'


@functools.cache
def _get_constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values).to(device)


def _get_statistics(coder: Any, device: torch.device) -> list[Tensor]:
    return [_get_constant(tuple(values), device) for values in (coder.means, coder.stds)]


def is_delta_coder(coder: Any) -> bool:
    """Return whether ``coder`` is the standard delta coder of upright or of rotated boxes."""
    is_standard = type(coder) is DeltaXYWHBBoxCoder or is_mmrotate_type(coder, _ROTATED_DELTA_CODER)
    return is_standard and not coder.add_ctr_clamp


def has_deltas(coder: Any) -> bool:
    """Return whether ``coder`` is a delta coder, or that of the oriented RPN."""
    return is_delta_coder(coder) or is_mmrotate_type(coder, 'MidpointOffsetCoder')


def decode_boxes(coder: Any, priors: Tensor, offsets: Tensor) -> Tensor:
    """Return unclipped (N, K, 4 or 5) boxes from (N, K, ...) ``priors`` and ``offsets``."""
    if not has_deltas(coder):
        boxes = coder.decode(priors.flatten(0, 1), offsets.flatten(0, 1))
        return get_box_tensor(boxes).view(*offsets.shape[:2], -1)
    means, stds = _get_statistics(coder, offsets.device)
    deltas = offsets * stds + means
    if not is_delta_coder(coder):
        return decode_midpoint_offsets(coder, priors, deltas)
    if is_rotated(priors):
        return decode_rotated_deltas(coder, priors, deltas)
    return decode_deltas(priors, deltas)


def clip_boxes(coder: Any, boxes: Tensor, batch: MMDetBatch) -> Tensor:
    """Limit (N, K, 4 or 5) ``boxes`` to their image, as far as ``coder`` does."""
    if not is_rotated(boxes):
        return batch.clip_boxes(boxes) if coder.clip_border else boxes
    if not is_mmrotate_type(coder, _ROTATED_DELTA_CODER):
        return boxes
    centers = boxes[..., :2].clamp(min=0).clamp(max=batch.box_limits[..., :2] - 1)
    return torch.cat([centers, boxes[..., 2:]], 2)


def encode_boxes(coder: Any, priors: Tensor, boxes: Tensor) -> Tensor:
    """Return the offsets that a delta ``coder`` decodes from ``priors`` to ``boxes``."""
    if is_rotated(priors):  # the sizes of padding are 0, and the coder takes their logarithm
        pair = (each.flatten(0, -2).split([2, 2, 1], 1) for each in (priors, boxes))
        rows = (torch.cat([xy, size.clamp(min=1e-3), angle], 1) for xy, size, angle in pair)
        return coder.encode(*map(to_box_object, rows)).view_as(boxes)
    means, stds = _get_statistics(coder, boxes.device)
    return (encode_deltas(priors, boxes) - means) / stds
