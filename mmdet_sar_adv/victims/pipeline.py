"""A test pipeline: run unchanged for scores, and measured so that gradients can follow it."""

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import CenterCrop, LoadAnnotations, LoadImageFromFile
from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import TRANSFORMS
from mmengine.registry import DefaultScope

from ..datasets.loader import LoadSARImage, to_three_channels
from ..errors import InputError
from .resize import RESIZE_FILTERS, ResizeFilter, resize_array

_META_KEYS = ('ori_shape', 'img_shape', 'scale_factor', 'border', 'pad_param')
_ANNOTATION_TRANSFORMS = ('ConvertBoxType', 'ConvertMask2BoxType')  # those of MMRotate
_MAX_CACHED_SIZES = 4096
# The mean error of a resize on the probe, in grey levels. Below the first value it is exact up to
# rounding; below the second, its gradient is still useful.
_EXACT_ERROR, _MAX_ERROR = 0.35, 7


@functools.cache
def _generate_speckle() -> np.ndarray:
    return np.random.default_rng(0).exponential(40, (1021, 1021)).clip(0, 255).astype(np.uint8)


def generate_probe(height: int, width: int) -> np.ndarray:
    """Return (height, width) uint8 speckle, so that no measurement depends on the user's data."""
    speckle = _generate_speckle()[:height, :width]
    return np.pad(speckle, [(0, height - speckle.shape[0]), (0, width - speckle.shape[1])], 'wrap')


@dataclass(frozen=True)
class InputGeometry:
    """How a stored image of one size maps to the output of a pipeline.

    Attributes:
        shape: The (height, width, channels) of the output.
        meta: Its metainfo.
        size: The (height, width) of the resized image inside the output.
        offset: The (top, left) of the resized image.
        resize_filter: The resize; None if the pipeline does more than resize and pad.
        fill: The value of the padding in each channel; empty without padding.
        rounds: Whether the output is rounded to integers.
    """

    shape: tuple[int, ...]
    meta: dict
    size: tuple[int, ...]
    offset: tuple[int, int] = (0, 0)
    resize_filter: ResizeFilter | None = RESIZE_FILTERS[0]
    fill: tuple[float, ...] = ()
    rounds: bool = False
    scale: tuple[float, float] = (1.0, 1.0)

    @property
    def box_transform(self) -> np.ndarray:
        """(2, 2) factors and shifts that map a stored (x, y) to the output."""
        return np.array([self.scale, self.offset[::-1]], np.float32)


def restore_boxes(boxes: np.ndarray, shape: Sequence[int], meta: dict) -> np.ndarray:
    """Map (n, 4) ``boxes`` from a pipeline's output of ``shape`` to the stored image, clipped."""
    top, bottom, left, right = meta.get('border', (0, 0, 0, 0))
    shift = np.array([left, top] * 2, np.float32)
    limits = np.array([shape[1] - left - right, shape[0] - top - bottom] * 2, np.float32)
    scale = np.tile(np.array(meta.get('scale_factor', (1, 1))[:2], np.float32), 2)
    return (boxes - shift).clip(0, limits) / scale


def _get_type_name(transform: Any) -> str:
    """Return the class name of a built transform or of its config, without a scope."""
    kind = transform.get('type') if isinstance(transform, dict) else type(transform)
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]


def _build_transform(config: dict) -> Any:
    # Inside MMDetection's own scope, its prefix would hide the transforms of mmcv.
    kind = config.get('type')
    return TRANSFORMS.build(
        dict(config, type=kind.removeprefix('mmdet.')) if isinstance(kind, str) else config
    )


