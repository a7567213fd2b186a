"""An Ultralytics detector as a :class:`WhiteBoxModel`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import ultralytics
from torch import Tensor, nn
from ultralytics.data.augment import LetterBox
from ultralytics.nn.modules import OBB, OBB26, Detect, v10Detect
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils import DEFAULT_CFG_DICT
from ultralytics.utils.nms import non_max_suppression

from ...errors import InputError, check_choice
from ...structures import Detections, ImageBatch, Instances
from ...structures.image_batch import stack_arrays
from ..channels import convert_to_rgb, get_input_channel_count
from ..pipeline import InferencePipeline, restore_boxes
from ..precision import use_exact_float32
from ..replica import compute_fingerprint, copy_frozen
from ..replicated_model import ReplicatedModel
from .batch import PADDING_LEVEL, UltralyticsBatch
from .options import PredictOptions

_MIN_SIZE_DIVISOR = 32


class _Letterbox:
    """Ultralytics' ``LetterBox`` as a transform that records its geometry."""

    def __init__(self, size: tuple[int, ...], rect: bool, stride: int) -> None:
        self._letterbox = LetterBox(size, auto=rect, stride=stride, padding_value=PADDING_LEVEL)

    def __call__(self, results: dict) -> dict:
        image = np.ascontiguousarray(results['img'])
        parameters, output = (
            self._letterbox.get_params(dict(img=image)),
            self._letterbox(image=image),
        )
        width, height = parameters['new_unpad']
        return dict(
            results,
            img=output,
            img_shape=output.shape[:2],
            scale_factor=(width / image.shape[1], height / image.shape[0]),
            border=tuple(parameters[side] for side in ('top', 'bottom', 'left', 'right')),
        )


def _restore_rotated_boxes(boxes: np.ndarray, shape: Sequence[int], meta: dict) -> np.ndarray:
    """Map (n, 5) ``boxes`` to the stored image as the predictor does: unclipped, at their angle."""
    top, _, left, _ = meta.get('border', (0, 0, 0, 0))
    factors = np.array([*meta.get('scale_factor', (1, 1))[:2]] * 2 + [1], np.float32)
    return (boxes - np.array([left, top, 0, 0, 0], np.float32)) / factors


def _get_detection_model(model: Any) -> Any:
    """Return the network of a ``YOLO`` object, or ``model`` itself, if it has a ``Detect`` head."""
    network = model if isinstance(model, BaseModel) else getattr(model, 'model', model)
    if not isinstance(network, BaseModel):
        raise InputError(
            f'{type(model).__name__} holds no PyTorch model, and so has no gradients. '
            'Pass a function that returns the boxes of an image'
        )
    if type(head := network.model[-1]) not in (Detect, v10Detect, OBB, OBB26):
        raise InputError(
            f'The head {type(head).__name__} is not supported. Use a YOLO model with task=detect '
            'or task=obb'
        )
    return network


def _get_class_names(model: Any) -> tuple[str, ...] | None:
    """Return None for the names that Ultralytics gives to unnamed or merged classes."""
    names = getattr(model, 'names', ())
    names = tuple(map(str, names.values() if isinstance(names, Mapping) else names))
    return None if names in (('item',), tuple(map(str, range(len(names))))) else names


