"""The result of an attack on one image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..structures import Scene


@dataclass(frozen=True)
class AttackResult:
    """The result of an attack on one image.

    Attributes:
        clean: The scene that was attacked, with the labels that were used.
        attacked: The same scene with the attacked pixels.
        query_count: The number of queries of a black-box attack.
        invalid_gradient: The gradient was zero or NaN, so the result is no evidence of robustness.
        candidates: The results of all stages, if there are several, for a caller that selects
            among them on a whole dataset. An unchanged stage repeats the same object.
        penultimate_image: The image before the last step, under ``record_penultimate``.
        precision: The type of the gradients; None for an attack without gradients.
        effective_eps: ``eps`` after rounding to the stored type.
        shared_channels: Whether all channels received the same perturbation.
        skipped_stages: Each stage that could not run, with the cause.
        markers: The (M, 2) positions (x, y) of point scatterers in ``attacked``.
    """

    clean: Scene
    attacked: Scene
    query_count: int = 0
    invalid_gradient: bool = False
    candidates: tuple[Scene, ...] = ()
    penultimate_image: Scene | None = None
    precision: str | None = None
    effective_eps: float | None = None
    shared_channels: bool = True
    skipped_stages: tuple[str, ...] = ()
    markers: np.ndarray | None = None


def require_valid_gradients(keys: Sequence[str]) -> None:
    """Raise :class:`InputError` if there are ``keys`` of images with an invalid gradient."""
    if keys:
        raise InputError(
            f'The gradient by the pixels is zero or NaN for image(s) {list(keys)[:5]}, so the '
            'attack is inconclusive. Likely causes: torch.no_grad(), detach(), rounding or NumPy '
            "inside the model, or NaN weights. The attack 'square' needs no gradient"
        )
