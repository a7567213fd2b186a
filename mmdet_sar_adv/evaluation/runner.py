"""Evaluates conditions, computing only the images that the cache lacks."""

import time
import timeit
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from math import isclose, prod

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..metrics import CLASSIFICATION, DETECTION
from ..structures import Detections, Scene
from .cache import ImageResult, ResultCache
from .conditions import CLEAN, AttackCondition, Condition
from .distributed import DistributedExecutor
from .results import Evaluation
from .worker import MAX_BUFFERED_PIXELS, Job, Worker

_GRADIENT_COST = 1.5  # an attack step in units of one prediction, for the time estimate


class BenchmarkRunner:
    """Coordinates workers and the cache on rank 0."""

    def __init__(self, worker: Worker, cache: ResultCache, executor: DistributedExecutor) -> None:
        self.worker, self.cache, self._executor = worker, cache, executor
        self.victim, self.records = worker.victim, worker.records
        self.task = CLASSIFICATION if self.victim.is_classifier else DETECTION
        self.tile_counts = [len(self.victim.get_tile_windows(size)) for size in worker.sizes]
        self._clean_detections: dict[int, Detections] = {}

    def _is_cached(self, condition: Condition, index: int) -> bool:
        return self.cache.contains(condition, self.records[index].key)

    def register(self, condition: Condition, indices: Sequence[int]) -> int | None:
        """Validate the condition against the cache, and return its images' algorithm version."""
        return self.cache.register(condition, [self.records[index].key for index in indices])

    def _count_pixels(self, indices: Iterable[int]) -> int:
        return sum(prod(self.worker.sizes[index]) for index in indices)

    def _plan_jobs(self, condition: Condition, indices: Sequence[int]) -> list[Job]:
        """Chunks do not depend on the cache, so that a resumed run batches its images alike."""
        sizes = self.worker.sizes
        chunks = [[index] for index in indices if self.tile_counts[index]]
        # Images of similar aspect ratio pad to the same shape, which fills the batches.
        untiled = [index for index in indices if not self.tile_counts[index]]
        if untiled := sorted(untiled, key=lambda index: np.divide(*sizes[index])):
            largest = self.worker.load_scene(max(untiled, key=lambda index: prod(sizes[index])))
            size = self.worker.get_generator(condition).get_chunk_size(largest)
            chunks += [untiled[start : start + size] for start in range(0, len(untiled), size)]
        pending = [c for c in chunks if not all(self._is_cached(condition, index) for index in c)]
        known, step = self._clean_detections, self._executor.world_size
        next_chunks = pending[step:] + [[]] * step
        return [
            Job(
                condition,
                chunk,
                following if self._count_pixels(chunk + following) <= MAX_BUFFERED_PIXELS else [],
                list(map(known.get, chunk)),
                chunk is chunks[0],
            )
            for chunk, following in zip(pending, next_chunks, strict=False)
        ]

    def generate(self, condition: Condition, indices: Sequence[int]) -> list[ImageResult]:
        """Return the result of each image. A chunk is written while the next one is attacked."""
        is_complete = all(self._is_cached(condition, index) for index in indices)
        jobs = [] if is_complete else self._plan_jobs(condition, indices)
        results: dict[int, ImageResult] = {}

        def save_chunk(chunk: Iterable[tuple[int, ImageResult, bytes]]) -> None:
            for index, result, data in chunk:
                self.cache.save(condition, self.records[index].key, data)
                results[index] = result
                progress.update()

        cached_count = len(indices) - sum(len(job.indices) for job in jobs)
        options = dict(total=len(indices), initial=cached_count, unit='image', mininterval=2)
        writes: list[Future] = []
        with tqdm(desc=condition.directory_name, disable=not jobs, **options) as progress:
            for position, chunk in enumerate(self._executor.map(self.worker.run_job, jobs)):
                writes.append(self.worker.pool.submit(save_chunk, chunk))
                # One chunk stays in flight if memory allows; after the last job, none does.
                pixel_count = 2 * self._count_pixels(jobs[position].indices)
                while len(writes) > (
                    pixel_count <= MAX_BUFFERED_PIXELS and position + 1 < len(jobs)
                ):
                    writes.pop(0).result()
        return [results.get(i) or self.cache.load(condition, self.records[i].key) for i in indices]

    def match(self, index: int, detections: Detections) -> object:
        """Match detections to the ground truth of one image."""
        return self.task.match(self.records[index], detections, bool(self.tile_counts[index]))

    def _evaluate(
        self,
        condition: Condition,
        version: int | None,
        indices: Sequence[int],
        results: list[ImageResult],
    ) -> Evaluation:
        start_time = time.thread_time()
        # Tiled scenes may have fewer candidates; their last one is repeated.
        candidate_count, candidates = max(len(result.detections) for result in results), []
        for index, result in zip(indices, results, strict=True):
            distinct = {id(detections): detections for detections in result.detections}
            matches = {key: self.match(index, detections) for key, detections in distinct.items()}
            row = [matches[id(detections)] for detections in result.detections]
            candidates.append(row + row[-1:] * (candidate_count - len(row)))
        last_indices = [len(result.detections) - 1 for result in results]
        selected = np.minimum(self.task.select_candidates(candidates), last_indices).tolist()
        seconds = (time.thread_time() - start_time) * (candidate_count > 1)
        measured = [row[i] for row, i in zip(candidates, selected, strict=True)]
        # An invalid gradient is no evidence of robustness, so the image's objects count as missed.
        counted = [
            self.match(index, result.detections[0].take(slice(0)))
            if result.invalid_gradient
            else match
            for index, result, match in zip(indices, results, measured, strict=True)
        ]
        return Evaluation(
            self.task,
            condition,
            version,
            indices,
            results,
            candidates,
            selected,
            measured,
            counted,
            seconds,
        )

    def _require_same_decoding(self, indices: Sequence[int], results: list[ImageResult]) -> None:
        """Release 0.1.0, which stored no ``shared_channels``, decoded some files incorrectly."""
        for index, result in zip(indices, results, strict=True):
            if result.shared_channels is None:
                mean_square = self.worker.compute_mean_square(self.worker.load_scene(index))
                if not isclose(mean_square, result.clean_mean_square, rel_tol=1e-3):
                    raise InputError(
                        f'{self.records[index].path}: the cached results come from a release that '
                        'decoded this file differently. Choose another --out'
                    )

    def submit(
        self, condition: Condition, indices: Sequence[int] | None = None
    ) -> 'Future[Evaluation]':
        """Generate a condition's images, then match and select candidates in the thread pool.

        Args:
            condition: The row. An attack with ``eps=0`` reuses the clean results.
            indices: The images; all by default.
        """
        indices = range(len(self.records)) if indices is None else indices
        version, is_clean = self.register(condition, indices), _is_unperturbed(condition)
        results = self.generate(CLEAN if is_clean else condition, indices)
        if is_clean:
            self._require_same_decoding(indices, results)
            results = [replace(result, seconds=0) for result in results]
            self._clean_detections |= zip(indices, [r.detections[0] for r in results], strict=True)
        return self.worker.pool.submit(self._evaluate, condition, version, indices, results)

    def load_scene(self, condition: Condition, index: int, candidate: int = 0) -> Scene:
        """Return a candidate of one image under a condition that has been evaluated."""
        scene = self.worker.load_scene(index)
        if _is_unperturbed(condition):
            return scene
        if not condition.stores_perturbations:
            return self.worker.get_generator(condition).run([scene], self.worker.seed)[0].attacked
        perturbation = self.cache.load_perturbation(condition, scene.key, candidate)
        return scene.apply_perturbation(perturbation)

    def load_attacked_scene(self, evaluation: Evaluation, position: int) -> Scene:
        """Return the selected candidate of the image at ``position`` in ``evaluation``."""
        index, candidate = evaluation.image_indices[position], evaluation.selected_indices[position]
        return self.load_scene(evaluation.condition, index, candidate)

    def estimate_seconds(self, conditions: Sequence[Condition], extra_steps: float) -> float:
        """Estimate the remaining work from the time of a prediction on one image."""

        def count_pending(condition: Condition) -> int:
            return sum(not self._is_cached(condition, i) for i in range(len(self.records)))

        cost = count_pending(CLEAN) + extra_steps * _GRADIENT_COST
        for condition in conditions:
            image_count = count_pending(condition)
            cost += image_count
            if not isinstance(condition, AttackCondition):
                continue
            attack = condition.attack
            steps = attack.gradient_evaluation_count * (
                2 if attack.white_box and self.victim.defence else 1
            )
            cost += image_count * steps * _GRADIENT_COST
            cost += bool(image_count) * attack.fit_gradient_evaluation_count * _GRADIENT_COST
        if not cost:
            return 0
        scene = self.worker.load_scene(len(self.records) // 2)
        tiles = self.victim.get_tile_windows(scene.size)
        batch_size = 16 if self.victim.is_classifier or self.victim.device.type != 'cpu' else 1
        batch = [scene.crop(tiles[0]) if tiles else scene] * batch_size
        durations = timeit.repeat(lambda: self.victim.detect(batch), repeat=2, number=1)
        cost *= np.maximum(self.tile_counts, 1).mean()
        return cost * min(durations) / batch_size / self._executor.world_size


def _is_unperturbed(condition: Condition) -> bool:
    return condition is CLEAN or (
        isinstance(condition, AttackCondition) and not condition.attack.threat.eps
    )
