"""Distributes jobs over the processes of ``torchrun``, which need no shared file system."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar, cast

import torch
from torch import distributed

from ..compat.distributed import init_gloo_process_group
from ..errors import InputError, check_choice

JobT = TypeVar('JobT')
ItemT = TypeVar('ItemT')


class DistributedExecutor:
    """Rank 0 coordinates: it broadcasts jobs, runs one of each round and gathers all results."""

    def __init__(self, launcher: str = 'none') -> None:
        check_choice('launcher', launcher, ('none', 'pytorch'))
        self.rank, self.world_size, self.device = 0, 1, None
        if launcher == 'pytorch':
            init_gloo_process_group()
            self._group = cast(distributed.ProcessGroup, distributed.new_group(backend='gloo'))
            self.rank, self.world_size = distributed.get_rank(), distributed.get_world_size()
            if torch.cuda.is_available():
                self.device = f'cuda:{os.environ.get("LOCAL_RANK", 0)}'

    def _broadcast_jobs(self, jobs: Sequence | None = None) -> Sequence | None:
        message = [jobs]
        if self.world_size > 1:
            distributed.broadcast_object_list(message, 0, self._group)
            if message[0] is None:  # gloo aborts a process that exits during its last exchange
                distributed.barrier(self._group)
        return message[0]

    def _run_round(self, function: Callable[[JobT], Iterable], jobs: Sequence[JobT]) -> list:
        if self.world_size == 1:
            return [function(jobs[0])]
        result: list | InputError
        try:
            result = list(function(jobs[self.rank])) if self.rank < len(jobs) else []
        except InputError as error:  # rank 0 raises it after it has saved the other results
            result = error
        results: list = [None] * self.world_size
        distributed.gather_object(result, None if self.rank else results, 0, self._group)
        return results[: len(jobs)]

    def map(
        self, function: Callable[[JobT], Iterable[ItemT]], jobs: Sequence[JobT]
    ) -> Iterator[Iterable[ItemT]]:
        """On rank 0, yield the result of each job in order."""
        for start in range(0, len(jobs), self.world_size):
            self._broadcast_jobs(round_jobs := jobs[start : start + self.world_size])
            results = self._run_round(function, round_jobs)
            yield from (result for result in results if not isinstance(result, InputError))
            if errors := [result for result in results if isinstance(result, InputError)]:
                raise errors[0]

    def run_worker_loop(self, function: Callable[[JobT], Iterable]) -> None:
        """On the other ranks, run jobs until rank 0 leaves :meth:`coordinator_scope`."""
        while (jobs := self._broadcast_jobs()) is not None:
            self._run_round(function, jobs)

    @contextmanager
    def coordinator_scope(self) -> Iterator[None]:
        """Stop the workers on exit. After a crash within a round, the launcher stops them."""
        try:
            yield
        except InputError:
            self._broadcast_jobs(None)
            raise
        self._broadcast_jobs(None)
