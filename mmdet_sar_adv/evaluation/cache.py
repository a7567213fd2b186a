"""Per-image results under ``OUT/work``, from which a run resumes."""

import io
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..errors import InputError
from ..files import find_unused_path, write_bytes, write_json
from ..reporting.results import translate_format_errors
from ..structures import Detections
from ..version import __version__
from .conditions import CLEAN, Condition

_KEY_FILENAME = 'inputs.json'
_DETECTION_KEYS = ('boxes', 'scores', 'labels')
# The npz key of each field of ``ImageResult``. An absent key gives the field's default.
_FIELD_KEYS = dict(
    mean_squared_errors='squared_errors',
    clean_mean_square='energy',
    seconds='seconds',
    query_count='queries',
    invalid_gradient='dead_gradient',
    detected_as_adversarial='flagged',
    perturbation_indices='change_indices',
    precision='precision',
    effective_eps='effective_eps',
    shared_channels='shared_channels',
    skipped_stages='skipped_stages',
    markers='markers',
)


def _encode_perturbation(perturbation: np.ndarray, index: int) -> dict[str, np.ndarray]:
    """Store a small integer range as bit planes, which on noise is far faster than deflate."""
    if perturbation.dtype == np.int16:
        minimum, maximum = int(perturbation.min()), int(perturbation.max())
        if (bit_count := (maximum - minimum).bit_length()) <= 8:
            values = (perturbation - minimum).astype(np.uint8).ravel()
            planes = [np.packbits(values & (1 << bit)) for bit in range(max(1, bit_count))]
            layout = np.array([minimum, *perturbation.shape])
            return {f'bit_planes{index}': np.array(planes), f'bit_layout{index}': layout}
    return {f'change{index}': perturbation}


def _decode_perturbation(arrays: Mapping[str, np.ndarray], index: int) -> np.ndarray:
    if f'bit_planes{index}' not in arrays:
        return arrays[f'change{index}']
    minimum, *shape = arrays[f'bit_layout{index}'].tolist()
    values = np.full(prod(shape), minimum, np.int16)
    for bit, plane in enumerate(arrays[f'bit_planes{index}']):
        values += np.unpackbits(plane, count=values.size) << bit
    return values.reshape(shape)


@dataclass
class ImageResult:
    """One condition on one image. The last five attributes are those of ``AttackResult``.

    Attributes:
        detections: The detections on each candidate image.
        mean_squared_errors: Each candidate's mean squared perturbation, in squared grey levels.
        clean_mean_square: The mean square of the clean pixels.
        seconds: The image's part of the attack time.
        query_count: The queries of a black-box attack.
        invalid_gradient: Whether the gradient was zero or NaN.
        penultimate_detections: The detections before the attack's last step, if recorded.
        detected_as_adversarial: A defence's decision on each candidate, if there is a defence.
        perturbation_indices: For each candidate, the index of its stored perturbation.
    """

    detections: list[Detections]
    mean_squared_errors: list[float]
    clean_mean_square: float
    seconds: float
    query_count: int
    invalid_gradient: bool
    penultimate_detections: Detections | None = None
    detected_as_adversarial: Sequence[bool] = ()
    perturbation_indices: Sequence[int] = ()
    precision: str | None = None
    effective_eps: float | None = None
    shared_channels: bool | None = None
    skipped_stages: Sequence[str] = ()
    markers: Sequence[Sequence[float]] | np.ndarray | None = None

    def to_npz(self, perturbations: Mapping[int, np.ndarray]) -> bytes:
        """Serialise the result with the perturbations that ``perturbation_indices`` refers to."""
        arrays = {key: getattr(self, name) for name, key in _FIELD_KEYS.items()}
        for suffix, detections in [
            *enumerate(self.detections),
            ('_earlier', self.penultimate_detections),
        ]:
            arrays |= zip(
                [f'{key}{suffix}' for key in _DETECTION_KEYS], detections or (), strict=False
            )
        for index, perturbation in perturbations.items():
            arrays |= _encode_perturbation(perturbation, index)
        save = np.savez_compressed if 'change0' in arrays else np.savez
        save(buffer := io.BytesIO(), **{k: v for k, v in arrays.items() if v is not None})
        return buffer.getvalue()

    @classmethod
    def from_npz(cls, arrays: Mapping[str, np.ndarray]) -> 'ImageResult':
        """Read what :meth:`to_npz` or an earlier release wrote."""

        def read_detections(suffix: object) -> Detections:
            return Detections(*(arrays[f'{key}{suffix}'] for key in _DETECTION_KEYS))

        keys = set(arrays)
        values = {name: arrays[key].tolist() for name, key in _FIELD_KEYS.items() if key in keys}
        if 'boxes_earlier' in keys:
            values['penultimate_detections'] = read_detections('_earlier')
        return cls([*map(read_detections, range(len(values['mean_squared_errors'])))], **values)


