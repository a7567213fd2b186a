"""Seeds that are the same in every process."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*parts: object) -> int:
    """Return a seed that depends only on the ``repr`` of ``parts``."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], 'big')


@contextmanager
def seed_global_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators for library code that accepts no other, then restore them."""
    numpy_state = np.random.get_state()
    with torch.random.fork_rng([device] if device.type == 'cuda' else []):
        torch.default_generator.manual_seed(seed)
        if device.type == 'cuda':
            torch.cuda.default_generators[device.index].manual_seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