class UltralyticsModel(ReplicatedModel):
    """Gives the detections of Ultralytics' predictor in float32.

    Args:
        model: A ``DetectionModel`` or ``OBBModel``, or a ``YOLO`` object that holds one.
        pipeline: Supplies the loader. The only transform is Ultralytics' letterbox.
        precision: See :class:`FrozenModelReplica`.
        cache_weights: See :class:`FrozenModelReplica`.
        **options: See :class:`PredictOptions`. ``imgsz`` is by default that of the training.

    Attributes:
        strides: The stride of each level, in pixels of the network's input.
        is_nms_free: Whether the detections come from the one-to-one branch of the head.
    """

    library_versions = dict(ultralytics=ultralytics.__version__)

    def __init__(
        self,
        model: Any,
        pipeline: InferencePipeline,
        precision: str,
        cache_weights: bool,
        **options: Any,
    ) -> None:
        model = _get_detection_model(model)
        head, stored = model.model[-1], getattr(model, 'args', None) or {}
        settings = DEFAULT_CFG_DICT | (stored if isinstance(stored, dict) else vars(stored))
        for name in options:
            check_choice('option', name, [field.name for field in fields(PredictOptions)])
        self._options = PredictOptions(**dict(imgsz=settings['imgsz']) | options)
        self.is_nms_free = not self._options.nms or head.cv2 is None  # fusing removes a branch
        if self.is_nms_free and getattr(head, 'one2one_cv2', None) is None:
            raise InputError('nms=False: this model has no NMS-free branch, or fusing removed it')
        self.num_classes, self.classes = head.nc, _get_class_names(model)
        self.is_rotated = isinstance(head, OBB)
        self.strides: list[int] = model.stride.int().tolist()
        self._channel_count = get_input_channel_count(model)
        size = self.get_padded_size(self._options.input_size)
        letterbox = _Letterbox(size, self._options.rect, self.size_divisor)
        super().__init__(model, pipeline.with_transforms([letterbox]), precision, cache_weights)
        self.options = asdict(self._options)
        self._fused: tuple[Tensor, nn.Module] | None = None

        replica = self.replica.model
        replica.args = SimpleNamespace(**settings)
        replica.model[-1].forward = self._run_head
        self.replica.reduce_precision(replica)

    @property
    def size_divisor(self) -> int:
        """The largest stride."""
        return max(_MIN_SIZE_DIVISOR, *self.strides)

    @cached_property
    def criterion(self) -> Any:
        """Ultralytics' training loss for the branch that gives the detections."""
        criterion = self.replica.model.init_criterion()
        return getattr(criterion, 'one2one' if self.is_nms_free else 'one2many', criterion)

    def _run_head(self, features: list[Tensor]) -> dict[str, Any]:
        head = self.replica.model.model[-1]
        outputs = head.forward_head(
            features, **(head.one2one if self.is_nms_free else head.one2many)
        )
        # The loss and the decoding read only the sizes of the features.
        return dict(outputs, feats=[level.detach()[:, :0] for level in features])

    def _run_network(self, inputs: Tensor) -> object:
        return self.replica.model(inputs)

    def normalize(self, images: Tensor) -> Tensor:
        """Return the network's input for (N, C, H, W) grey levels in OpenCV's channel order."""
        return convert_to_rgb(images.float(), self._channel_count) / 255

    def _preprocess_probe(self, image: Tensor) -> Tensor:
        return self.normalize(image[None].to(self.device))

    def _get_fused_model(self) -> nn.Module:
        """Return a copy as the predictor prepares it. It is rebuilt if the weights have changed."""
        fingerprint = compute_fingerprint([*self.model.parameters(), *self.model.buffers()])
        if self._fused is None or not torch.equal(fingerprint, self._fused[0]):
            model: Any = copy.deepcopy(copy_frozen(self.model))  # fusing writes to the weights
            head = model.model[-1]
            head.end2end, head.agnostic_nms = self.is_nms_free, self._options.agnostic_nms
            # ``shape`` identifies the cached anchors, which a checkpoint stores in float16.
            head.max_det, head.shape = max(head.max_det, self._options.max_det), None
            model = model.fuse(verbose=False)
            if self.device.type == 'cpu':
                model = model.to(memory_format=torch.channels_last)
            self._fused = fingerprint, model
        return self._fused[1]

    @torch.no_grad()
    def predict(self, images: ImageBatch) -> Instances:
        """Run the model in float32. Batching changes no result if all padded sizes are equal."""
        arrays, metas = zip(*map(self.pipeline, images.to_arrays(), images.metas), strict=True)
        size = self.get_padded_size(np.max([array.shape for array in arrays], 0).tolist())
        paddings = [[(0, size[0] - len(a)), (0, size[1] - a.shape[1]), (0, 0)] for a in arrays]
        padded = [
            np.pad(array, padding, constant_values=PADDING_LEVEL)
            for array, padding in zip(arrays, paddings, strict=True)
        ]
        inputs, options = self.normalize(stack_arrays(padded, self.device)), self._options
        with use_exact_float32(self.device):
            results = non_max_suppression(
                self._get_fused_model()(inputs.contiguous()),
                options.conf,
                options.iou,
                agnostic=options.agnostic_nms,
                max_det=options.max_det,
                nc=self.num_classes,
                rotated=self.is_rotated,
                end2end=self.is_nms_free,
            )
        detections = []
        for result, array, meta in zip(results, arrays, metas, strict=True):
            rows = result.cpu().numpy()
            restore = _restore_rotated_boxes if self.is_rotated else restore_boxes
            boxes = restore(np.delete(rows, [4, 5], 1), array.shape, meta)
            detections.append(Detections(boxes, rows[:, 4], rows[:, 5].astype(np.int64)))
        return Instances.from_detections(detections)

    def prepare_batch(self, images: ImageBatch, targets: Instances) -> UltralyticsBatch:
        """Prepare the clean ``images`` and their ground truth for gradient steps."""
        batch = UltralyticsBatch(self, images, targets)
        self._optimize_replica(batch)
        return batch
