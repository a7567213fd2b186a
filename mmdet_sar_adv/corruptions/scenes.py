"""Applies a corruption to stored images: conversion to amplitude, batching, and rounding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ..seeds import derive_seed
from ..structures import Scene
from ..structures.image_batch import stack_arrays
from .batch import CorruptionBatch, estimate_background
from .random_fields import RandomFields
from .suite import Corruption

# In padded pixels. A CPU gains nothing from a batch that exceeds its cache.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 200_000, 16_000_000
# In grey levels. An 8-bit image whose background is clipped to black does not record its power.
_MIN_8BIT_BACKGROUND = 16


def _read_values(scene: Scene, corruption: Corruption) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W, C) float32 amplitudes or grey levels, and the mask of the valid ones."""
    response = scene.gain_response
    if scene.raster:  # its ``padding`` includes saturated samples, which a corruption does change
        levels = scene.raster.compute_levels()
        valid_mask, levels = ~np.isnan(levels), np.nan_to_num(levels, copy=False)
    else:
        channel_count = len(response.level_widths if response else scene.to_chw())
        levels = np.atleast_3d(scene.image)[..., :channel_count].astype(np.float32)
        valid_mask = np.ones(levels.shape, bool)
        if scene.padding is not None:
            valid_mask[scene.padding] = False
    if not corruption.model.acts_on_power:
        return levels.clip(0, 255), valid_mask
    return response.to_amplitude(levels) if response else levels.clip(0), valid_mask


def _write_values(scene: Scene, corruption: Corruption, values: np.ndarray) -> Scene:
    """Return ``scene`` with the corrupted result of :func:`_read_values`, in its stored type."""
    if corruption.model.acts_on_power and scene.gain_response:
        values = scene.gain_response.to_levels(values)
    if scene.raster:
        return scene.with_raster(scene.raster.with_levels(values))
    clean, levels = np.atleast_3d(scene.image), values.clip(0, 255)
    channels = list(np.moveaxis(levels, 2, 0))
    if len(channels) < clean.shape[2]:  # as the loader extends one or two channels to three
        channels += [levels.mean(2)] * (clean.shape[2] - len(channels))
    image = np.dstack([
        (channel if clean.dtype.kind == 'f' else channel.round()).astype(clean.dtype)
        for channel in channels
    ])  # fmt: skip
    if scene.padding is not None:
        image[scene.padding] = clean[scene.padding]
    return replace(scene, image=image.reshape(scene.image.shape))


def _is_azimuth_horizontal(corruption: Corruption, seed: int, key: str) -> bool:
    if corruption.azimuth_axis == 'random':  # an image has the same axis under all corruptions
        return corruption.model.uses_azimuth and derive_seed(seed, key, 'azimuth') % 2 == 1
    return corruption.model.uses_azimuth and corruption.azimuth_axis == 'horizontal'


def _group_into_batches(arrays: Sequence[np.ndarray], max_pixels: int) -> Iterator[list[int]]:
    """Yield the indices of (H, W, C) ``arrays`` that have equal C and similar sizes."""
    groups: dict[int, list[list[int]]] = defaultdict(lambda: [[]])
    for index in sorted(range(len(arrays)), key=lambda index: arrays[index].shape):
        batches = groups[arrays[index].shape[2]]
        heights, widths, _ = zip(*(arrays[i].shape for i in (*batches[-1], index)), strict=True)
        if batches[-1] and len(heights) * max(heights) * max(widths) > max_pixels:
            batches.append([])
        batches[-1].append(index)
    for batches in groups.values():
        yield from batches


def _corrupt_batch(
    scenes: Sequence[Scene],
    arrays: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
    corruption: Corruption,
    seed: int,
    device: torch.device,
) -> list[np.ndarray]:
    values, valid_mask = (stack_arrays(each, device).contiguous() for each in (arrays, masks))
    values = values.square() if corruption.model.acts_on_power else values
    background = estimate_background(values, valid_mask)
    minimums = [0 if scene.gain_response else _MIN_8BIT_BACKGROUND**2 for scene in scenes]
    reference_power = background.maximum(background.new_tensor(minimums).view(-1, 1, 1, 1))
    # The severities of a corruption share their random numbers, which reduces noise in a curve.
    seeds = [derive_seed(seed, scene.key, corruption.name) % 2**31 for scene in scenes]
    fields = RandomFields(torch.tensor(seeds, dtype=torch.int32, device=device))
    sizes = [array.shape[:2] for array in arrays]
    size_tensor = torch.tensor(sizes, device=device)
    batch = CorruptionBatch(values, valid_mask, background, reference_power, size_tensor, fields)
    values = corruption.apply(batch)
    values = values.sqrt() if corruption.model.acts_on_power else values
    images = values.cpu().numpy().transpose(0, 2, 3, 1)
    return [image[:height, :width] for image, (height, width) in zip(images, sizes, strict=True)]


def corrupt_scenes(
    scenes: Sequence[Scene],
    corruption: Corruption,
    seed: int = 0,
    device: str | torch.device = 'cpu',
) -> list[Scene]:
    """Return corrupted copies of ``scenes``, with the same boxes and stored type.

    Grey images stay grey. Padding and pixels without data are neither changed nor used.

    Args:
        scenes: The images. Without a ``gain_response``, grey levels are taken as amplitude.
        corruption: The corruption and its severity.
        seed: With an image's key, it determines the randomness for that image.
        device: Where the corruption is computed.

    Raises:
        InputError: An image is invalid, or the corruption acts on power and it is ambiguous
            whether a raster holds amplitude, power or decibels.
    """
    device, arrays, masks = torch.device(device), [], []
    for scene in scenes:
        corruption.validate(scene)
    # Swapping these axes makes azimuth vertical; (0, 0) changes nothing.
    axes = [(0, int(_is_azimuth_horizontal(corruption, seed, scene.key))) for scene in scenes]
    for scene, axis_pair in zip(scenes, axes, strict=True):
        values, valid_mask = _read_values(scene, corruption)
        arrays.append(values.swapaxes(*axis_pair))
        masks.append(valid_mask.swapaxes(*axis_pair))
    results = list(scenes)
    max_pixels = _CPU_BATCH_PIXELS if device.type == 'cpu' else _GPU_BATCH_PIXELS
    for indices in _group_into_batches(arrays, max_pixels):
        outputs = _corrupt_batch(
            [scenes[index] for index in indices],
            [arrays[index] for index in indices],
            [masks[index] for index in indices],
            corruption,
            seed,
            device,
        )
        for index, values in zip(indices, outputs, strict=True):
            results[index] = _write_values(scenes[index], corruption, values.swapaxes(*axes[index]))
    return results
