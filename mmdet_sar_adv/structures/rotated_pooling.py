"""RoIAlign of rotated boxes, with gradients by the features and by the boxes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import rotate_vectors


def pool_rotated_boxes(
    features: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    sample_counts: Sequence[int],
    windows: Tensor | None = None,
) -> Tensor:
    """Average bilinear samples in each bin of each box, as mmcv's ``RoIAlignRotated`` does.

    Args:
        features: (N, C, H, W).
        boxes: (N, K, 5) in cells of ``features``, where the first cell spans 0 to 1.
        output_size: The number of bins along the height and the width of a box.
        sample_counts: The number of samples of a bin along the same axes.
        windows: (N, K, 4) as (left, top, width, height): the part of ``features`` that is the
            feature map of each box, and in whose coordinates it is given. By default all of it.

    Returns:
        (N, K, C, *output_size). A sample more than half a cell outside the map is 0.
    """
    height, width = features.shape[2:]
    rows, columns = (
        (torch.arange(bins * count, device=boxes.device) + 0.5) / (bins * count) - 0.5
        for bins, count in zip(output_size, sample_counts, strict=True)
    )
    fractions = torch.stack(torch.meshgrid(columns, rows, indexing='xy'), 2)
    centers, sizes, angles = boxes[:, :, None, None].split([2, 2, 1], 4)
    x, y = (centers + rotate_vectors(fractions * sizes, angles)).unbind(4)
    if windows is None:
        windows = torch.stack([x.new_full((1, 1), n) for n in (0, 0, width, height)], 2)
    left, top, map_width, map_height = windows[:, :, None, None].unbind(4)
    is_inside = (x >= -0.5) & (x <= map_width + 0.5) & (y >= -0.5) & (y <= map_height + 0.5)
    x = (left + x.clamp(min=0.5).minimum(map_width - 0.5)) / width
    y = (top + y.clamp(min=0.5).minimum(map_height - 0.5)) / height
    grid = (2 * torch.stack([x, y], 4) - 1).masked_fill(~is_inside[..., None], -3)
    samples = F.grid_sample(features, grid.flatten(1, 2), align_corners=False)
    pooled = F.avg_pool2d(samples, tuple(sample_counts))
    return pooled.unflatten(2, (-1, output_size[0])).transpose(1, 2)
