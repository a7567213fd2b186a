"""A model together with what an attack must know about it."""

import copy
import reprlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.models.detectors import RPN
from mmengine.model import is_model_wrapper

from ..errors import InputError, check_choice, check_number
from ..models import ChipClassifier
from ..structures import Detections, ImageBatch, Scene
from ..structures.geometry import scale_boxes, translate_boxes
from .adapters import build_adapter
from .pipeline import InferencePipeline, InputGeometry
from .replicated_model import ReplicatedModel
from .tiling import TiledModel, Window, compute_tile_windows
from .validation import validate_scene

PSEUDO_LABEL_SCORE = 0.5  # the minimum score of a clean detection that replaces a missing label
# An image is tiled if its longer side exceeds this size, and the input size by this factor.
_MIN_SCENE_SIZE, _MIN_SCENE_SCALE = 1600, 3
# A CPU gains nothing from a batch whose activations exceed its cache.
_CPU_BATCH_PIXELS = 200_000
# A ResNet-50 detector keeps about 2 KiB for each input pixel. A batch gets half of free memory.
_GPU_BYTES_PER_PIXEL, _MAX_GPU_BATCH_PIXELS = 4096, 2**24


class Victim:
    """A detector or classifier as a function of stored pixels.

    Args:
        model: An MMDetection or MMRotate detector with a box head, a ``ChipClassifier``, an
            Ultralytics or torchvision detector, a function as :class:`FunctionModel` takes it, or
            any :class:`BlackBoxModel` or :class:`WhiteBoxModel`. It is never modified.
        pipeline: The test pipeline of an MMDetection model, as configs or built transforms.
            For another model, at most the transform that loads a file.
        precision: Of the gradients: ``'auto'``, ``'float32'`` or ``'bfloat16'``.
        classes: The class names, if known.
        tile: The size of the tiles for larger images, or 0 for none. By default, scenes far
            larger than the model's input get tiles of the size of that input.
        cache_weights: Keep converted copies of the weights. Disable it during training.
        rotated: Declares that a function or a model protocol gives (cx, cy, width, height,
            clockwise radians). The box type of any other model is read from its head.
        **options: For an Ultralytics model, the fields of ``PredictOptions``, such as ``imgsz``.

    Attributes:
        adapter: ``model`` behind the model protocols.
        is_rotated: Whether the model predicts rotated boxes.
        loader: The transform that loads an image file.
        defence: The networks of the model's joint defence, or None.
        training_dataset_fingerprints: Identify the unsplit datasets that it was trained on.
    """

    def __init__(
        self,
        model: Any,
        pipeline: Sequence[Any] = (),
        precision: str = 'auto',
        classes: Sequence[str] | None = None,
        tile: int | None = None,
        cache_weights: bool = True,
        rotated: bool = False,
        **options: Any,
    ) -> None:
        check_choice('precision', precision, ('auto', 'float32', 'bfloat16'))
        if tile:
            check_number('tile', tile, minimum=32, integer=True)
        self.model = model = model.module if is_model_wrapper(model) else model
        self.pipeline, self.tile = InferencePipeline(pipeline), tile
        self.is_classifier = isinstance(model, ChipClassifier)
        # The smallest perturbation that fools a classifier is below the resolution of bfloat16.
        self.precision = 'float32' if self.is_classifier and precision == 'auto' else precision
        self.adapter = build_adapter(
            model, self.pipeline, self.precision, cache_weights, classes, rotated, options
        )
        self.is_rotated: bool = getattr(self.adapter, 'is_rotated', rotated)
        if rotated and not self.is_rotated:
            raise InputError(f'rotated=True, but {self.name} predicts upright boxes')
        if isinstance(self.adapter, ReplicatedModel):
            self.model, self.pipeline = self.adapter.model, self.adapter.pipeline
            classes = classes or self.adapter.classes
        self.device, self.loader = torch.device(self.adapter.device), self.pipeline.loader
        self.defence = getattr(self.adapter, 'defence', None)
        self.classes = tuple(classes) if classes else None
        self.class_names = list(self.classes or map(str, range(self.adapter.num_classes)))
        self.training_dataset_fingerprints: Sequence[str] = ()

    @property
    def name(self) -> str:
        """The name of the model's class or function."""
        return getattr(self.model, '__name__', type(self.model).__name__)

    @property
    def has_gradients(self) -> bool:
        """Whether a white-box attack can run on the model."""
        return hasattr(self.adapter, 'prepare_batch')

    def with_adapter(self, adapter: object) -> 'Victim':
        """Return the same victim behind another adapter, such as a wrapper of this one's."""
        victim = copy.copy(self)
        victim.adapter = adapter
        return victim

    def sync_weights(self) -> None:
        """Make the gradients follow changes to the weights of the model."""
        getattr(self.adapter, 'sync_weights', tuple)()

    def load_surrogate(
        self, config: str | Path | None = None, checkpoint: str | Path | None = None
    ) -> 'Victim':
        """Load another model with the device, precision and tile size of this one."""
        from .loading import load_victim

        return load_victim(config, checkpoint, str(self.device), self.precision, self.tile)

    def _get_geometry(self, scene: Scene) -> InputGeometry:
        image = np.atleast_3d(scene.image)
        return self.pipeline.get_geometry(image.shape, image.dtype == np.uint8, scene.meta)

    @cached_property
    def _input_size(self) -> tuple[int, ...]:
        """The (height, width) to which the test pipeline resizes a large landscape image."""
        return self.pipeline.get_geometry((1536, 2048, 1)).size

    def get_tile_windows(self, size: Sequence[int]) -> list[Window]:
        """Return the tiles for a stored image of ``size`` (height, width); none if it is small."""
        if self.is_classifier or self.tile == 0 or max(size) <= (self.tile or _MIN_SCENE_SIZE):
            return []
        if self.tile is None and max(size) <= _MIN_SCENE_SCALE * max(self._input_size):
            return []
        return compute_tile_windows(size, [self.tile] * 2 if self.tile else self._input_size)

    def get_model(self, scene: Scene, batch_size: int | None = None) -> Any:
        """Return the adapter, wrapped in a :class:`TiledModel` if ``scene`` needs tiles."""
        if scene.meta is not None or not (windows := self.get_tile_windows(scene.size)):
            return self.adapter
        batch_size = batch_size or self.get_batch_size(scene.crop(windows[0]))
        return TiledModel(self.adapter, windows, batch_size)

    @cached_property
    def _batch_pixels(self) -> int:
        if self.device.type != 'cuda':
            return _CPU_BATCH_PIXELS
        pixels = max(1, torch.cuda.mem_get_info(self.device)[0] // _GPU_BYTES_PER_PIXEL)
        # A power of two, so that small changes in free memory do not change the batches.
        return min(2 ** (pixels.bit_length() - 1), _MAX_GPU_BATCH_PIXELS)

    def get_batch_size(self, scene: Scene) -> int:
        """Return how many images like ``scene`` suit the device in one pass."""
        if scene.meta is None and self.get_tile_windows(scene.size):
            return 1
        height, width, _ = self._get_geometry(scene).shape
        return max(1, self._batch_pixels // max(height * width, scene.size[0] * scene.size[1]))

    def group_into_batches(
        self, scenes: Sequence[Scene], batch_size: int | None = None, keys: Sequence[object] = ()
    ) -> list[list[int]]:
        """Return the indices of each batch.

        Only scenes with equal padded input size, type and entry in ``keys`` share a batch, so
        batching changes no result beyond rounding. A tiled scene is a batch of its own.
        """
        groups = defaultdict(list)
        for index, scene in enumerate(scenes):
            size: object = index
            if scene.meta is not None or not self.get_tile_windows(scene.size):
                size = self._get_geometry(scene).shape[:2]
                size = getattr(self.adapter, 'get_padded_size', tuple)(size)
            layout = scene.image.shape[2:], scene.image.dtype, scene.meta is None
            groups[size, layout, keys and keys[index]].append(index)
        batches = []
        for group in groups.values():
            limit = batch_size or min(self.get_batch_size(scenes[index]) for index in group)
            batches += [group[start : start + limit] for start in range(0, len(group), limit)]
        return batches

    def detect(self, scenes: Sequence[Scene], rescale: bool = True) -> list[Detections]:
        """Return the detections of the unmodified model, in pixels of the stored images.

        Args:
            scenes: The images.
            rescale: If False, a scene that has passed a pipeline keeps its own coordinates.
        """
        for scene in scenes:
            validate_scene(scene)
        if not rescale:
            unscaled = dict(scale_factor=(1.0, 1.0), border=(0, 0, 0, 0))
            scenes = [replace(s, meta=s.meta | unscaled) if s.meta else s for s in scenes]
        # On a CPU, a detector gains little from a batch, and alone an image's score is exact.
        batch_size = 1 if self.device.type == 'cpu' and not self.is_classifier else None
        detections: dict[int, Detections] = {}
        for indices in self.group_into_batches(scenes, batch_size):
            images = ImageBatch.from_scenes([scenes[index] for index in indices], self.device)
            predictions = self.get_model(scenes[indices[0]], batch_size).predict(images)
            detections.update(zip(indices, predictions.to_detections(), strict=True))
        return [detections[index] for index in range(len(scenes))]

    def is_detected_as_adversarial(self, scene: Scene) -> bool:
        """Return whether the defence flags ``scene`` or any of its tiles."""
        windows = self.get_tile_windows(scene.size) if scene.meta is None else []
        for part in map(scene.crop, windows) if windows else [scene]:
            image = torch.from_numpy(self.pipeline(part.image, part.meta)[0].copy())
            if (
                self.defence
                and self.defence.detect_attacks([image.to(self.device).permute(2, 0, 1)])[0]
            ):
                return True
        return False

    def with_pseudo_labels(self, scene: Scene) -> Scene:
        """Return ``scene`` or, if it has no labels, a copy labelled with its clean detections."""
        if scene.boxes is not None or (self.is_classifier and scene.labels is not None):
            return scene
        (detections,) = self.detect([scene], rescale=False)
        kept = detections.take(detections.scores >= (not self.is_classifier) * PSEUDO_LABEL_SCORE)
        return replace(scene, boxes=kept.boxes, labels=kept.labels)

    def get_crop_window(self, scene: Scene) -> tuple[slice, slice]:
        """Return the rows and columns of ``scene`` that reach the model."""
        is_cropped = self.is_classifier and not scene.meta
        return self.pipeline.get_crop_window(scene.size) if is_cropped else np.s_[:, :]

    def crop_to_model_input(self, scene: Scene) -> Scene:
        """Return the part of a chip that reaches the classifier, with one box over all of it."""
        if not self.is_classifier:
            return scene
        if scene.labels is not None and len(scene.labels) != 1:
            raise InputError(
                f'Image {scene.key!r}: a classifier needs one label, not {len(scene.labels)}'
            )
        window = self.get_crop_window(scene)
        image = scene.image[window]
        return replace(
            scene,
            image=image,
            boxes=None if scene.labels is None else np.array([[0, 0, *image.shape[1::-1]]]),
            padding=None if scene.padding is None else scene.padding[window],
            raster=scene.raster if image.shape == scene.image.shape else None,
        )

    def to_input_space(self, scene: Scene) -> Scene:
        """Return ``scene`` after the test pipeline: resized, padded and in float32."""
        geometry, (image, meta) = self._get_geometry(scene), self.pipeline(scene.image, scene.meta)
        (top, left), (height, width) = geometry.offset, geometry.size
        padding = np.ones(image.shape[:2], bool)
        padding[top : top + height, left : left + width] = False
        scale, shift = geometry.box_transform
        return replace(
            scene,
            image=image.astype(np.float32),
            boxes=translate_boxes(scale_boxes(scene.get_ground_truth()[0], scale), shift),
            meta=meta,
            padding=scene.padding if scene.meta else padding,
            raster=None,
        )

    @property
    def is_class_agnostic(self) -> bool:
        """Whether the model reports every object as class 0."""
        return isinstance(self.model, RPN)

    def validate_labels(self, labels: np.ndarray, owner: str) -> None:
        """Raise :class:`InputError` if ``owner`` has a class index that the model lacks."""
        count = self.adapter.num_classes
        invalid = labels[(labels < 0) | (labels >= count)]
        if invalid.size and not self.is_class_agnostic:
            raise InputError(
                f'{owner} has the class index {invalid[0]}, but the detector has {count} class(es)'
            )

    def __repr__(self) -> str:
        names = reprlib.repr(self.class_names)
        settings = f'classes={names}, device={self.device}, precision={self.precision!r}'
        return f'Victim({type(self.model).__name__}, {settings})'
