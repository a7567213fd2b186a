"""Thumbnails with boxes, for reports, contact sheets and :func:`draw_pair`."""

from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, check_number
from ..files import write_bytes
from ..structures.geometry import compute_corners, is_rotated, scale_boxes, to_box_array
from ..structures.scene import Scene

if TYPE_CHECKING:
    from ..victims import Victim

# In BGR order; distinguishable with colour vision deficiency.
GROUND_TRUTH_COLOR, DETECTION_COLOR = (255, 200, 60), (0, 160, 255)
_MARKER_COLOR, _MARKER_RADIUS = (255, 80, 255), 6
PANEL_SIZE, _CAPTION_HEIGHT, _PANEL_GAP = 560, 28, 6  # in pixels


def create_thumbnail(image: np.ndarray, max_size: int) -> tuple[np.ndarray, float]:
    """Return an (h, w, 3) uint8 copy whose longer side is ``max_size``, and the scale factor."""
    scale = max_size / max(image.shape[:2])
    size = [max(1, round(length * scale)) for length in image.shape[1::-1]]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_NEAREST
    resized = np.atleast_3d(cv2.resize(image.astype(np.uint8), size, interpolation=interpolation))
    return np.ascontiguousarray(resized[..., np.arange(3) % resized.shape[2]]), scale


def draw_boxes(
    canvas: np.ndarray, boxes: ArrayLike, color: tuple[int, int, int], scale: float = 1
) -> None:
    """Draw (n, 4) or (n, 5) ``boxes`` on ``canvas`` in place, enlarged by ``scale``."""
    scaled = scale_boxes(to_box_array(boxes), np.full(2, scale))
    thickness = 2 if max(canvas.shape) > 300 else 1
    if is_rotated(scaled):
        for corners in compute_corners(scaled).round().clip(-1e6, 1e6).astype(np.int32):
            cv2.polylines(canvas, [corners], True, color, thickness, cv2.LINE_AA)
        return
    for x1, y1, x2, y2 in np.round(scaled).clip(-1, max(canvas.shape)).astype(int).tolist():
        cv2.rectangle(canvas, (x1, y1), (x2, y2), color, thickness)


def draw_panel(
    image: np.ndarray,
    true_boxes: ArrayLike = (),
    detected_boxes: ArrayLike = (),
    markers: ArrayLike = (),
    size: int = PANEL_SIZE,
) -> np.ndarray:
    """Return a thumbnail with (n, 4 or 5) boxes and circles at (m, 2) ``markers``, in pixels."""
    canvas, scale = create_thumbnail(image, size)
    draw_boxes(canvas, true_boxes, GROUND_TRUTH_COLOR, scale)
    draw_boxes(canvas, detected_boxes, DETECTION_COLOR, scale)
    for x, y in (np.reshape(markers, (-1, 2)) * scale).astype(int).tolist():
        cv2.circle(canvas, (x, y), _MARKER_RADIUS, _MARKER_COLOR, 1, cv2.LINE_AA)
    return canvas


def amplify_perturbation(clean: np.ndarray, attacked: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the difference, amplified around mid-grey, and a caption that gives the gain."""
    perturbation = np.subtract(attacked, clean, dtype=np.float32)
    gain = max(1, int(127 / max(1, np.abs(perturbation).max())))
    return (128 + gain * perturbation).clip(0, 255), f'Perturbation, times {gain}'


def _add_caption(panel: np.ndarray, caption: str, width: int) -> np.ndarray:
    padding = (0, _CAPTION_HEIGHT), (0, width - panel.shape[1]), (0, 0)
    canvas = np.pad(panel, padding, constant_values=255)
    origin, font = (2, len(canvas) - _CAPTION_HEIGHT // 3), cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(canvas, caption, origin, font, 0.55, (0, 0, 0), 1, cv2.LINE_AA)


def draw_pair(
    victim: 'Victim',
    clean: np.ndarray | Scene,
    attacked: np.ndarray | Scene,
    out_file: str | Path | None = None,
    score_thr: float = 0.5,
    size: int = PANEL_SIZE,
) -> np.ndarray:
    """Draw a clean and an attacked image with the model's predictions, and their difference.

    Detections are orange, and the true boxes of a ``Scene`` are blue.

    Args:
        victim: The model, from ``load_victim``.
        clean: (H, W) or (H, W, C) grey levels in OpenCV's channel order, or a ``Scene``.
        attacked: The same image after an attack or a corruption.
        out_file: A new PNG file to write.
        score_thr: The minimum score of a drawn detection.
        size: The longer side of each of the three panels, in pixels.

    Returns:
        An (h, w, 3) uint8 image in OpenCV's channel order.

    Raises:
        InputError: The images differ in shape, or ``out_file`` exists or is not a PNG file.
    """
    check_number('score_thr', score_thr, maximum=1)
    check_number('size', size, minimum=16, integer=True)
    if out_file and (Path(out_file).suffix.lower() != '.png' or Path(out_file).exists()):
        raise InputError(f'out_file={str(out_file)!r}: must be a new file that ends in .png')
    scenes = [each if isinstance(each, Scene) else Scene(each) for each in (clean, attacked)]
    predictions, panels = victim.detect(scenes, rescale=False), {}
    before, after = (scene.image for scene in scenes)
    if before.shape != after.shape:
        raise InputError(f'clean has the shape {before.shape}, but attacked has {after.shape}')
    for title, scene, detections in zip(('Clean', 'Attacked'), scenes, predictions, strict=True):
        if victim.is_classifier:
            caption = f'{title}: {victim.class_names[detections.labels[0]]}'
            panels[caption] = draw_panel(scene.image, size=size)
        else:
            boxes = detections.boxes[detections.scores >= score_thr]
            panel = draw_panel(scene.image, scenes[0].get_ground_truth()[0], boxes, size=size)
            panels[f'{title}: {len(boxes)} detection(s)'] = panel
    perturbation, caption = amplify_perturbation(before, after)
    panels[caption] = draw_panel(perturbation, size=size)
    width = max(panels[caption].shape[1], size // 2) + _PANEL_GAP
    canvas = np.hstack([_add_caption(panel, text, width) for text, panel in panels.items()])
    if out_file:
        write_bytes(Path(out_file), cv2.imencode('.png', canvas)[1].tobytes())
    return canvas
