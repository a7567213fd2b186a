"""Fallbacks for the compiled operators that mmcv-lite 2.1.0 lacks and mmdet 3.3.0 imports.

Each has the signature and tensor shapes of its mmcv counterpart.
"""

import importlib.machinery
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import NoReturn

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor
from wrapt import register_post_import_hook

from ..errors import InputError
from .mmcv_rotated_ops import (
    box_iou_rotated,
    diff_iou_rotated_2d,
    nms_rotated,
    roi_align_rotated,
)

_Pair = int | tuple[int, int]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices of the (N, 4) xyxy ``boxes`` that survive NMS, by descending score."""
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes.float(), scores.float(), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Run Soft-NMS (Bodla et al., arXiv 1704.04503) on (N, 4) xyxy ``boxes`` on the CPU.

    Args:
        boxes: The boxes.
        scores: Their (N,) scores.
        dets: (N, 5). Its first rows receive the kept boxes with their decayed scores.
        iou_threshold: The smallest IoU that decays a score under methods 0 and 1.
        sigma: The width of the Gaussian decay.
        min_score: A box is dropped when its score falls below this.
        method: 0 sets a score to zero, 1 decays it linearly, and 2 by a Gaussian.
        offset: Is added to each width and height.

    Returns:
        The indices of the kept boxes, by descending decayed score.
    """
    corners, values = boxes.detach().float().numpy(), scores.detach().float().numpy()
    areas = (corners[:, 2:] - corners[:, :2] + offset).prod(1)
    pending, kept, kept_scores = np.arange(len(values)), [], []
    while len(pending):
        kept.append(best := pending[position := values.argmax()])
        kept_scores.append(values[position])
        pending, values = np.delete(pending, position), np.delete(values, position)
        starts = np.maximum(corners[pending, :2], corners[best, :2])
        ends = np.minimum(corners[pending, 2:], corners[best, 2:])
        overlaps = (ends - starts + offset).clip(0).prod(1)
        iou = overlaps / (areas[best] + areas[pending] - overlaps).clip(1e-12)
        if method == 2:
            values = values * np.exp(-iou * iou / sigma)
        else:
            values = np.where(iou >= iou_threshold, values * (1 - iou) * method, values)
        pending, values = pending[values >= min_score], values[values >= min_score]
    indices = torch.from_numpy(np.array(kept, np.int64))
    dets[: len(kept), :4] = boxes.detach()[indices]
    dets[: len(kept), 4] = torch.from_numpy(np.array(kept_scores, np.float32))
    return indices


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: _Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = 'avg',
    aligned: bool = True,
) -> Tensor:
    """Pool (K, 5) ``rois`` from (N, C, H, W) ``input`` to (K, C, *output_size)."""
    if pool_mode != 'avg':
        _build_missing_operator(f'roi_align with pool_mode={pool_mode!r}')()
    pooled = torchvision.ops.roi_align(
        input.float(), rois.float(), output_size, spatial_scale, sampling_ratio, aligned
    )
    return pooled.to(input.dtype)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Pair = 1,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """Apply DCNv2 to (N, C, H, W) ``input``. The group counts follow from the shapes."""
    mask = None if mask is None else mask.float()
    return torchvision.ops.deform_conv2d(
        input.float(), offset.float(), weight.float(), bias, stride, padding, dilation, mask
    ).to(input.dtype)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: _Pair = 1,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """Apply DCNv1 to (N, C, H, W) ``input``."""
    return modulated_deform_conv2d(input, offset, None, weight, None, stride, padding, dilation)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = 'mean',
) -> Tensor:
    """Compute the focal loss of (N, C) logits for (N,) class indices."""
    one_hot = F.one_hot(target, input.shape[1] + 1)[:, :-1]  # the last index is the background
    loss = torchvision.ops.sigmoid_focal_loss(input, one_hot.to(input.dtype), alpha, gamma)
    if weight is not None:
        loss = loss * weight[target, None]
    if reduction == 'none':
        return loss
    return loss.sum() / (len(input) if reduction == 'mean' else 1)


def _build_missing_operator(name: str) -> Callable[..., NoReturn]:
    def operator(*args: object, **kwargs: object) -> NoReturn:
        raise InputError(
            f'This model needs the mmcv operator {name}, which mmcv-lite lacks. '
            'Install a compiled mmcv 2.1.0 in its place.'
        )

    return operator


class _FallbackExtension(ModuleType):
    """``mmcv._ext``: every operator imports, and the missing ones fail when called."""

    nms = staticmethod(nms)
    softnms = staticmethod(softnms)
    nms_rotated = staticmethod(nms_rotated)
    box_iou_rotated = staticmethod(box_iou_rotated)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith('__'):
            raise AttributeError(name)
        return _build_missing_operator(name)


def _patch_operators(ops: ModuleType) -> None:
    for module_name, operator in (
        ('roi_align', roi_align),
        ('deform_conv', deform_conv2d),
        ('modulated_deform_conv', modulated_deform_conv2d),
        ('focal_loss', sigmoid_focal_loss),
        ('roi_align_rotated', roi_align_rotated),
        ('diff_iou_rotated', diff_iou_rotated_2d),
    ):
        setattr(sys.modules[f'mmcv.ops.{module_name}'], operator.__name__, operator)
        setattr(ops, operator.__name__, operator)

    vars(sys.modules['mmcv.ops.roi_align_rotated'])['RoIAlignRotatedFunction'] = SimpleNamespace(
        apply=roi_align_rotated
    )
    attention = vars(sys.modules['mmcv.ops.multi_scale_deform_attn'])
    attention['MultiScaleDeformableAttnFunction'] = SimpleNamespace(
        apply=lambda value, shapes, starts, locations, weights, step: attention[
            'multi_scale_deformable_attn_pytorch'
        ](value, shapes, locations, weights)
    )


def install_fallback_extension() -> None:
    """Provide ``mmcv._ext``, and replace the operators of ``mmcv.ops`` once it is imported."""
    extension = sys.modules['mmcv._ext'] = _FallbackExtension('mmcv._ext')
    extension.__spec__ = importlib.machinery.ModuleSpec('mmcv._ext', None)
    register_post_import_hook(_patch_operators, 'mmcv.ops')
