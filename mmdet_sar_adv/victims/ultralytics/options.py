"""The settings of Ultralytics' predictor that change the detections."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import InputError, check_choice, check_number


@dataclass(frozen=True)
class PredictOptions:
    """The names are Ultralytics'. The thresholds are by default those of ``yolo val``.

    Attributes:
        imgsz: The input size in pixels, or its (height, width).
        rect: Pad only to a multiple of the stride, and not to ``imgsz``.
        conf: The minimum score.
        iou: The IoU threshold of NMS.
        max_det: The maximum number of detections in an image.
        agnostic_nms: Let boxes of different classes suppress each other.
        nms: If False, use the NMS-free branch of the head.
    """

    imgsz: int | Sequence[int]
    rect: bool = True
    conf: float = 0.001
    iou: float = 0.7
    max_det: int = 300
    agnostic_nms: bool = False
    nms: bool = True

    def __post_init__(self) -> None:
        if len(self.input_size) != 2:
            raise InputError(f'imgsz={self.imgsz!r}: must be an integer or (height, width)')
        for side in self.input_size:
            check_number('imgsz', side, minimum=32, integer=True)
        check_number('conf', self.conf, maximum=1)
        check_number('iou', self.iou, maximum=1)
        check_number('max_det', self.max_det, minimum=1, integer=True)
        for name in ('rect', 'agnostic_nms', 'nms'):
            check_choice(name, getattr(self, name), (True, False))

    @property
    def input_size(self) -> tuple[int, ...]:
        """``imgsz`` as (height, width)."""
        sides = tuple(self.imgsz) if isinstance(self.imgsz, list | tuple) else (self.imgsz,)
        return sides * 2 if len(sides) == 1 else sides  # type: ignore[return-value]
