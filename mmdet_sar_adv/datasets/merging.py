"""Reconciles annotations that describe the same images."""

import filecmp
import functools
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from ..errors import InputError
from .record import AnnotationIndex, Record, get_class_key
from .split_names import are_disjoint_splits, infer_split_name, split_words

COMPARED_RECORD_COUNT = 20
# Annotations outside any split take precedence, then those of the main splits.
_SPLIT_RANKS = {'': 0, **dict.fromkeys(('train', 'trainval', 'val', 'valid', 'test'), 1)}


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file."""
    digest = hashlib.sha256()
    with open(path, 'rb') as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def require_one_image(annotation: Path, images: Sequence[Path], remedy: str) -> Path:
    """Return the first candidate image of an annotation, provided that the others are copies."""
    for other in images[1:]:
        if not filecmp.cmp(images[0], other, shallow=False):
            raise InputError(f'{annotation} matches both {images[0]} and {other}. {remedy}')
    return images[0]


def identify_copies(splits: Iterable[Sequence[Record]]) -> None:
    """Set ``identity`` of each record whose image has the stem and bytes of an earlier split's.

    Only files that share a stem are hashed, each once.
    """
    splits = [[record for record in records if not record.error] for records in splits]
    paths = {record.image for records in splits for record in records}
    stem_counts, get_digest = (
        Counter(p.stem.lower() for p in paths),
        functools.cache(compute_sha256),
    )
    identities: dict[Path, Path] = {}
    originals: dict[tuple[str, str], Path] = {}
    for records in splits:
        added = {}
        for record in records:
            if stem_counts[stem := record.image.stem.lower()] > 1:
                key = stem, get_digest(record.image)
                original = originals.get(key, record.image)
                record.identity = added[key] = identities.setdefault(record.image, original)
        originals.update(added)


def _list_objects(record: Record) -> list[tuple]:
    return sorted(
        (get_class_key(box.class_name), box.corners, box.is_crowd) for box in record.boxes
    )


def merge_splits(splits: Mapping[str, Sequence[Record]]) -> list[Record]:
    """Return one record for each image of ``splits``, in order of first occurrence.

    An image to which splits of equal precedence give different boxes gets a record with an error.
    """
    merged: dict[Path, tuple[int, Record]] = {}
    for name, records in splits.items():
        rank = _SPLIT_RANKS.get(name, 2)
        for record in records:
            kept_rank, kept = merged.setdefault(record.identity, (rank, record))
            if rank > kept_rank or kept is record:
                continue
            if rank < kept_rank or record.error:
                merged[record.identity] = rank, record
            elif not kept.error and _list_objects(kept) != _list_objects(record):
                error = (
                    f'{kept.source} and {record.source} give different boxes for {kept.image}. '
                    'Select one split with --split, or remove the outdated annotation'
                )
                merged[record.identity] = rank, Record(record.identity, [], error=error)
    return [record for _, record in merged.values()]


def add_split_aliases(index: AnnotationIndex, paths: Mapping[str, Path]) -> None:
    """Define ``test`` from the splits called ``all_test`` or ``shipTest``, and so on.

    A name with two splits, such as ``ssdd_train_no_test_copies``, defines neither.

    Args:
        index: The index to extend. Splits that it already has are not replaced.
        paths: The relative path, without a suffix, of the file that defines each split.
    """
    parts: dict[str, dict[str, list[Record]]] = defaultdict(dict)
    for name, path in paths.items():
        words = [infer_split_name(Path(word)) for word in split_words(Path(name))]
        is_mixed = any(are_disjoint_splits(*pair) for pair in combinations(words, 2))
        if not is_mixed and not name.startswith(('train', 'val', 'test')):
            parts[infer_split_name(path)][name] = index.splits[name]
    for alias, splits in parts.items():
        if alias and alias not in index.splits:
            index.splits[alias] = merge_splits(splits)


def select_annotation_set(root: Path, candidates: Mapping[Path, Sequence[Record]]) -> Path:
    """Select the horizontal boxes from several annotation sets of the same images.

    Args:
        root: The data directory.
        candidates: Some records of each set, by the set's file or directory.

    Raises:
        InputError: The sets annotate different images, or not exactly one has horizontal boxes.
    """
    images, horizontal, directories = [], [], []
    for location, records in candidates.items():
        valid = [record for record in records if not record.error]
        paths = sorted((record.image for record in valid), key=lambda path: path.name)
        images.append(set(map(compute_sha256, paths[:COMPARED_RECORD_COUNT])))
        directories.append(Path(os.path.commonpath([location, *(path.parent for path in paths)])))
        if {box.is_derived for record in valid for box in record.boxes} == {False}:
            horizontal.append(location)
    if len(horizontal) == 1 and set.intersection(*images):
        return horizontal[0]
    distinct = set(directories)
    if len(distinct) == len(directories) and all(distinct.isdisjoint(d.parents) for d in distinct):
        names = ', '.join(map(str, directories))
        raise InputError(f'{root} contains several datasets. Set --data to one of: {names}')
    raise InputError(
        f'{root} contains several annotation sets: {", ".join(map(str, candidates))}. '
        'Keep one: move the others away, or start their names with a dot'
    )
