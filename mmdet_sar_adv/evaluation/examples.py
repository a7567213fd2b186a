"""Renders the images that an attack degraded most, and one image under each corruption."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..datasets.drawing import amplify_perturbation, draw_panel
from ..metrics import MetricContext
from ..reporting import ExampleImage
from ..structures import Detections
from .conditions import CLEAN, Condition, CorruptionCondition
from .results import Evaluation
from .runner import BenchmarkRunner

_EXAMPLE_COUNT, _JPEG_QUALITY = 4, 88
_GALLERY_OBJECT_COUNT = 4  # with more objects, their boxes would hide the corruption


def _render_panel(
    runner: BenchmarkRunner,
    context: MetricContext,
    pixels: np.ndarray,
    index: int,
    detections: Detections | None = None,
    markers: ArrayLike = (),
) -> str:
    """Return a base64 JPEG file of ``pixels``, with the true and the counted boxes of the image."""
    true_boxes: ArrayLike = runner.records[index].boxes if runner.task.has_boxes else ()
    boxes: ArrayLike = ()
    if runner.task.has_boxes and detections:
        boxes = detections.boxes[detections.scores >= context.operating_point.score_threshold]
    canvas = draw_panel(pixels, true_boxes, boxes, markers)
    data = cv2.imencode('.jpg', canvas, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    return base64.b64encode(data.tobytes()).decode()


def render_worst_case_examples(
    runner: BenchmarkRunner, clean: Evaluation, attacked: Evaluation, context: MetricContext
) -> list[ExampleImage]:
    """Render the images that lost the most objects, and then gained the most false alarms."""
    task, point = runner.task, context.operating_point

    def compute_degradation(index: int) -> tuple[int, int]:
        before, after = (
            task.count_outcomes(e.measured_matches[index], point) for e in (clean, attacked)
        )
        return before['found'] - after['found'], after['false_alarms'] - before['false_alarms']

    def render_panel(pixels: np.ndarray, index: int, evaluation: Evaluation | None = None) -> str:
        if not evaluation:
            return _render_panel(runner, context, pixels, index)
        result = evaluation.image_results[index]
        detections = result.detections[evaluation.selected_indices[index]]
        markers = () if result.markers is None else result.markers
        return _render_panel(runner, context, pixels, index, detections, markers)

    examples = []
    for index in sorted(clean.image_indices, key=compute_degradation, reverse=True)[
        :_EXAMPLE_COUNT
    ]:
        record, before = runner.records[index], runner.worker.load_scene(index).image
        after = runner.load_attacked_scene(attacked, index).image
        perturbation, perturbation_caption = amplify_perturbation(before, after)
        has_markers = attacked.image_results[index].markers is not None
        panels = {
            'Clean': render_panel(before, index, clean),
            'Attacked' + ', with the scatterers circled' * has_markers: render_panel(
                after, index, attacked
            ),
            perturbation_caption: render_panel(perturbation, index),
        }
        outcome = task.describe_outcome(attacked.measured_matches[index], context)
        examples.append(ExampleImage(record.chip_key or record.path.name, outcome, panels))
    return examples


def render_corruption_gallery(
    runner: BenchmarkRunner,
    clean: Evaluation,
    conditions: Sequence[CorruptionCondition],
    context: MetricContext,
) -> ExampleImage:
    """Render an image without errors, if there is one, at each corruption's highest severity."""
    task = runner.task

    def rank_image(index: int) -> tuple[bool, int, int]:
        counts = task.count_outcomes(clean.measured_matches[index], context.operating_point)
        found_count = counts.pop('found')
        distance = abs(found_count - _GALLERY_OBJECT_COUNT)
        return not found_count, sum(counts.values()), distance

    index = min(clean.image_indices, key=rank_image)
    record, panels = runner.records[index], {}
    ordered = sorted(conditions, key=lambda condition: condition.corruption.severity)
    shown: dict[str, Condition] = {'Clean': CLEAN}
    for name, condition in {c.corruption.name: c for c in ordered}.items():
        shown[f'{name}, severity {condition.corruption.severity}'] = condition
    for title, row in shown.items():
        detections = runner.cache.load(row, record.key).detections[0]
        outcome = task.describe_outcome(runner.match(index, detections), context)
        pixels = runner.load_scene(row, index).image
        panels[f'{title}: {outcome}'] = _render_panel(runner, context, pixels, index, detections)
    name = record.chip_key or record.path.name
    return ExampleImage(name, 'each corruption at its highest severity', panels)
