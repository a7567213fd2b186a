"""Selects splits, derives those that a dataset does not define, and finds copies across splits."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .merging import compute_sha256, merge_splits
from .record import AnnotationIndex, Record

TRAINING_FINGERPRINTS_KEY = 'folders_without_lists'  # stored in a checkpoint's message hub
_SSDD_IMAGE_COUNT = 1160
# The NAA paper's splits, as start and end fractions of the distinct images.
_NAA_SPLITS = dict(naa_train=(0, 0.5), naa_test=(0.5, 0.7), naa_untouched=(0.7, 1))
_DERIVED_SPLITS = ('all', 'test_quarter', 'holdout', 'train_minus_holdout', *_NAA_SPLITS)


def _log(message: str) -> None:
    from mmengine.logging import print_log  # ``inspect`` imports this module without MMEngine

    print_log(message, 'current')


def find_duplicate_files(paths: Sequence[Path], originals: Sequence[Path]) -> list[Path]:
    """Return the ``paths`` whose content equals that of one of ``originals``."""
    originals_by_size = defaultdict(list)
    for original in originals:
        originals_by_size[original.stat().st_size].append(original)
    # Uncompressed images often share one size, so the originals of a size are hashed only once.
    digests_by_size: dict[int, set[str]] = {}
    duplicates = []
    for path in paths:
        if (size := path.stat().st_size) in originals_by_size:
            if size not in digests_by_size:
                digests_by_size[size] = set(map(compute_sha256, originals_by_size[size]))
            if compute_sha256(path) in digests_by_size[size]:
                duplicates.append(path)
    return duplicates


def _require_valid_records(records: list[Record]) -> list[Record]:
    if errors := [record.error for record in records if record.error]:
        suffix = f' ({len(errors) - 1} more: run "mmdet-sar-adv inspect")' * (len(errors) > 1)
        raise InputError(errors[0] + suffix)
    return records


def _exclude_records(records: Sequence[Record], excluded: Sequence[Record]) -> list[Record]:
    identities = {record.identity for record in excluded}
    return [record for record in records if record.identity not in identities]


def _sample_by_hash(
    records: list[Record], start: float, end: float, seed: int | None = None
) -> list[Record]:
    """Return the records between two fractions of the order of their content hashes.

    Copies of an image stay together, and every machine selects the same images.
    """
    keys = [compute_sha256(record.image) for record in _require_valid_records(records)]
    if seed is not None:
        keys = [hashlib.sha256(f'{seed} {key}'.encode()).hexdigest() for key in keys]
    distinct = sorted(set(keys))
    selected = set(distinct[round(start * len(distinct)) : max(1, round(end * len(distinct)))])
    return [record for record, key in zip(records, keys, strict=True) if key in selected]


def _is_ssdd(records: Sequence[Record]) -> bool:
    return all(
        re.fullmatch(r'\d{6}', record.image.stem)
        and int(record.image.stem) <= _SSDD_IMAGE_COUNT
        and all(box.class_name.lower() in ('ship', '0') for box in record.boxes)
        for record in records
    )


def get_listed_test_records(index: AnnotationIndex) -> list[Record]:
    """Return the split ``test``, else its parts, else ``val``, else the complement of ``train``."""
    splits = {name: records for name, records in index.splits.items() if records}
    for prefix in ('test', 'val'):
        if prefix in splits:
            return splits[prefix]
        if parts := {name: splits[name] for name in splits if name.startswith(prefix)}:
            return merge_splits(parts)
    train = [record for name in splits if name.startswith('train') for record in splits[name]]
    return _exclude_records(index.records, train) if train else []


def compute_dataset_fingerprint(index: AnnotationIndex) -> str:
    """Return a hash of the image file names, which identifies a dataset wherever it is stored."""
    names = sorted(record.image.name for record in index.records)
    return hashlib.sha256(repr(names).encode()).hexdigest()[:16]


def _complete_splits(index: AnnotationIndex) -> dict[str, list[Record]]:
    """Return ``index.splits`` with both ``train`` and ``test``."""
    splits, test = index.splits, get_listed_test_records(index)
    if (train := splits.get('train') or splits.get('trainval')) or test:
        if test and not splits.get('test'):
            _log(f"No split is named 'test': using {len(test)} other images")
    else:
        test = [record for record in index.records if record.image.stem.endswith(('1', '9'))]
        message = "using SSDD's rule that numbers ending in 1 or 9 are the test set"
        if not (_is_ssdd(index.records) and 0 < len(test) < len(index.records)):
            test = _sample_by_hash(index.records, 0, 0.2)
            message = f'selected {len(test)} of {len(index.records)} images for testing, by hash'
        _log(f'No split lists: {message}')
    return {**splits, 'train': train or _exclude_records(index.records, test), 'test': test}


def get_default_test_split(index: AnnotationIndex, training_fingerprints: Sequence[str]) -> str:
    """Return ``'all'`` for a dataset without a test split, unless the model was trained on it.

    Args:
        index: The dataset.
        training_fingerprints: :func:`compute_dataset_fingerprint` of each dataset without a test
            split that the model was trained on.
    """
    is_full_ssdd = len(index.records) > 0.9 * _SSDD_IMAGE_COUNT and _is_ssdd(index.records)
    is_training_dataset = compute_dataset_fingerprint(index) in training_fingerprints
    if is_full_ssdd or is_training_dataset or get_listed_test_records(index):
        return 'test'
    _log(f'No split lists: using all {len(index.records)} images')
    return 'all'


def select_split(
    index: AnnotationIndex, split: str, root: Path, drop_test_copies: bool = True, seed: int = 0
) -> list[Record]:
    """Return the records of a split that the dataset defines, or else of a derived one.

    Args:
        index: The dataset.
        split: The name of the split, in any letter case.
        root: The data directory, for error messages.
        drop_test_copies: Whether to exclude copies of test images from training splits.
        seed: Selects the images of the NAA paper's splits.

    Raises:
        InputError: The split is unknown or empty, or contains an invalid record.
    """
    name, splits = split.lower(), index.splits
    is_derived = name in _DERIVED_SPLITS and name not in splits
    if is_derived and name == 'all':
        return _require_valid_records(index.records)
    if is_derived and name == 'test_quarter':
        return sorted(select_split(index, 'test', root), key=lambda r: r.image.name)[::4]
    if is_derived and name in _NAA_SPLITS:
        return _sample_by_hash(index.records, *_NAA_SPLITS[name], seed)
    is_training = is_derived or name.startswith('train')
    if is_training or not splits.get(name):
        splits = _complete_splits(index)
    if not is_derived and name not in splits:
        names = ', '.join(dict.fromkeys([*splits, *_DERIVED_SPLITS]))
        raise InputError(f'{root} has no split {split!r}. It has: {names}')

    records = _require_valid_records(splits['train' if is_derived else name])
    if drop_test_copies and is_training:
        test_images = [record.image for record in splits['test'] if not record.error]
        if copies := set(find_duplicate_files([record.image for record in records], test_images)):
            message = f'Dropped {len(copies)} of {len(records)} training images'
            _log(f'{message} that are copies of test images')
            records = [record for record in records if record.image not in copies]
    if is_derived:
        holdout = _sample_by_hash(records, 0, 0.1)
        records = holdout if name == 'holdout' else _exclude_records(records, holdout)
    if not records:
        raise InputError(f'{root}: the split {split!r} has no images')
    return records