class ResultCache:
    """The files under ``output_directory/work``. The caller locks ``output_directory``.

    Args:
        output_directory: The run's directory.
        cache_key: What all results depend on. A directory with another key is refused.
        report_names: Further entries of ``output_directory`` that the run writes.
    """

    def __init__(
        self, output_directory: Path, cache_key: dict, report_names: Sequence[str] = ()
    ) -> None:
        self._root = output_directory / 'work'
        # A marker file records that these entries were written by a run, not by the user.
        markers = {_KEY_FILENAME: ('results.json', 'images'), 'report': report_names}
        for marker, names in markers.items():
            for path in (
                () if (self._root / marker).exists() else map(output_directory.joinpath, names)
            ):
                if path.exists():
                    raise InputError(
                        f'{path} exists, and nothing is overwritten: choose another --out'
                    )
        if (stored_key := self._read_key('')) is None:  # the package version is only informative
            write_json(self._root / _KEY_FILENAME, dict(cache_key, version=__version__))
        else:
            self._require_same_key('results', stored_key, cache_key)
        write_bytes(self._root / 'report', b'')

    @staticmethod
    def list_clean_keys(output_directory: Path) -> set[str]:
        """Return the keys of the images that have a cached clean result."""
        root = output_directory / 'work' / CLEAN.directory_name
        return {path.relative_to(root).as_posix()[:-4] for path in root.rglob('[!.]*.npz')}

    def _read_key(self, directory_name: str) -> dict | None:
        """Return the stored key, or None if the directory holds no result."""
        path = self._root / directory_name / _KEY_FILENAME
        if not any(path.parent.rglob('*.npz')):
            return None
        if not path.is_file():
            raise InputError(f'{path} is missing, so the cache is unusable: choose another --out')
        with translate_format_errors(path):
            return dict(json.loads(path.read_bytes()))

    def _require_same_key(self, name: str, stored_key: dict, key: dict) -> None:
        key = json.loads(json.dumps(key, default=repr))
        changed = [
            k for k in stored_key | key if k != 'version' and stored_key.get(k) != key.get(k)
        ]
        if changed:
            raise InputError(
                f'{self._root.parent} holds {name} made with another {" and ".join(changed)}. '
                'Nothing is reused or overwritten: choose another --out'
            )

    def register(self, condition: Condition, image_keys: Sequence[str]) -> int | None:
        """Record a condition's cache key, and return the algorithm version of its images.

        A complete row of another algorithm version is reused if its images are stored. Any other
        moves to ``work/superseded``, so that the images of one row always have one version.

        Raises:
            InputError: The cached row was made with other settings.
        """
        name, key = condition.directory_name, condition.get_cache_key()
        if key and (stored_key := self._read_key(name)) is not None:
            with translate_format_errors(self._root / name / _KEY_FILENAME):
                stored_key = condition.upgrade_cache_key(stored_key)
            self._require_same_key(name, stored_key, key)
            is_reusable = condition.stores_perturbations and all(
                self.contains(condition, image_key) for image_key in image_keys
            )
            if is_reusable or stored_key['version'] == key['version']:
                return stored_key['version']
            backup_path = find_unused_path(self._root / 'superseded' / name)
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            (self._root / name).rename(backup_path)
        if key:
            write_json(self._root / name / _KEY_FILENAME, json.loads(json.dumps(key, default=repr)))
        return key.get('version')

    def _get_path(self, condition: Condition, image_key: str) -> Path:
        return self._root / condition.directory_name / f'{image_key}.npz'

    def contains(self, condition: Condition, image_key: str) -> bool:
        """Return whether the image has a cached result."""
        return self._get_path(condition, image_key).exists()

    def save(self, condition: Condition, image_key: str, data: bytes) -> None:
        """Store the output of :meth:`ImageResult.to_npz`."""
        write_bytes(self._get_path(condition, image_key), data)

    @contextmanager
    def _open(self, condition: Condition, image_key: str) -> Iterator[Mapping[str, np.ndarray]]:
        path = self._get_path(condition, image_key)
        try:
            with path.open('rb') as file, np.load(file) as arrays:
                yield arrays
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError, zlib.error) as error:
            raise InputError(f'{path}: damaged. Delete it, and it is computed again') from error

    def load(self, condition: Condition, image_key: str) -> ImageResult:
        """Return the image's cached result."""
        with self._open(condition, image_key) as arrays:
            return ImageResult.from_npz(arrays)

    def load_perturbation(self, condition: Condition, image_key: str, candidate: int) -> np.ndarray:
        """Return the argument of ``Scene.apply_perturbation`` for one candidate."""
        with self._open(condition, image_key) as arrays:
            index = arrays['change_indices'][candidate] if 'change_indices' in arrays else candidate
            return _decode_perturbation(arrays, index)
