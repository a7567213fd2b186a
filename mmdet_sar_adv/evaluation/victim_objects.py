"""What a benchmark needs to know about a model that it receives as an object, without files."""

import hashlib
import json
from collections.abc import Iterable, Iterator

import torch
from mmengine.config import Config
from torch import nn

from ..errors import InputError
from ..structures import Scene
from ..victims import Victim
from ..victims.replicated_model import ReplicatedModel


def build_victim_config(victim: Victim, **settings: object) -> Config:
    """Return a config without datasets, in place of the one that ``victim`` lacks.

    Raises:
        InputError: ``victim`` is a classifier, or one of ``settings`` is not None.
    """
    if victim.is_classifier:
        raise InputError('benchmark takes a classifier only as its config and checkpoint')
    for name, value in settings.items():
        if value is not None:
            raise InputError(
                f'{name}={value!r} does not apply to a Victim, which has its own weights, device, '
                'precision and tile. Call benchmark(victim, out=..., data=...)'
            )
    return Config(dict(model={}, test_pipeline=[]))


def get_black_box_attacks(has_source: bool) -> list[dict]:
    """Return the default attacks on a model without gradients, with or without a surrogate."""
    transfer = [dict(type='transfer')] if has_source else []
    return [dict(type='square'), dict(type='noise'), *transfer]


def _iter_settings(victim: Victim) -> Iterator[bytes]:
    """Yield the types and plain attributes of the layers and transforms, such as thresholds."""
    inherited_names = vars(nn.Module()).keys()
    yield repr(victim.adapter.options).encode()
    for part in (*victim.model.modules(), victim.loader, *victim.pipeline.transforms):
        # Lists, tensors and objects are left out, since a forward pass caches such values.
        settings = {
            name: value
            for name, value in vars(part).items()
            if name not in inherited_names and isinstance(value, int | float | str | tuple | dict)
        }
        yield json.dumps(
            [type(part).__name__, settings], skipkeys=True, default=lambda _: None
        ).encode()
    yield repr((victim.classes, getattr(victim.loader, 'mapping', None))).encode()


def _iter_weights(model: nn.Module) -> Iterator[bytes]:
    for tensor in (*model.parameters(), *model.buffers()):
        yield tensor.detach().cpu().to(torch.float32).numpy().tobytes()


def _iter_detections(victim: Victim, scenes: Iterable[Scene]) -> Iterator[bytes]:
    for scene in scenes:
        yield from (field.tobytes() for field in victim.detect([scene])[0])


def _compute_sha256(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def hash_victim(victim: Victim, scenes: Iterable[Scene]) -> dict[str, str]:
    """Return the hashes by which a cache recognises ``victim``.

    A model without readable weights is identified by its detections in the clean ``scenes``.
    """
    if not isinstance(victim.adapter, ReplicatedModel):
        return dict(detections=_compute_sha256(_iter_detections(victim, scenes)))
    parts = dict(settings=_iter_settings(victim), weights=_iter_weights(victim.model))
    return {name: _compute_sha256(part) for name, part in parts.items()}
