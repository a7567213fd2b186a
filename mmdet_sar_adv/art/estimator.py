"""Any MMDetection detector as an estimator for ART's attacks."""

from collections.abc import Sequence

import numpy as np
import torch
from art.estimators.estimator import BaseEstimator, LossGradientsMixin, NeuralNetworkMixin
from art.estimators.object_detection.object_detector import ObjectDetectorMixin
from torch import Tensor

from ..attacks import Search
from ..attacks.objectives import Objective
from ..attacks.preparation import prepare_scene
from ..errors import InputError
from ..registry import OBJECTIVES, build_from_registry
from ..structures import Scene
from ..threats import ThreatModel, build_budget
from ..victims import Victim

Images = np.ndarray | Tensor


def _to_array(value: object) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)


class MMDetEstimator(ObjectDetectorMixin, NeuralNetworkMixin, LossGradientsMixin, BaseEstimator):
    """Takes stored images in grey levels from 0 to 255, in OpenCV's channel order.

    A label is a dict of ``boxes`` (x1, y1, x2, y2) and ``labels`` for each image. The boxes of a
    rotated detector are (cx, cy, width, height, clockwise radians).

    Args:
        victim: The detector.
        input_shape: One image's shape, which ART's patch attacks need.
        channels_first: Whether images are (N, C, H, W) rather than (N, H, W, C).
        objective: What ``loss_gradient`` differentiates.
        score_thr: ``predict`` omits boxes with a lower score, since ART uses its output as labels.

    Example:
        >>> estimator = MMDetEstimator(load_victim('config.py', 'model.pth'), (3, 300, 500))
        >>> attacked = FastGradientMethod(estimator, eps=4).generate(images)
    """

    estimator_params = [*BaseEstimator.estimator_params, *NeuralNetworkMixin.estimator_params]

    def __init__(
        self,
        victim: Victim,
        input_shape: Sequence[int] | None = None,
        channels_first: bool = True,
        objective: str | dict | Objective = 'loss',
        score_thr: float = 0.5,
    ) -> None:
        # ART clears the gradients of ``model``, so it receives an empty module.
        super().__init__(
            model=torch.nn.Module(),
            clip_values=(0, 255),
            channels_first=channels_first,
            preprocessing=None,
        )
        self.victim, self.score_thr = victim, score_thr
        self.objective = build_from_registry(OBJECTIVES, objective).for_victim(victim)
        self._input_shape = None if input_shape is None else tuple(input_shape)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of one image."""
        return self._input_shape

    @property
    def native_label_is_pytorch_format(self) -> bool:
        """Boxes are (x1, y1, x2, y2) in pixels."""
        return True

    @property
    def device(self) -> torch.device:
        """The device of the victim."""
        return self.victim.device

    def _to_nchw(self, x: Images) -> Tensor:
        x = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x, np.float32))
        if x.ndim != 4 or x.shape[1 if self.channels_first else 3] not in (1, 3):
            layout = 'N, C, H, W' if self.channels_first else 'N, H, W, C'
            raise InputError(
                f'Expected images shaped ({layout}) with 1 or 3 channels, not {tuple(x.shape)}'
            )
        return (x if self.channels_first else x.permute(0, 3, 1, 2)).float().to(self.device)

    def predict(self, x: Images, **kwargs: object) -> list[dict[str, np.ndarray]]:
        """Return the ``boxes``, ``scores`` and ``labels`` of each image."""
        scenes = [Scene(_to_array(image.permute(1, 2, 0))) for image in self._to_nchw(x)]
        detections = self.victim.detect(scenes)
        return [image.take(image.scores >= self.score_thr)._asdict() for image in detections]

    def _evaluate_objective(self, image: Tensor, label: dict) -> Tensor:
        boxes, labels = _to_array(label['boxes']), _to_array(label['labels'])
        scene = Scene(_to_array(image.permute(1, 2, 0)), boxes, labels)
        with torch.no_grad():
            scenes = [prepare_scene(None, scene, threat := ThreatModel())]
            self.victim.validate_labels(scene.get_ground_truth()[1], 'y')
            self.victim.sync_weights()
            budget = build_budget(threat, scenes, [0], self.device, shared_channels=False)
            search = Search(self.victim, budget, self.objective, self.victim.get_model(scene))
        return search.evaluate(self.objective, image[None]).sum()

    def compute_loss(self, x: Images, y: Sequence[dict], **kwargs: object) -> Images:
        """Return the sum over the images: a differentiable tensor if ``x`` is a tensor."""
        pairs = zip(self._to_nchw(x), y, strict=True)
        loss = torch.stack([self._evaluate_objective(*pair) for pair in pairs]).sum()
        return loss if isinstance(x, Tensor) else _to_array(loss)

    def loss_gradient(self, x: Images, y: Sequence[dict], **kwargs: object) -> Images:
        """Return the gradient of the objective, shaped like ``x``."""
        gradients: list[Tensor] = []
        with torch.enable_grad():
            for image, label in zip(self._to_nchw(x).detach(), y, strict=True):
                value = self._evaluate_objective(image.requires_grad_(), label)
                gradients += torch.autograd.grad(value + 0 * image.sum(), image)
        gradient = torch.stack(gradients)
        gradient = gradient if self.channels_first else gradient.permute(0, 2, 3, 1)
        return gradient if isinstance(x, Tensor) else _to_array(gradient)

    def fit(self, *args: object, **kwargs: object) -> None:
        """Not supported."""
        raise NotImplementedError('Train with tools/train.py and AdversarialTrainingHook')

    def get_activations(self, *args: object, **kwargs: object) -> np.ndarray:
        """Not supported."""
        raise NotImplementedError("This estimator does not expose a detector's layers")
