"""Protection of the checkpoints in a work directory, and resuming after the directory moved."""

import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PureWindowsPath

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..errors import InputError
from ..files import lock_directory

_RANK_VARIABLES = dict(pytorch='RANK', slurm='SLURM_PROCID', mpi='OMPI_COMM_WORLD_RANK')


def lock_work_directory(cfg: Config) -> AbstractContextManager[None]:
    """Return a context that locks ``cfg.work_dir`` on rank 0. It needs no process group."""
    rank = os.environ.get(_RANK_VARIABLES.get(cfg.get('launcher'), ''), '0')
    return lock_directory(Path(cfg.work_dir)) if rank == '0' else nullcontext()


def _get_checkpoint_hook_config(cfg: Config) -> dict:
    return (cfg.get('default_hooks') or {}).get('checkpoint') or {}


def _get_checkpoint_directory(cfg: Config) -> Path:
    """Return the directory that ``CheckpointHook`` writes to."""
    work_directory = Path(cfg.work_dir).absolute()
    output_directory = _get_checkpoint_hook_config(cfg).get('out_dir')
    if output_directory in (None, str(work_directory)):
        return work_directory
    return Path(output_directory, work_directory.name)


def _relocate(path: str, directory: Path) -> Path:
    return directory / PureWindowsPath(path).name  # splits at both kinds of separator


def resolve_resume_checkpoint(cfg: Config) -> None:
    """Set ``cfg.load_from`` to the checkpoint to resume, and protect all other runs' checkpoints.

    ``resume=True`` without ``load_from`` resumes the checkpoint that ``last_checkpoint`` names.
    ``resume='auto'`` does too, and starts from ``load_from`` while there is no checkpoint yet.

    Raises:
        InputError: Training would overwrite checkpoints that it does not resume.
    """
    directory, pointer = _get_checkpoint_directory(cfg), Path(cfg.work_dir, 'last_checkpoint')
    template = _get_checkpoint_hook_config(cfg).get('filename_tmpl') or 'epoch_{}.pth'
    patterns = {'epoch_*.pth', 'iter_*.pth', 'best_*.pth', re.sub(r'\{.*?\}', '*', template)}
    existing = sorted(path for pattern in patterns for path in directory.glob(pattern))
    if cfg.get('resume') == 'auto' or (cfg.get('resume') and not cfg.get('load_from')):
        # A run that was killed while it wrote ``last_checkpoint`` leaves the file empty.
        stored_path = pointer.read_text().strip() if pointer.exists() else ''
        cfg.resume = bool(stored_path)
        if stored_path:
            local_path = _relocate(stored_path, directory)
            cfg.load_from = str(local_path) if local_path.exists() else stored_path
            return
    elif cfg.get('resume') and Path(cfg.load_from).parent.resolve() == directory.resolve():
        return
    if existing or pointer.exists():
        flag = '--resume' if pointer.exists() and pointer.stat().st_size else '--resume CHECKPOINT'
        raise InputError(
            f'{cfg.work_dir} holds checkpoints, such as {(existing or [pointer])[-1].name}: '
            f'pass {flag} to continue that run, or choose another --work-dir'
        )


class CheckpointRelocationHook(Hook):
    """Points the paths in a resumed message hub at the current checkpoint directory.

    ``CheckpointHook`` deletes the previous best checkpoint by its stored path. After a move it
    would leave that file behind, and after a copy it would delete the original.
    """

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        """Rewrite ``best_ckpt*`` and ``last_ckpt`` in ``checkpoint``."""
        runtime_info = checkpoint.get('message_hub', {}).get('runtime_info', {})
        for key, path in runtime_info.items():
            if key.startswith(('best_ckpt', 'last_ckpt')) and path and '://' not in path:
                runtime_info[key] = str(_relocate(path, _get_checkpoint_directory(runner.cfg)))
