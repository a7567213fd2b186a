"""Stored images of different sizes as one padded tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .scene import Scene


def stack_arrays(images: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Pad (H, W) or (H, W, C) arrays with zeros into (N, C, H, W), in one transfer."""
    images = [np.atleast_3d(image) for image in images]
    shape = np.max([image.shape for image in images], 0)
    stacked = np.zeros((len(images), *shape), images[0].dtype)
    for target, image in zip(stacked, images, strict=True):
        target[: image.shape[0], : image.shape[1]] = image
    return torch.from_numpy(stacked).to(device).permute(0, 3, 1, 2)


def build_window_mask(
    sizes: Sequence[Sequence[int]], shape: Sequence[int], device: torch.device
) -> Tensor:
    """Return (N, 1, *shape) booleans, true in the top left (height, width) of ``sizes``."""
    heights, widths = torch.tensor(sizes).to(device).T[..., None, None, None]
    rows, columns = (torch.arange(length, device=device) for length in shape)
    return (rows[:, None] < heights) & (columns < widths)


@dataclass(frozen=True)
class ImageBatch:
    """N stored images. Image ``i`` occupies the top left ``sizes[i]`` of ``pixels[i]``.

    Attributes:
        pixels: (N, C, H, W) grey levels from 0 to 255, in OpenCV's channel order and in the
            stored type: uint8 or floating point.
        sizes: The (height, width) of each image.
        metas: For each image, MMDetection's metainfo if it has already passed a pipeline.
        seeds: For each image, the seed of any sampling inside the model's loss.
    """

    pixels: Tensor
    sizes: tuple[tuple[int, int], ...]
    metas: tuple[dict | None, ...]
    seeds: tuple[int, ...]

    @classmethod
    def from_scenes(
        cls, scenes: Sequence[Scene], device: torch.device, seeds: Sequence[int] = ()
    ) -> 'ImageBatch':
        """Stack scenes that have the same type and channel count."""
        return cls(
            stack_arrays([scene.image for scene in scenes], device),
            tuple(scene.size for scene in scenes),
            tuple(scene.meta for scene in scenes),
            tuple(seeds or [0] * len(scenes)),
        )

    def __repr__(self) -> str:
        pixels = self.pixels
        return (
            f'ImageBatch(shape={tuple(pixels.shape)}, dtype={pixels.dtype}, device={pixels.device})'
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def valid_mask(self) -> Tensor:
        """(N, 1, H, W) booleans, false for the padding of the batch."""
        return build_window_mask(self.sizes, self.pixels.shape[2:], self.pixels.device)

    def select(self, indices: Sequence[int]) -> 'ImageBatch':
        """Return the images at ``indices``, with the same padded size."""
        sizes, metas, seeds = zip(
            *((self.sizes[i], self.metas[i], self.seeds[i]) for i in indices), strict=True
        )
        return ImageBatch(self.pixels[list(indices)], sizes, metas, seeds)

    def with_pixels(self, pixels: Tensor) -> 'ImageBatch':
        """Return the batch with other ``pixels``, converted to the stored type."""
        return replace(self, pixels=pixels.to(self.pixels.dtype))

    def to_arrays(self) -> list[np.ndarray]:
        """Return each image as an unpadded (H, W, C) view of one transfer to the host."""
        stacked = self.pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
        return [image[:h, :w] for image, (h, w) in zip(stacked, self.sizes, strict=True)]
