"""A scene far larger than the model's input, as overlapping tiles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
import torch
from torch import Tensor

from ..structures import Detections, ImageBatch, Instances, Scene
from ..structures.geometry import compute_areas, is_rotated, to_upright, translate_boxes
from ..structures.polygons import compute_intersection_areas, crop_boxes, enclose_boxes, to_polygons
from .protocols import DifferentiableBatch, WhiteBoxModel

Window = tuple[int, int, int, int]  # left, top, right, bottom

_OVERLAP_FRACTION = 0.25  # of a tile's shorter side
_EDGE_TOLERANCE_PIXELS = 2  # a box this close to a tile's inner edge may be truncated by it
_MERGE_IOU_THRESHOLD = 0.5


def compute_tile_windows(size: Sequence[int], tile_size: Sequence[int]) -> list[Window]:
    """Return the tiles of ``tile_size`` that cover ``size``. Both are (height, width)."""
    overlap = round(_OVERLAP_FRACTION * min(tile_size))

    def compute_spans(length: int, side: int) -> list[tuple[int, int]]:
        side = min(side, length)
        count = 1 + -(-(length - side) // max(1, side - overlap))
        starts = np.linspace(0, length - side, count).astype(int).tolist()
        return [(start, start + side) for start in starts]

    rows, columns = map(compute_spans, size, tile_size)
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _is_same_object(boxes: np.ndarray, frames: np.ndarray) -> bool:
    """Return whether two ``boxes`` agree inside the overlap of their (2, 4) tile ``frames``."""
    parts = crop_boxes(boxes, np.concatenate([frames[:, :2].max(0), frames[:, 2:].min(0)]))
    intersection = float(compute_intersection_areas(parts[:1], parts[1:])[0])
    union = sum(compute_areas(parts).clip(0).tolist()) - intersection
    return intersection > _MERGE_IOU_THRESHOLD * union


def merge_tile_detections(
    detections: Sequence[Detections], windows: Sequence[Window]
) -> Detections:
    """Return the detections of all tiles in scene coordinates, with each object once.

    Boxes of two tiles are one object if they agree inside the overlap of the tiles. The result has
    the highest score, and extends as far as any of the boxes if its own tile truncates it.
    """
    tile_indices = np.arange(len(windows)).repeat([len(tile.scores) for tile in detections])
    frames = np.array(windows, np.float32)[tile_indices]
    boxes, scores, labels = map(np.concatenate, zip(*detections, strict=True))
    boxes = translate_boxes(boxes, frames[:, :2])
    scene_frame = np.array([0, 0, *np.max(windows, 0)[2:]])
    bounds = to_upright(boxes)
    if is_rotated(boxes):  # detectors do not clip these to their input
        bounds = bounds.clip(np.tile(frames[:, :2], 2), np.tile(frames[:, 2:], 2))
    truncated = (np.abs(bounds - frames) <= _EDGE_TOLERANCE_PIXELS) & (frames != scene_frame)

    shapes = to_polygons(boxes)
    first, second = shapely.STRtree(shapes).query(shapes)
    mergeable = (tile_indices[first] != tile_indices[second]) & (labels[first] == labels[second])
    neighbors, starts = second[mergeable], np.searchsorted(first[mergeable], range(len(boxes) + 1))

    merged, assigned, kept = boxes.copy(), np.zeros(len(boxes), bool), []
    for best in np.argsort(-scores, kind='stable').tolist():
        if assigned[best]:
            continue
        kept.append(best)
        assigned[best], members = True, [best]
        for member in members:  # a long ship can cross several tiles
            for other in neighbors[starts[member] : starts[member + 1]].tolist():
                if assigned[other] or tile_indices[other] in tile_indices[members]:
                    continue
                if _is_same_object(boxes[[member, other]], frames[[member, other]]):
                    assigned[other] = True
                    members.append(other)
        if truncated[best].any():
            merged[best] = enclose_boxes(boxes[members])
    return Detections(merged, scores, labels).take(np.array(kept, int))


def _crop_tiles(pixels: Tensor, windows: Sequence[Window]) -> Tensor:
    return torch.cat([pixels[..., top:bottom, left:right] for left, top, right, bottom in windows])


@dataclass(frozen=True)
class TiledModel:
    """Wraps ``model`` to process one scene as ``windows``, ``batch_size`` at a time."""

    model: WhiteBoxModel
    windows: Sequence[Window]
    batch_size: int

    def _iter_tiles(self, scene: ImageBatch) -> Iterator[tuple[Sequence[Window], ImageBatch]]:
        for start in range(0, len(self.windows), self.batch_size):
            windows = self.windows[start : start + self.batch_size]
            pixels, count = _crop_tiles(scene.pixels, windows), len(windows)
            sizes = ((pixels.shape[2], pixels.shape[3]),) * count
            yield windows, ImageBatch(pixels, sizes, (None,) * count, scene.seeds * count)

    def predict(self, images: ImageBatch) -> Instances:
        """Return the merged detections of a batch of one scene."""
        batches = (self.model.predict(tiles) for _, tiles in self._iter_tiles(images))
        detections = [tile for batch in batches for tile in batch.to_detections()]
        return Instances.from_detections([merge_tile_detections(detections, self.windows)])

    def sum_over_tiles(
        self,
        objective: Callable[[DifferentiableBatch, Tensor, Instances], Tensor],
        scene: Scene,
        images: ImageBatch,
        pixels: Tensor,
    ) -> Tensor:
        """Return the (1,) sum of ``objective`` over the tiles, differentiable by ``pixels``.

        Each batch of tiles is prepared and differentiated at once, so that memory holds the
        activations and targets of only one.
        """
        total, gradient = pixels.new_zeros(1), torch.zeros_like(pixels)
        for windows, tiles in self._iter_tiles(images):
            targets = Instances.from_scenes(list(map(scene.crop, windows)), pixels.device)
            crops = _crop_tiles(pixels.detach(), windows).requires_grad_(pixels.requires_grad)
            value = objective(self.model.prepare_batch(tiles, targets), crops, targets).sum()
            total += value.detach()
            if value.requires_grad:
                (parts,) = torch.autograd.grad(value + 0 * crops.sum(), crops)
                for (left, top, right, bottom), part in zip(windows, parts, strict=True):
                    gradient[0, :, top:bottom, left:right] += part
        linear_term = torch.dot(pixels.flatten(), gradient.flatten())
        return total + (linear_term - linear_term.detach())
