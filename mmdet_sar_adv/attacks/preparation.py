"""Moves scenes into the space that an attack works in, and results back."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import InputError
from ..structures import Scene
from ..structures.geometry import is_rotated
from ..threats import ThreatModel
from ..victims.validation import validate_scene
from .result import AttackResult

if TYPE_CHECKING:
    from ..victims import Victim

MAX_PIXELS = 100_000_000  # an attack needs about 60 bytes for each, or twice that in colour


def prepare_scene(
    victim: 'Victim | None', scene: Scene, threat: ThreatModel, needs_labels: bool = True
) -> Scene:
    """Validate ``scene``, label it if it has no labels, and convert it to ``threat.space``."""
    validate_scene(scene)
    name = f'Image {scene.key!r}'
    if (pixel_count := scene.size[0] * scene.size[1]) > MAX_PIXELS:
        raise InputError(
            f'{name} has {pixel_count:,} pixels, and at most {MAX_PIXELS:,} can be attacked as one '
            'scene. Split it into several files'
        )
    region_needs_boxes = threat.region != 'image' and not threat.has_mask_files
    if victim and (needs_labels or region_needs_boxes):
        scene = victim.with_pseudo_labels(scene)
    if scene.boxes is None and region_needs_boxes:
        raise InputError(f'region={threat.region!r} needs boxes, and there are none')
    if not victim:
        return scene
    cropped = victim.crop_to_model_input(scene)
    boxes, labels = cropped.get_ground_truth()
    victim.validate_labels(labels, name)
    if len(boxes) and is_rotated(boxes) and not victim.is_rotated:
        raise InputError(
            f'{name}: boxes must be (x1, y1, x2, y2), since {victim.name} predicts upright boxes, '
            f'not {boxes[:3].tolist()}'
        )
    if threat.space == 'stored':
        return cropped
    if scene.meta is None and victim.get_tile_windows(scene.size):
        raise InputError(f"{name}: space='input' does not support tiles. Pass --tile 0")
    return victim.to_input_space(cropped)


def paste_crop_into_image(victim: 'Victim', scene: Scene, result: AttackResult) -> AttackResult:
    """Convert the ``result`` for the cropped part of a chip to one for all of ``scene``."""
    if result.clean.size == scene.size:
        return result
    scene = replace(scene, labels=result.clean.labels)
    rows, columns = victim.get_crop_window(scene)
    origin = columns.start, rows.start
    pasted: dict[Scene | None, Scene] = {}
    for crop in filter(None, {result.attacked, result.penultimate_image, *result.candidates}):
        image = scene.image.copy()
        image[rows, columns] = crop.image
        pasted[crop] = scene.with_image(image)
    return replace(
        result,
        clean=scene,
        attacked=pasted[result.attacked],
        candidates=tuple(pasted[crop] for crop in result.candidates),
        penultimate_image=pasted.get(result.penultimate_image),
        markers=None if result.markers is None else result.markers + origin,
    )
