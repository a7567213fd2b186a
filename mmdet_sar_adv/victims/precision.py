"""The floating-point types of gradients and scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether convolutions on ``device`` are faster in bfloat16 than in float32.

    The answer depends only on the hardware, so every run on one machine uses the same type.
    """
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device)[0] >= 8
    cpuinfo = Path('/proc/cpuinfo')
    if device.type != 'cpu' or not torch.backends.mkldnn.is_available() or not cpuinfo.exists():
        return False
    flags = set(cpuinfo.read_text().split())
    # Intel's AVX-512 bfloat16 is slower than its float32; only AMX gains. sse4a identifies AMD.
    has_amx = 'amx_bf16' in flags and getattr(torch.cpu, '_init_amx', lambda: True)()
    return has_amx or {'avx512_bf16', 'sse4a'} <= flags


@contextmanager
def use_exact_float32(device: torch.device) -> Iterator[None]:
    """Disable autocast and TF32, which cuDNN uses by default."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    # torch 2.9 replaced ``allow_tf32``, and refuses to read it once the new setting is in use.
    owners = getattr(cudnn, 'conv', cudnn), matmul
    name, value = ('fp32_precision', 'ieee') if hasattr(cudnn, 'conv') else ('allow_tf32', False)
    previous_values = [getattr(owner, name) for owner in owners]
    try:
        for owner in owners:
            setattr(owner, name, value)
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for owner, previous in zip(owners, previous_values, strict=True):
            setattr(owner, name, previous)
