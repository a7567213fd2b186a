"""Runs an attack on a victim."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from ..defences import DefenceMode
from ..errors import InputError
from ..seeds import derive_seed, seed_global_rng
from ..structures import Scene
from ..threats import ThreatModel, build_budget
from .adaptive import evade_attack_detector, select_strongest_candidate, with_defence_mode
from .base import Attack
from .ensemble import ensemble_perturbations
from .preparation import paste_crop_into_image, prepare_scene
from .result import AttackResult, require_valid_gradients
from .search import Search

if TYPE_CHECKING:
    from ..victims import Victim

Output = TypeVar('Output')

# A chunk holds several batches on a GPU, since only images of equal padded size share a batch.
_GPU_BATCHES_PER_CHUNK, _MAX_CHUNK_SIZE = 4, 1024


def _collect_results(search: Search, x: Tensor, record_penultimate: bool) -> list[AttackResult]:
    budget, log = search.budget, search.log
    columns = [budget.to_scenes(first) for first in log.candidates[:1]]
    for previous, candidate in itertools.pairwise(log.candidates):
        indices = (candidate != previous).flatten(1).any(1).nonzero()[:, 0].tolist()
        scenes = budget.select(indices).to_scenes(candidate[indices]) if indices else []
        changed = dict(zip(indices, scenes, strict=True))
        columns.append([changed.get(index, scene) for index, scene in enumerate(columns[-1])])
    penultimate: Sequence[Scene | None] = [None] * len(x)
    if record_penultimate and log.penultimate is not None:
        penultimate = budget.to_scenes(log.penultimate)
    markers = budget.get_markers(x)
    dtype = getattr(search.victim.adapter, 'gradient_dtype', 'float32') if search.model else None
    return [
        AttackResult(
            budget.scenes[index],
            attacked,
            log.query_count,
            candidates=tuple(column[index] for column in columns),
            penultimate_image=penultimate[index],
            precision=dtype and str(dtype).removeprefix('torch.'),
            shared_channels=budget.shared_channels,
            markers=markers[index],
            skipped_stages=tuple(log.skipped_stages),
        )
        for index, attacked in enumerate(budget.to_scenes(x))
    ]


def _collect_pixels(search: Search, x: Tensor) -> list[Tensor]:
    images = search.budget.to_images(x)
    return [image[:, :h, :w] for image, (h, w) in zip(images.pixels, images.sizes, strict=True)]


class AttackExecutor:
    """Owns the state of one attack on one victim: fitting, batching and retries.

    Args:
        attack: The attack. Settings that do not suit ``victim`` raise :class:`InputError` here.
        victim: The attacked model; None for an attack that needs no model.
        load_training_scenes: Returns up to the given number of scenes for an attack that trains
            a network. By default the first attacked scenes are used.

    Attributes:
        fit_seconds: The duration of the last :meth:`fit`.
        fit_query_count: Its number of queries to the victim.
    """

    def __init__(
        self,
        attack: Attack,
        victim: 'Victim | None',
        load_training_scenes: Callable[[int], Sequence[Scene]] | None = None,
    ) -> None:
        if victim is None and attack.needs_victim:
            raise InputError(f'{type(attack).__name__} needs a victim')
        if victim is not None and not hasattr(victim, 'adapter'):
            raise InputError(
                f'Expected a Victim, not {type(victim).__name__}. Use load_victim(config, '
                'checkpoint) or Victim(model, test_pipeline)'
            )
        if victim and not attack.aware:
            victim = with_defence_mode(victim, DefenceMode.DISABLED)
        self.attack, self.victim, self._load_training_scenes = attack, victim, load_training_scenes
        surrogates = [victim.load_surrogate(**source) for source in attack.sources if victim]
        self._victims: list[Any] = surrogates or [victim]
        for model in filter(None, self._victims):
            attack.validate(model)
            attack.objective.for_victim(model)
            if attack.access == 'gradients' and not model.has_gradients:
                raise InputError(
                    f'{type(attack).__name__} is a white-box attack, and {model.name} gives no '
                    "gradients (it has no prepare_batch). Use the attack 'square' or "
                    "'substitute', or set sources"
                )
        self._batch_size = attack.batch_size
        self._network: torch.nn.Module | None = None
        self.fit_seconds, self.fit_query_count = 0.0, 0

    @contextmanager
    def _enter_attack_mode(self) -> Iterator[None]:
        """Neutralise the caller's autograd mode and autocast, and follow the current weights."""
        device_type = 'cuda' if self.victim and self.victim.device.type == 'cuda' else 'cpu'
        no_autocast = torch.autocast(device_type, enabled=False)
        with torch.inference_mode(False), torch.no_grad(), no_autocast:
            for victim in filter(None, self._victims if self.attack.needs_victim else ()):
                victim.sync_weights()
            yield

    def fit(self, seed: int = 0, scenes: Sequence[Scene] = ()) -> None:
        """Train the network of the attack, if it has one, against the current weights.

        Args:
            seed: The seed of the training.
            scenes: The training images, unless the executor has ``load_training_scenes``.
        """
        if not (self.attack.training_image_count and self.victim):
            return
        if self._load_training_scenes:
            scenes = self._load_training_scenes(self.attack.get_training_image_count(self.victim))
        start_time = time.perf_counter()
        with (
            self._enter_attack_mode(),
            torch.enable_grad(),
            seed_global_rng(seed, self.victim.device),
        ):
            self._network, self.fit_query_count = self.attack.fit(self.victim, scenes, seed)
        self.fit_seconds = time.perf_counter() - start_time

    def get_chunk_size(self, scene: Scene) -> int:
        """Return how many scenes like ``scene`` one call of :meth:`run` should receive."""
        if not self.victim or self.victim.get_tile_windows(scene.size):
            return 1
        batch_count = _GPU_BATCHES_PER_CHUNK if self.victim.device.type == 'cuda' else 1
        chunk_size = min(batch_count * self.victim.get_batch_size(scene), _MAX_CHUNK_SIZE)
        return self.attack.batch_size or chunk_size

    def run(
        self,
        scenes: Sequence[Scene],
        seed: int = 0,
        record_penultimate: bool = False,
        threat: ThreatModel | None = None,
    ) -> list[AttackResult]:
        """Attack ``scenes``, calling :meth:`fit` first if it has not been called.

        Args:
            scenes: The images. Unlabelled ones are attacked against their clean detections.
            seed: With an image's key, it determines the randomness for that image.
            record_penultimate: Also return each image before the last step.
            threat: Replaces the attack's threat model, as during a warm-up.
        """
        threat = threat or self.attack.threat
        prepared = self._prepare(scenes, seed, threat)
        effective = list(
            map(threat.compute_effective_eps, scenes if threat.space == 'stored' else prepared)
        )
        with self._enter_attack_mode():
            by_victim = [
                self._run_adaptively(victim, prepared, seed, threat, record_penultimate)
                for victim in self._victims
            ]
        results = []
        for scene, effective_eps, *alternatives in zip(scenes, effective, *by_victim, strict=True):
            result = alternatives[0]
            if self.attack.sources:
                result = ensemble_perturbations(threat, alternatives)
            if self.victim and threat.space == 'stored':
                result = paste_crop_into_image(self.victim, scene, result)
            results.append(replace(result, effective_eps=effective_eps))
        return results

    def perturb(self, scenes: Sequence[Scene], seed: int, threat: ThreatModel) -> list[Tensor]:
        """Attack training images, and return their (C, H, W) pixels without a copy to the host.

        Raises:
            InputError: If no image has a valid gradient.
        """
        assert self.victim
        if self.attack.sources or self.victim.defence:  # their results are merged on the host
            results = self.run(scenes, seed, threat=threat)
            pixels = [torch.from_numpy(r.attacked.image).permute(2, 0, 1) for r in results]
            outputs = list(zip(pixels, [r.invalid_gradient for r in results], strict=True))
        else:
            prepared = self._prepare(scenes, seed, threat)
            with self._enter_attack_mode():
                outputs = self._run_batches(self.victim, prepared, seed, threat, _collect_pixels)
        if all(is_invalid for _, is_invalid in outputs):
            require_valid_gradients([scene.key for scene in scenes])
        return [pixels for pixels, _ in outputs]

    def _prepare(self, scenes: Sequence[Scene], seed: int, threat: ThreatModel) -> list[Scene]:
        victim = self.victim if self.attack.uses_model_crop or threat.space == 'input' else None
        if not self.attack.queries_victim:
            scenes = list(map(self._victims[0].with_pseudo_labels, scenes))
        prepared = [prepare_scene(victim, s, threat, self.attack.needs_victim) for s in scenes]
        if self._network is None:
            self.fit(seed, scenes)
        return prepared

    def _run_adaptively(
        self, victim: 'Victim', scenes: list[Scene], seed: int, threat: ThreatModel, record: bool
    ) -> list[AttackResult]:
        def collect(search: Search, x: Tensor) -> list[AttackResult]:
            if (
                getattr(search.victim and search.victim.adapter, 'mode', None)
                is DefenceMode.EVADE_DETECTOR
            ):
                evading = evade_attack_detector(search, x)
                search.log.candidates = [*(search.log.candidates or [x]), evading]
            return _collect_results(search, x, record)

        def run(model: 'Victim') -> list[AttackResult]:
            outputs = self._run_batches(model, scenes, seed, threat, collect)
            return [replace(result, invalid_gradient=invalid) for result, invalid in outputs]

        is_adaptive = self.attack.access == 'gradients' and self.attack.aware and threat.eps
        if not (is_adaptive and victim.defence):
            return run(victim)
        modes = DefenceMode.EVADE_DETECTOR, DefenceMode.ALWAYS_DENOISE
        evading, denoised = (run(with_defence_mode(victim, mode)) for mode in modes)
        return list(map(partial(select_strongest_candidate, victim), evading, denoised))

    def _run_batches(
        self,
        victim: Any,
        scenes: list[Scene],
        seed: int,
        threat: ThreatModel,
        collect: Callable[[Search, Tensor], Sequence[Output]],
    ) -> list[tuple[Output, bool]]:
        """Return for each scene the output of ``collect``, and whether its gradient was invalid."""
        uses_gradients, shared = (
            self.attack.access == 'gradients',
            list(map(threat.shares_channels, scenes)),
        )
        batches = [[index] for index in range(len(scenes))]
        if self.attack.needs_victim:
            # Without gradients, the padding of a batch would reach the attack's own network.
            keys = [
                (s, uses_gradients or scene.size) for s, scene in zip(shared, scenes, strict=True)
            ]
            batches = victim.group_into_batches(scenes, self._batch_size, keys)
        outputs: dict[int, tuple[Output, bool]] = {}
        while batches:
            indices = batches.pop(0)
            batch = [scenes[index] for index in indices]
            try:
                search = self._create_search(victim, batch, seed, threat, shared[indices[0]])
                x = self.attack.search(search) if threat.eps else search.budget.clean
                rows = zip(collect(search, x), search.log.invalid_gradient.tolist(), strict=True)
                outputs.update(zip(indices, rows, strict=True))
            except torch.cuda.OutOfMemoryError:
                size = (
                    len(indices)
                    if len(indices) > 1
                    else getattr(victim.get_model(batch[0], self._batch_size), 'batch_size', 1)
                )
                if size == 1:
                    raise
                self._batch_size = half = size // 2
                batches = [
                    b[i : i + half] for b in (indices, *batches) for i in range(0, len(b), half)
                ]
            search = x = None  # type: ignore[assignment]  # frees the batch before the next one

        failed = [index for index, (_, is_invalid) in outputs.items() if is_invalid]
        if failed and getattr(victim.adapter, 'gradient_dtype', torch.float32) != torch.float32:
            fallback = victim.with_adapter(victim.adapter.float32_fallback)
            fallback.sync_weights()
            retried = self._run_batches(
                fallback, [scenes[i] for i in failed], seed, threat, collect
            )
            outputs.update(zip(failed, retried, strict=True))
        return [outputs[index] for index in range(len(scenes))]

    def _create_search(
        self, victim: Any, scenes: list[Scene], seed: int, threat: ThreatModel, shared: bool
    ) -> Search:
        device = victim.device if self.attack.needs_victim else torch.device('cpu')
        seeds = [derive_seed(seed, scene.key) for scene in scenes]
        budget = build_budget(threat, scenes, seeds, device, shared)
        if not self.attack.needs_victim:
            return Search(victim, budget, self.attack.objective)
        uses_gradients = self.attack.access == 'gradients'
        model = victim.get_model(scenes[0], self._batch_size) if uses_gradients else None
        return Search(
            victim, budget, self.attack.objective.for_victim(victim), model, self._network
        )
