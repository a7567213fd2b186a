"""Recognises the parts of MMRotate's detectors. MMRotate is optional, and is not imported here."""

import sys
from typing import Any

from mmdet.structures.bbox import BaseBoxes, get_box_type
from torch import Tensor, nn

from ...errors import InputError
from ...structures.geometry import is_rotated
from ...structures.instances import DEFAULT_NMS_IOU
from ..class_lookup import is_defined_in

_ANGLE_HEAD_NAMES = ('RotatedFCOSHead', 'RotatedRTMDetHead')


def _is_mmrotate_class(cls: type, *names: str) -> bool:
    return cls.__module__.startswith('mmrotate.') and cls.__name__ in names


def is_mmrotate_type(instance: object, name: str) -> bool:
    """Return whether the type of ``instance`` is exactly MMRotate's class ``name``."""
    return _is_mmrotate_class(type(instance), name)


def find_mmrotate_base(head: object) -> type | None:
    """Return the base class of ``head`` among MMRotate's heads whose decoding is batched."""
    names = *_ANGLE_HEAD_NAMES, 'OrientedRPNHead'
    return next((base for base in type(head).__mro__ if _is_mmrotate_class(base, *names)), None)


def has_angle_branch(head: object) -> bool:
    """Return whether the third output of a dense ``head`` holds the angles."""
    return any(_is_mmrotate_class(base, *_ANGLE_HEAD_NAMES) for base in type(head).__mro__)


def has_rotated_head(model: nn.Module) -> bool:
    """Return whether the final boxes of a detector are rotated.

    Raises:
        InputError: They are quadrilaterals.
    """
    head: Any = getattr(model, 'roi_head', None) or getattr(model, 'bbox_head', None)
    modules = list(head.modules()) if isinstance(head, nn.Module) else []
    if any(getattr(module, 'predict_box_type', None) == 'qbox' for module in modules):
        raise InputError(
            f"{type(head).__name__} has predict_box_type='qbox', and only upright and rotated "
            'boxes are supported'
        )
    parts = [*modules, *(getattr(module, 'bbox_coder', None) for module in modules)]
    return any(is_defined_in(part, 'mmrotate') for part in parts)


def get_nms_iou(model: Any) -> float:
    """Return the threshold of the last NMS. MMRotate's configs use 0.1, far below the usual 0.5."""
    cfg = model.test_cfg or {}
    return float((cfg.get('rcnn', cfg).get('nms') or {}).get('iou_threshold', DEFAULT_NMS_IOU))


def get_library_versions() -> dict[str, str]:
    """Return the version of MMRotate, which a rotated head has imported."""
    return dict(mmrotate=sys.modules['mmrotate'].__version__)


def to_box_object(boxes: Tensor) -> Tensor | BaseBoxes:
    """Return (..., 5) boxes as MMRotate's ``RotatedBoxes``, and upright ones unchanged."""
    return get_box_type('rbox')[1](boxes, clone=False) if is_rotated(boxes) else boxes
