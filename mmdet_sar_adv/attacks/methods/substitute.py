"""The black-box attack through a substitute model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError, check_number
from ...registry import ATTACKS
from ...structures import Instances, Scene
from ..objectives import Objective
from ..search import Search
from ..substitute_models import (
    ChipSubstitute,
    HeatmapSubstitute,
    QueryResult,
    SubstituteModel,
    scene_to_tensor,
)
from .gradient import GradientAttack

if TYPE_CHECKING:
    from ...victims import Victim

_SIGN_PERIOD = 2  # the rounds between sign changes of the augmentation step
_DEFAULT_IMAGE_COUNT, _DEFAULT_CHIP_COUNT = 32, 200


@dataclass
class _SubstituteLoss(Objective):
    substitute: SubstituteModel
    target: Tensor

    def __call__(self, batch: object, pixels: Tensor, targets: Instances) -> Tensor:
        return self.substitute.compute_loss(pixels, self.target)


def _augment(substitute: SubstituteModel, result: QueryResult, step: float) -> Scene:
    scene, detections = result
    x = scene_to_tensor(scene).requires_grad_()
    (jacobian,) = torch.autograd.grad(substitute.compute_confidence(x, detections), x)
    moved = (x.detach() + step * jacobian.sign()).clamp(0, 255)[0].permute(1, 2, 0).numpy()
    image = np.broadcast_to(moved, np.atleast_3d(scene.image).shape).astype(scene.image.dtype)
    return replace(scene, image=image.reshape(scene.image.shape))


@ATTACKS.register_module()
class Substitute(GradientAttack):
    """Papernot et al.'s black-box attack (arXiv 1602.02697), with MI steps on the substitute.

    The substitute is a small network that learns a classifier's labels, or a heat map of a
    detector's scores.

    Args:
        images: The size of the first training set, and of the reservoir that each round adds.
            By default 32 for a detector and 200 for a classifier.
        rounds: The number of rounds of Jacobian augmentation.
        iterations: The number of training steps before each round, and after the last.
        augment_step: The paper's lambda, in grey levels.
        **kwargs: See :class:`GradientAttack`.

    Example:
        >>> attack = dict(type='Substitute', eps=8)
    """

    access = 'predictions'
    defaults = dict(momentum=1)

    def __init__(
        self,
        images: int | None = None,
        rounds: int = 3,
        iterations: int = 150,
        augment_step: float = 8,
        **kwargs: Any,
    ) -> None:
        if images is not None:
            check_number('images', images, minimum=1, integer=True)
        check_number('rounds', rounds, integer=True)
        check_number('iterations', iterations, minimum=1, integer=True)
        check_number('augment_step', augment_step)
        if kwargs.get('objective'):
            raise InputError("substitute raises its own network's loss, and takes no objective")
        self.images, self.training_image_count = images, images or _DEFAULT_IMAGE_COUNT
        super().__init__(**kwargs)
        self.rounds, self.iterations, self.augment_step = rounds, iterations, augment_step
        self.fit_gradient_evaluation_count = (rounds + 1) * (
            self.training_image_count + iterations // 2
        )

    @property
    def gradient_evaluation_count(self) -> float:
        """A step on the substitute costs about a fifth of one on the victim."""
        return super().gradient_evaluation_count / 5

    def get_training_image_count(self, victim: 'Victim') -> int:
        """Return ``images``, or its default for ``victim``."""
        return self.images or (
            _DEFAULT_CHIP_COUNT if victim.is_classifier else _DEFAULT_IMAGE_COUNT
        )

    def fit(self, victim: 'Victim', scenes: Sequence[Scene], seed: int) -> tuple[nn.Module, int]:
        """Train the substitute on the victim's predictions."""
        rng, count = np.random.default_rng(seed), self.get_training_image_count(victim)
        class_count = victim.adapter.num_classes
        substitute = ChipSubstitute(class_count) if victim.is_classifier else HeatmapSubstitute()
        queries = list(map(victim.crop_to_model_input, scenes[:count]))
        results: list[QueryResult] = []
        for round_index in range(self.rounds + 1):
            results += zip(queries, victim.detect(queries, rescale=False), strict=True)
            optimizer = torch.optim.Adam(substitute.parameters(), 3e-3)
            for _ in range(self.iterations):
                indices = rng.integers(len(results), size=substitute.batch_size).tolist()
                optimizer.zero_grad()
                substitute.compute_training_loss([results[i] for i in indices], rng).backward()
                optimizer.step()
            step = self.augment_step * (-1) ** (round_index // _SIGN_PERIOD)
            reservoir = rng.permutation(len(results))[: count * (round_index < self.rounds)]
            queries = [_augment(substitute, results[index], step) for index in reservoir]
        return substitute.requires_grad_(False).to(victim.device), len(results)

    def search(self, search: Search) -> Tensor:
        """Ascend the loss of the substitute against the ground truth."""
        substitute = search.network
        assert isinstance(substitute, SubstituteModel)
        target = torch.cat(list(map(substitute.build_target, search.budget.scenes)))
        objective = _SubstituteLoss(substitute, target.to(search.budget.device))
        return super().search(search.with_objective(objective))
