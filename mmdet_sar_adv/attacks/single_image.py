"""Attacks one NumPy array."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..errors import InputError
from ..structures import Detections, Scene
from ..structures.boxes import compute_pairwise_iou
from ..structures.geometry import is_rotated
from ..victims.validation import validate_scene
from .base import build_attack
from .executor import AttackExecutor
from .result import require_valid_gradients

if TYPE_CHECKING:
    from ..victims import Victim


def _reject_xywh_boxes(victim: 'Victim', scene: Scene) -> None:
    """Near the origin, only the clean detections tell (x, y, w, h) from valid corners."""
    corners = torch.from_numpy(scene.get_ground_truth()[0])
    if not len(corners) or victim.is_classifier or is_rotated(corners):
        return
    (detections,) = victim.detect([scene])
    confident = torch.from_numpy(detections.boxes[detections.scores > 0.3])
    converted = torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1)
    as_corners, as_sizes = (
        (compute_pairwise_iou(boxes, confident) > 0.5).any() for boxes in (corners, converted)
    )
    if as_sizes and not as_corners:
        raise InputError(
            'boxes match the clean detections only as (x, y, width, height). Pass (x1, y1, x2, y2)'
        )


def attack_image(
    victim: 'Victim',
    image: np.ndarray,
    attack: str = 'rank',
    boxes: np.ndarray | None = None,
    labels: np.ndarray | None = None,
    seed: int = 0,
    **settings: Any,
) -> tuple[np.ndarray, Detections]:
    """Attack one image.

    Args:
        victim: The model, from ``load_victim``.
        image: (H, W) or (H, W, C) grey levels from 0 to 255, in OpenCV's channel order.
        attack: The name of the attack.
        boxes: (n, 4) ground truth as (x1, y1, x2, y2) or, for a rotated detector, (n, 5) as
            (cx, cy, width, height, clockwise radians). By default the clean detections.
        labels: The class index of each box; 0 by default.
        seed: The seed of the attack.
        **settings: The settings of the attack, such as ``eps``.

    Returns:
        The attacked image, and the model's detections in it.

    Raises:
        InputError: For invalid arguments, or if the model's gradient is zero or NaN.
    """
    executor = AttackExecutor(build_attack(dict(settings, type=attack)), victim)
    validate_scene(scene := Scene(image, boxes, labels))
    _reject_xywh_boxes(victim, scene)
    (result,) = executor.run([scene], seed)
    require_valid_gradients(['image'] * result.invalid_gradient)
    return result.attacked.image, victim.detect([result.attacked], rescale=False)[0]
