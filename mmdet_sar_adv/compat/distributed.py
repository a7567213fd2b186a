"""Distributed runs with mmengine 0.10.7 and mmdet 3.3.0."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from wrapt import ObjectProxy

from ..errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config

_COLLECTIVES_ENABLED = ContextVar('collectives_enabled', default=True)


def init_gloo_process_group() -> None:
    """Initialise the default process group from ``torchrun``'s variables, unless it exists."""
    from torch import distributed

    if 'RANK' not in os.environ:
        raise InputError('--launcher pytorch needs to be started by torchrun: RANK is not set')
    if not distributed.is_initialized():
        distributed.init_process_group('gloo')
        # A group that still exists when the interpreter exits can abort the process.
        atexit.register(distributed.destroy_process_group)


def configure_cpu_distributed(cfg: 'Config') -> None:
    """On a CPU, set up the process group and model wrapper, for which MMEngine needs CUDA."""
    from mmengine.device import get_device

    if cfg.get('launcher') != 'pytorch' or get_device() != 'cpu':
        return
    init_gloo_process_group()
    if cfg.get('model_wrapper_cfg') is None:
        cfg.model_wrapper_cfg = dict(
            type='MMDistributedDataParallel',
            device_ids=None,
            broadcast_buffers=False,
            find_unused_parameters=cfg.get('find_unused_parameters', False),
        )


class _DistributedProxy(ObjectProxy):
    """``torch.distributed``, which appears uninitialised under :func:`disable_collectives`."""

    def is_initialized(self) -> bool:
        return self.__wrapped__.is_initialized() and _COLLECTIVES_ENABLED.get()


def patch_reduce_mean() -> None:
    """Make mmdet's ``reduce_mean`` obey :func:`disable_collectives`."""
    namespace = vars(sys.modules['mmdet.utils.dist_utils'])
    namespace['dist'] = _DistributedProxy(namespace['dist'])


@contextmanager
def disable_collectives() -> Iterator[None]:
    """Keep mmdet's ``reduce_mean`` local in this thread: ranks take different numbers of steps."""
    token = _COLLECTIVES_ENABLED.set(False)
    try:
        yield
    finally:
        _COLLECTIVES_ENABLED.reset(token)
