"""Atomic writes and locks for output files and directories."""

import itertools
import json
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

LOCK_FILENAME = '.mmdet_sar_adv.lock'
STAGING_DIRECTORY_NAME = '.mmdet_sar_adv.partial'
_STAGING_COMPLETE_FILENAME = '.complete'


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block raises no exception.

    Raises:
        InputError: The file cannot be written.
    """
    temporary_path = path.with_name(f'.{os.getpid()}-{threading.get_native_id()}-{path.name}')
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f'{path}: cannot be written: {error.strerror or error}') from error
    finally:
        if temporary_path.is_file():
            temporary_path.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    """Write ``data`` to ``path`` atomically, creating parent directories."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(data)


def write_json(path: Path, value: object) -> None:
    """Write ``value`` to ``path`` atomically as strict JSON (no NaN or infinity)."""
    write_bytes(path, (json.dumps(value, indent=1, allow_nan=False) + '\n').encode())


def find_unused_path(path: Path) -> Path:
    """Return ``path``, or the first of ``path.1``, ``path.2``, ... that does not exist."""
    numbered = (path.with_name(f'{path.name}.{number}') for number in itertools.count(1))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())


def require_empty_directory(directory: Path) -> None:
    """Raise ``InputError`` unless ``directory`` is absent or holds no user data."""
    ignored_names = {LOCK_FILENAME, STAGING_DIRECTORY_NAME, 'lost+found'}  # the last: a mount point
    if directory.exists() and (
        not directory.is_dir() or set(os.listdir(directory)) - ignored_names
    ):
        raise InputError(
            f'{directory} is not empty, and nothing is overwritten: choose another --out'
        )


@contextmanager
def lock_directory(directory: Path, wait: bool = False) -> Iterator[None]:
    """Create ``directory`` and hold an exclusive lock on it. The lock is not reentrant.

    The operating system releases the lock when the process ends, so a killed run blocks no rerun.

    Raises:
        InputError: Another run holds the lock (unless ``wait``), or the directory is not writable.
    """
    from filelock import FileLock, Timeout  # imports asyncio, which would slow down --help

    lock = FileLock(directory / LOCK_FILENAME)
    try:
        directory.resolve().mkdir(parents=True, exist_ok=True)  # also a dangling link's target
        lock.acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise InputError(
            f'{directory} is locked by another run. Wait for it, or choose another output directory'
        ) from None
    except OSError as error:
        raise InputError(f'{directory}: cannot be written: {error.strerror or error}') from error
    try:
        yield
    finally:
        lock.release()


def _publish_staged_files(staging_directory: Path) -> None:
    """Move the entries up one level if they are complete, then delete ``staging_directory``."""
    marker = staging_directory / _STAGING_COMPLETE_FILENAME
    # Directories first: a file such as attack.json marks the output as finished.
    for path in sorted(staging_directory.iterdir(), key=Path.is_file) if marker.exists() else ():
        if path != marker and not (target := staging_directory.parent / path.name).exists():
            path.rename(target)
    shutil.rmtree(staging_directory)


@contextmanager
def atomic_write_directory(directory: Path) -> Iterator[Path]:
    """Lock the empty ``directory`` and yield a staging directory whose entries move into it.

    The staging directory lies inside ``directory``, which may therefore be a symbolic link or a
    mount point. That of a killed run is deleted first.

    Raises:
        InputError: ``directory`` is locked or not empty.
    """
    staging_directory = directory / STAGING_DIRECTORY_NAME
    if not staging_directory.exists():
        require_empty_directory(directory)  # before a lock file is created among a user's files
    with lock_directory(directory):
        if staging_directory.exists():
            _publish_staged_files(staging_directory)
        require_empty_directory(directory)
        staging_directory.mkdir()
        try:
            yield staging_directory
            require_empty_directory(directory)
            (staging_directory / _STAGING_COMPLETE_FILENAME).touch()
        finally:
            _publish_staged_files(staging_directory)
