"""Records which files a report wrote, so that no other file is replaced or deleted."""

from collections.abc import Collection, Mapping
from pathlib import Path

from ..errors import InputError
from ..files import write_bytes

_MANIFEST_FILENAME = '.mmdet_sar_adv.outputs'
_OPTIONAL_FILENAMES = (
    'objects.npz',
    'objects.csv',
    'objects.geojson',
    'images.csv',
    'thresholds.csv',
)
# What the releases without a manifest wrote.
_UNLISTED_NAMES = {
    'report.html',
    *(f'{stem}.{suffix}' for stem in ('results', 'comparison') for suffix in ('csv', 'md', 'tex')),
    *(
        f'plots/{stem}.{suffix}'
        for stem in (
            'accuracy-against-budget',
            'corruptions',
            'precision-recall',
            'what-went-wrong',
        )
        for suffix in ('png', 'pdf')
    ),
}


def _read_manifest(directory: Path) -> set[str]:
    if not (path := directory / _MANIFEST_FILENAME).is_file():
        return set(_UNLISTED_NAMES)
    return set(path.read_bytes().decode(errors='replace').splitlines())


def _write_manifest(directory: Path, names: Collection[str]) -> None:
    write_bytes(directory / _MANIFEST_FILENAME, '\n'.join([*sorted(names), '']).encode())


def require_replaceable(directory: Path, names: Collection[str] = _OPTIONAL_FILENAMES) -> None:
    """Raise ``InputError`` if one of ``names`` exists in ``directory``, and no report wrote it."""
    for name in sorted(set(names) - _read_manifest(directory)):
        if (directory / name).exists():
            raise InputError(
                f'{directory / name} is not recorded as an output of this report, and nothing is '
                'overwritten: move it elsewhere'
            )


def write_outputs(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write ``files``, by relative path. Nothing is written if one would replace a user's file."""
    changed = {
        name: data
        for name, data in files.items()
        if not ((path := directory / name).is_file() and path.read_bytes() == data)
    }
    require_replaceable(directory, changed)
    _write_manifest(directory, {*_read_manifest(directory), *files})
    for name, data in changed.items():
        write_bytes(directory / name, data)


def remove_stale_outputs(directory: Path, current_names: Collection[str]) -> None:
    """Delete the recorded outputs that are not among ``current_names``."""
    stale_names = _read_manifest(directory) - set(current_names)
    for path in [*directory.glob('plots/*'), *map(directory.joinpath, _OPTIONAL_FILENAMES)]:
        if path.relative_to(directory).as_posix() in stale_names:
            path.unlink(missing_ok=True)
    _write_manifest(directory, current_names)
