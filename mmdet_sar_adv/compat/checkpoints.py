"""Checkpoint loading that executes no code from the file, and atomic saving.

Checkpoints of mmengine 0.10.7 hold objects that ``torch.load`` rejects since torch 2.6, and that
older releases load only by unrestricted unpickling.
"""

import codecs
import collections
import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlparse

from ..errors import InputError


def has_weights_only_default() -> bool:
    """Return whether ``torch.load`` rejects MMEngine's checkpoints by default."""
    import torch
    from mmengine.utils import digit_version

    return digit_version(torch.__version__)[:2] >= (2, 6)


def _get_allowed_globals() -> dict[str, Any]:
    import numpy as np
    from mmengine.config import ConfigDict
    from mmengine.logging import HistoryBuffer

    def get_statistic_method(owner: object, name: str) -> Callable:
        """Replace ``getattr``, through which a checkpoint names ``HistoryBuffer``'s methods."""
        if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
            raise pickle.UnpicklingError(f'GLOBAL getattr for {name!r}')
        return getattr(HistoryBuffer, name)

    return {
        'builtins.getattr': get_statistic_method,
        'mmengine.config.config.ConfigDict': ConfigDict,
        'mmengine.logging.history_buffer.HistoryBuffer': HistoryBuffer,
        'numpy.dtype': np.dtype,
        'numpy.ndarray': np.ndarray,
        # NumPy 2 renamed ``core`` to ``_core``; files of both versions must load.
        **{
            f'numpy.{core}.multiarray.{rebuild.__name__}': rebuild  # type: ignore[union-attr]
            for core in ('core', '_core')
            for rebuild in (np.zeros(0).__reduce__()[0], np.float64().__reduce__()[0])
        },
    }


class _AllowListUnpickler(pickle.Unpickler):
    """For torch before 2.6, whose ``weights_only`` mode accepts no additional globals."""

    extra_globals: Mapping[str, Any] = {}

    def find_class(self, module: str, name: str) -> object:
        import torch
        from torch import _utils

        allowed_globals = {
            **_get_allowed_globals(),
            **self.extra_globals,
            '_codecs.encode': codecs.encode,
            'builtins.bytes': bytes,
            'builtins.set': set,
            'collections.OrderedDict': collections.OrderedDict,
            'torch.Size': torch.Size,
            'torch.device': torch.device,
            'torch._utils._rebuild_parameter': _utils._rebuild_parameter,
            'torch._utils._rebuild_tensor_v2': _utils._rebuild_tensor_v2,
        }
        full_name = f'{module}.{name}'.replace('__builtin__', 'builtins')
        if full_name not in allowed_globals:
            raise pickle.UnpicklingError(f'GLOBAL {full_name}')
        return allowed_globals[full_name]


def _unpickle(path: Path, map_location: Any, extra_globals: Mapping[str, Any]) -> object:
    import numpy as np
    import torch

    if not has_weights_only_default():
        unpickler = type('Unpickler', (_AllowListUnpickler,), dict(extra_globals=extra_globals))
        pickle_module = SimpleNamespace(
            __name__='restricted',
            Unpickler=unpickler,
            load=lambda file, **options: unpickler(file, **options).load(),
        )
        return torch.load(path, map_location, pickle_module=pickle_module)
    allowed_globals = {**_get_allowed_globals(), **extra_globals}
    named_globals: list = [(value, name) for name, value in allowed_globals.items()]
    dtypes = {type(np.dtype(code)) for code in '?bBhHiIlLefd'}
    with torch.serialization.safe_globals([*named_globals, *dtypes, bytes]):
        return torch.load(path, map_location, weights_only=True)


def _drop_non_mappings(container: dict, *keys: str) -> None:
    for key in keys:
        if not isinstance(container.get(key), dict):
            container.pop(key, None)


def load_checkpoint_file(
    filename: str | Path, map_location: Any = 'cpu', extra_globals: Mapping[str, Any] | None = None
) -> dict:
    """Read a checkpoint that holds only tensors, plain data and MMEngine's log.

    In the result, ``meta``, its ``dataset_meta`` and ``message_hub`` are dicts or absent.

    Args:
        filename: The path of the file.
        map_location: As for ``torch.load``.
        extra_globals: What further dotted names in the file resolve to. The file can call these.

    Raises:
        InputError: The file is missing or corrupt, or references any other global.
    """
    path = Path(filename).expanduser()
    if not path.is_file():
        raise InputError(f'{path}: no such checkpoint file')
    try:
        checkpoint = _unpickle(path, map_location, extra_globals or {})
    except Exception as error:  # a corrupt pickle can raise any exception
        if match := re.search(r'GLOBAL (\S+)', str(error)):
            raise InputError(f'{path}: refused, since loading it would run {match[1]}') from error
        raise InputError(f'{path}: not a PyTorch checkpoint, or a corrupt one') from error
    if not isinstance(checkpoint, dict):
        raise InputError(f'{path}: holds a {type(checkpoint).__name__}, not a state dict')
    _drop_non_mappings(checkpoint, 'meta', 'message_hub')
    meta = checkpoint.get('meta', {})
    _drop_non_mappings(meta, 'dataset_meta')
    meta.pop('config', None)  # ``Runner.resume`` would execute this text, which mmdet 2.x stored
    return checkpoint


def load_from_local(filename: str, map_location: Any = 'cpu') -> dict:
    """Load a local checkpoint. MMEngine logs the suffix of this name as the backend."""
    return load_checkpoint_file(filename, map_location)


def _load_url(
    url: str, model_dir: str | None = None, map_location: Any = 'cpu', **_: object
) -> dict:
    from torch import hub

    directory = Path(model_dir or Path(hub.get_dir(), 'checkpoints'))
    path = directory / Path(urlparse(url).path).name
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        hub.download_url_to_file(url, str(path))
    return load_checkpoint_file(path, map_location)


def use_safe_loader() -> None:
    """Route MMEngine's local and downloaded checkpoints through :func:`load_checkpoint_file`."""
    from mmengine.runner import checkpoint

    checkpoint.CheckpointLoader.register_scheme('', load_from_local, force=True)
    checkpoint.load_url = _load_url


def patch_checkpoint_saving() -> None:
    """Save atomically: after a better validation, MMEngine rewrites the file that resumes a run."""
    from mmengine.runner import runner, save_checkpoint

    from ..files import atomic_write

    def save_atomically(checkpoint: dict, filename: str, *args: object, **kwargs: object) -> None:
        if '://' in str(filename):
            return save_checkpoint(checkpoint, filename, *args, **kwargs)
        with atomic_write(Path(filename)) as temporary_path:
            save_checkpoint(checkpoint, str(temporary_path), *args, **kwargs)

    runner.save_checkpoint = save_atomically
