"""Produces the images of one chunk and runs the model on them."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from math import prod
from typing import NamedTuple

import cv2
import numpy as np

from ..attacks import AttackResult
from ..datasets import ImageRecord
from ..datasets.images import read_image_size
from ..datasets.sources import sample_evenly
from ..structures import Detections, Scene
from ..victims import Victim
from .cache import ImageResult
from .conditions import Condition, ImageGenerator, SceneSampler

# Bounds both the cache of decoded images and the chunks that are decoded or written concurrently.
MAX_BUFFERED_PIXELS = 48_000_000
_SANITY_CHECK_IMAGE_COUNT, _MAX_THREAD_COUNT = 24, 6


class Job(NamedTuple):
    """One chunk of one condition.

    Attributes:
        condition: The row.
        indices: The images of the chunk.
        next_indices: The images of the same worker's next job.
        clean_detections: Each image's clean detections, if they are already known.
        is_first: Whether this chunk is charged with the time and queries of fitting.
    """

    condition: Condition
    indices: list[int]
    next_indices: list[int]
    clean_detections: list[Detections | None]
    is_first: bool


def _get_candidates(output: AttackResult) -> Sequence[Scene]:
    return output.candidates or [output.attacked]


def _merge_duplicates(scenes: Sequence[Scene]) -> list[Scene]:
    """Replace each scene by the first one with the same pixels."""

    def is_equal(first: Scene, second: Scene) -> bool:
        same_space = (first.meta is None) == (second.meta is None)
        return first is second or (same_space and np.array_equal(first.image, second.image))

    return [next(other for other in scenes if is_equal(other, scene)) for scene in scenes]


class Worker:
    """Runs jobs in one process. It decodes and serialises in ``pool``, which the caller closes.

    Args:
        victim: The model.
        records: The images; jobs refer to them by index.
        seed: With an image's key, it determines the attack's randomness.
        sampler: Returns the scenes for an attack that trains a network.
    """

    def __init__(
        self, victim: Victim, records: Sequence[ImageRecord], seed: int, sampler: SceneSampler
    ) -> None:
        self.victim, self.records, self.seed = victim, records, seed
        self._sampler = sampler
        self.sizes = [read_image_size(record.path, loader=victim.loader) for record in records]
        self.sanity_check_indices = sample_evenly(range(len(records)), _SANITY_CHECK_IMAGE_COUNT)
        self.pool = ThreadPoolExecutor(min(_MAX_THREAD_COUNT, max(1, (os.cpu_count() or 1) // 2)))
        self._is_cacheable = [n <= MAX_BUFFERED_PIXELS for n in accumulate(map(prod, self.sizes))]
        self._decode_lock = threading.Lock()  # decoders change process-wide settings temporarily
        self._scenes: dict[int, Scene] = {}
        self._prefetched: tuple[list[int], Iterator[Scene]] = [], iter(())
        self._generators: dict[str, ImageGenerator] = {}
        self._active_name = ''

    def load_scene(self, index: int) -> Scene:
        """Return a clean image, decoding it only once if it fits in the cache."""
        with self._decode_lock:
            scene = self._scenes.get(index) or self.records[index].load(self.victim.loader)
            if self._is_cacheable[index]:
                self._scenes[index] = scene
        return scene

    def compute_mean_square(self, scene: Scene, reference: Scene | None = None) -> float:
        """Return the mean square of ``scene`` minus ``reference``, on the pixels the model sees."""
        crops = [self.victim.crop_to_model_input(s).image for s in (scene, reference) if s]
        image, other = (crops[i].reshape(len(crops[i]), -1) for i in (0, -1))
        other = other.astype(image.dtype, copy=False) if reference else np.zeros_like(image)
        return cv2.norm(image, other, cv2.NORM_L2SQR) / image.size

    def get_generator(self, condition: Condition) -> ImageGenerator:
        """Return the condition's generator, which is created once."""
        if (name := condition.directory_name) not in self._generators:
            self._generators[name] = condition.create_generator(self.victim, self._sampler)
        return self._generators[name]

    def _load_chunk(self, job: Job) -> list[Scene]:
        """Return the job's scenes, and start decoding those of the next job."""
        indices, scenes = self._prefetched
        scenes = scenes if indices == job.indices else map(self.load_scene, job.indices)
        self._prefetched = job.next_indices, self.pool.map(self.load_scene, job.next_indices)
        return list(scenes)

    def _detect_distinct(self, job: Job, groups: list[list[Scene]]) -> list[list[Detections]]:
        """Detect each distinct scene once. A group's first scene, the clean one, is omitted."""
        known = {id(group[0]): job.clean_detections[i] for i, group in enumerate(groups)}
        pending = {id(s): s for group in groups for s in group[1:] if known.get(id(s)) is None}
        detections = self.victim.detect(list(pending.values())) if pending else []
        by_id: dict = known | dict(zip(pending, detections, strict=True))
        return [[by_id[id(scene)] for scene in group[1:]] for group in groups]

    def run_job(self, job: Job) -> Iterator[tuple[int, ImageResult, bytes]]:
        """Run a job. The iterator yields each image's index, result and npz file from the pool."""
        if job.condition.directory_name != self._active_name:  # free the last row's device memory
            self._generators.pop(self._active_name, None)
            self._active_name = job.condition.directory_name
        generator, scenes = self.get_generator(job.condition), self._load_chunk(job)
        is_checked = [index in self.sanity_check_indices for index in job.indices]
        start_time = time.perf_counter() - generator.fit_seconds
        outputs = generator.run(scenes, self.seed, any(is_checked))
        attack_end_time = time.perf_counter()
        groups = []
        for scene, output, checked in zip(scenes, outputs, is_checked, strict=True):
            penultimate = [output.penultimate_image] if checked and output.penultimate_image else []
            groups.append(_merge_duplicates([scene, *_get_candidates(output), *penultimate]))
        detections = self._detect_distinct(job, groups)
        # With several candidates, detection is part of the attack: it selects among them.
        end_time = time.perf_counter() if any(o.candidates for o in outputs) else attack_end_time
        seconds = (end_time - generator.fit_seconds - start_time) / len(scenes)

        results = list(map(partial(self._build_result, seconds), outputs, detections))
        if job.is_first:
            results[0].seconds += generator.fit_seconds
            results[0].query_count += generator.fit_query_count
        return self.pool.map(partial(self._serialize_result, job), job.indices, outputs, results)

    def _build_result(
        self, seconds: float, output: AttackResult, detections: list[Detections]
    ) -> ImageResult:
        candidates, victim = _get_candidates(output), self.victim
        ids = list(map(id, detections[: len(candidates)]))  # equal images share their detections
        flags = list(map(victim.is_detected_as_adversarial, candidates if victim.defence else ()))
        return ImageResult(
            detections=detections[: len(candidates)],
            mean_squared_errors=[],  # with clean_mean_square, computed in the pool
            clean_mean_square=0,
            seconds=seconds,
            query_count=output.query_count,
            invalid_gradient=output.invalid_gradient,
            penultimate_detections=detections[-1] if len(detections) > len(candidates) else None,
            detected_as_adversarial=flags,
            perturbation_indices=list(map(ids.index, ids)),
            precision=output.precision,
            effective_eps=output.effective_eps,
            shared_channels=output.shared_channels,
            skipped_stages=output.skipped_stages,
            markers=output.markers,
        )

    def _serialize_result(
        self, job: Job, index: int, output: AttackResult, result: ImageResult
    ) -> tuple[int, ImageResult, bytes]:
        clean, errors, perturbations = output.clean, {}, {}
        for position in set(result.perturbation_indices):
            candidate = _get_candidates(output)[position]
            errors[position] = self.compute_mean_square(candidate, clean)
            # No file can hold a scene under space='input', which has ``meta``.
            if job.condition.stores_perturbations and not clean.meta:
                perturbations[position] = clean.compute_perturbation(candidate)
        result.mean_squared_errors = [errors[i] for i in result.perturbation_indices]
        result.clean_mean_square = self.compute_mean_square(clean)
        return index, result, result.to_npz(perturbations)