class InferencePipeline:
    """The transforms of a test pipeline that act on pixels, without loading, labels and packing.

    Attributes:
        loader: The transform that loads an image file in its stored type.
    """

    def __init__(self, transforms: Sequence[Any] = ()) -> None:
        transforms = [t for t in transforms if _get_type_name(t) not in _ANNOTATION_TRANSFORMS]
        with DefaultScope.overwrite_default_scope('mmdet'):
            built = [_build_transform(t) if isinstance(t, dict) else t for t in transforms]
        loader = next((t for t in built if isinstance(t, LoadImageFromFile)), LoadImageFromFile())
        self.loader = LoadSARImage.from_default_loader(copy.copy(loader))
        self.to_float32, self.loader.to_float32 = self.loader.to_float32, False
        skipped = (LoadImageFromFile, LoadAnnotations, PackDetInputs)
        self.transforms = [transform for transform in built if not isinstance(transform, skipped)]
        self._geometries: dict[tuple, InputGeometry] = {}

    def with_transforms(self, transforms: Sequence[Any]) -> 'InferencePipeline':
        """Return a pipeline with the same loader and other built ``transforms``."""
        pipeline = copy.copy(self)
        pipeline.transforms, pipeline._geometries = list(transforms), {}
        return pipeline

    def get_crop_window(self, size: tuple[int, int]) -> tuple[slice, slice]:
        """Return the rows and columns of a stored image that a leading ``CenterCrop`` keeps."""
        if not (self.transforms and isinstance(self.transforms[0], CenterCrop)):
            return slice(None), slice(None)
        sides = self.transforms[0].crop_size[::-1]
        # Rounded as in mmcv 2.1.0.
        top, left = (max(0, round((n - side) / 2)) for n, side in zip(size, sides, strict=True))
        return slice(top, top + sides[0]), slice(left, left + sides[1])

    def __call__(self, image: np.ndarray, meta: dict | None = None) -> tuple[np.ndarray, dict]:
        """Return the (H, W, C) output and its metainfo. An image with ``meta`` is the output."""
        if meta is not None:
            return np.atleast_3d(image), dict(meta)
        size = image.shape[:2]
        image = image.astype(np.float32 if self.to_float32 else image.dtype)
        if self.loader.color_type.startswith('color'):
            image = to_three_channels(image)
        results: dict[str, Any] = dict(img=image, img_shape=size, ori_shape=size)
        try:
            for transform in self.transforms:
                results = transform(results)
        except cv2.error as error:
            raise InputError(
                f'{type(transform).__name__} in the test pipeline cannot process a '
                f'{size[1]}x{size[0]} {image.dtype} image: {error.err}'
            ) from error
        meta = {key: results[key] for key in _META_KEYS if key in results}
        return np.atleast_3d(results['img']), {'scale_factor': (1.0, 1.0), **meta}

    def get_geometry(
        self, shape: tuple[int, ...], is_integer: bool = True, meta: dict | None = None
    ) -> InputGeometry:
        """Return the geometry for a stored image of ``shape`` (height, width, channels)."""
        if meta is not None:
            return InputGeometry(shape, meta, shape[:2])
        if (key := (shape, is_integer)) not in self._geometries:
            if len(self._geometries) >= _MAX_CACHED_SIZES:
                self._geometries.clear()
            self._geometries[key] = self._measure_geometry(*key)
        return self._geometries[key]

    def _iter_windows(self, image: np.ndarray, meta: dict) -> Iterator[Sequence[int]]:
        """Yield estimates of the (left, top, width, height) of ``image`` in the output."""
        top, _, left, _ = map(int, meta.get('border', meta.get('pad_param', (0, 0, 0, 0))))
        scale_x, scale_y = meta['scale_factor'][:2]
        yield left, top, round(image.shape[1] * scale_x), round(image.shape[0] * scale_y)
        # The metainfo of ``FixShapeResize`` is inexact, so find the pixels that follow the input.
        dark, bright = (self(np.full_like(image, level))[0][..., 0] for level in (0, 255))
        yield cv2.boundingRect((dark != bright).astype(np.uint8))

    def _measure_geometry(self, shape: tuple[int, ...], is_integer: bool) -> InputGeometry:
        probe: Any = generate_probe(*shape[:2]).astype(np.uint8 if is_integer else np.float32)
        output, meta = self(image := cv2.merge([probe] * shape[2]))
        geometry = InputGeometry(output.shape, meta, output.shape[:2], resize_filter=None)
        scale_x, scale_y = meta['scale_factor'][:2]
        geometry = replace(geometry, scale=(scale_x, scale_y), rounds=output.dtype == np.uint8)
        best_error = float(_MAX_ERROR)
        for left, top, width, height in self._iter_windows(image, meta):
            actual, size = output[top : top + height, left : left + width, 0], (height, width)
            corner = output[(0, 0) if top or left else (-1, -1)]
            fill = () if size == output.shape[:2] else tuple(corner.tolist())
            for resize_filter in RESIZE_FILTERS if actual.size and actual.shape == size else ():
                error = float(np.abs(resize_array(probe, size, resize_filter) - actual).mean())
                if error < best_error:
                    geometry = replace(geometry, size=size, offset=(top, left), fill=fill)
                    geometry, best_error = replace(geometry, resize_filter=resize_filter), error
                if error < _EXACT_ERROR:
                    return geometry
        return geometry

    def require_differentiable(self, geometry: InputGeometry) -> None:
        """Raise :class:`InputError` unless the pipeline only resizes and pads."""
        if geometry.resize_filter is None:
            names = ', '.join(type(transform).__name__ for transform in self.transforms)
            raise InputError(
                f'The test pipeline ({names}) does more than resize and pad, so no gradient can '
                "reach the stored pixels. Move that step into the model's data_preprocessor, or "
                "attack its output with space='input'"
            )
