"""Pairing, splits and duplicates for the formats with one annotation file for each image."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError
from ..merging import (
    COMPARED_RECORD_COUNT,
    add_split_aliases,
    identify_copies,
    merge_splits,
    require_one_image,
    select_annotation_set,
)
from ..record import AnnotationIndex, Record
from ..split_names import SPLIT_WORD, are_disjoint_splits, infer_split_name, split_words
from ..tree import DirectoryIndex
from .split_lists import find_split_lists, is_list_name, parse_list_entry, read_split_list
from .text import read_lines

METADATA_STEM = re.compile(r'notes|readme.*|licen[cs]e|.*\.aux')
_CLASS_LIST_STEMS = ('classes', 'label', 'labels', 'obj')
_ANNOTATION_DIRECTORY_NAMES = ('annotations', 'labels', 'labeltxt')
_IMAGE_DIRECTORY_WORD = re.compile(r'(jpe?g|png)?(images?|imgs?)')

FilesByDirectory = dict[Path, list[Path]]


def find_annotation_directories(
    tree: DirectoryIndex, suffix: str, has_format: Callable[[Path, Sequence[Path]], bool]
) -> FilesByDirectory:
    """Return the ``suffix`` annotation files of the directories that ``has_format`` accepts."""

    def is_annotation(path: Path) -> bool:
        stem = path.stem.lower()
        is_list = stem in _CLASS_LIST_STEMS or (stem[-1].isalpha() and is_list_name(path.stem))
        return stem in tree.images or not (is_list or METADATA_STEM.fullmatch(stem))

    directories = {}
    for directory in tree.directories:
        paths = tree.list_files(directory, suffix)
        has_images = any(path.stem.lower() in tree.images for path in paths)
        if has_images or directory.name.lower() in _ANNOTATION_DIRECTORY_NAMES:
            directories[directory] = list(filter(is_annotation, paths))
    return {each: paths for each, paths in directories.items() if paths and has_format(each, paths)}


def _get_stems(paths: Sequence[Path]) -> set[str]:
    return {path.stem.lower() for path in paths}


def _get_base_directory(directory: Path) -> Path:
    """Return ``Annotations`` for ``Annotations_test``."""
    return directory.parent / directory.name.partition('_')[0]


@functools.lru_cache(maxsize=4096)
def _score_directory_match(annotations: Path, images: Path) -> tuple[int, ...]:
    """Return a sort key that is highest for the image directory of an annotation directory."""
    common = Path(os.path.commonpath([annotations, images]))
    annotation_words, image_words = (
        set(split_words(directory.relative_to(common))) for directory in (annotations, images)
    )
    is_conventional = any(map(_IMAGE_DIRECTORY_WORD.fullmatch, image_words))
    shared_count = len(annotation_words & image_words)
    return len(common.parts), shared_count, is_conventional, shared_count - len(image_words)


@dataclass
class SidecarReader:
    """Builds the index of a format that has one annotation file for each image.

    Attributes:
        tree: The data directory.
        layout: The name of the format.
        parse_record: Parses an annotation file, given its path and the path of its image.
        read_image_name: Returns the image file name that an annotation file states. It is used
            only if the file's own stem identifies no single image.
        allows_missing_files: Whether an image without an annotation file has no objects.
    """

    tree: DirectoryIndex
    layout: str
    parse_record: Callable[[Path, Path], Record]
    read_image_name: Callable[[Path], str] = lambda path: ''
    allows_missing_files: bool = False

    def _infer_split(self, directory: Path) -> str:
        return infer_split_name(directory.relative_to(self.tree.root))

    def _find_image(self, annotation: Path, split: str) -> Path:
        directory, stem = annotation.parent, annotation.stem.lower()
        if stem not in self.tree.images:
            stem = parse_list_entry(self.tree, self.read_image_name(annotation))[1]
        images = self.tree.find_images(stem, directory, [n.lower() for n in directory.parts])
        if split:  # an image of this name in another split is another image
            images = [
                p for p in images if not are_disjoint_splits(split, self._infer_split(p.parent))
            ]
        if not images:
            raise InputError(f'{annotation}: its image is missing')
        if len(images) > 1:
            best_score = max(_score_directory_match(directory, path.parent) for path in images)
            images = [
                p for p in images if _score_directory_match(directory, p.parent) == best_score
            ]
        if len(images) > 1:
            suffix = Path(self.read_image_name(annotation)).suffix.lower()
            images = [path for path in images if path.suffix.lower() == suffix] or images
        remedy = 'Keep one: move the other away, or start the name of its directory with a dot'
        return require_one_image(annotation, images, remedy)

    def _read_record(self, annotation: Path, split: str) -> Record:
        image = annotation
        try:
            record = self.parse_record(annotation, image := self._find_image(annotation, split))
        except InputError as error:
            record = Record(image, [], error=str(error))
        record.source = annotation
        return record

    def _is_listed(self, directories: FilesByDirectory) -> bool:
        """Return whether the first line of a split list names one of the annotation files."""
        lists = find_split_lists(self.tree, directories).values()
        lines = (next(read_lines(path), (0, ''))[1] for path in lists)
        stems = set().union(*map(_get_stems, directories.values()))
        return any(parse_list_entry(self.tree, line)[1] in stems for line in lines)

    def _select_dataset(
        self, directories: FilesByDirectory, declared: Collection[Path]
    ) -> FilesByDirectory:
        """Group the directories whose paths differ only in split names, and select one group."""
        groups: dict[str, FilesByDirectory] = defaultdict(dict)
        get_stems = functools.cache(lambda directory: _get_stems(directories.get(directory, [])))
        for directory, paths in directories.items():
            base = _get_base_directory(directory)
            is_subset = base != directory and get_stems(directory) <= get_stems(base)
            words = split_words((base if is_subset else directory).relative_to(self.tree.root))
            groups['_'.join(w for w in words if not SPLIT_WORD.fullmatch(w))][directory] = paths
        if selected := [g for g in groups.values() if any(each in declared for each in g)]:
            return {each: paths for group in selected for each, paths in group.items()}

        # The official SSDD download contains three releases of the same images.
        candidates = [group for key, group in groups.items() if 'bbox_ssdd' in key]
        candidates = candidates or list(groups.values())
        if len(candidates) > 1 and len({next(iter(group)).parent for group in candidates}) == 1:
            # LS-SSDD annotates both scenes and sub-images, and lists the sub-images.
            candidates = list(filter(self._is_listed, candidates)) or candidates
        if len(candidates) == 1:
            return candidates[0]
        locations = {Path(os.path.commonpath(list(group))): group for group in candidates}
        if len(locations) < len(candidates):
            locations = {next(iter(group)): group for group in candidates}
        samples = {
            location: [
                self._read_record(path, self._infer_split(directory))
                for directory, paths in group.items()
                for path in paths[:COMPARED_RECORD_COUNT]
            ]
            for location, group in locations.items()
        }
        return locations[select_annotation_set(self.tree.root, samples)]

    def read(
        self, directories: FilesByDirectory, declared: Collection[Path] = ()
    ) -> AnnotationIndex:
        """Read one dataset.

        Args:
            directories: The annotation files of this format.
            declared: Annotation directories that a metadata file assigns to the dataset.
        """
        directories = self._select_dataset(directories, declared)
        index = AnnotationIndex(self.layout, [])
        index.source_files = {path for paths in directories.values() for path in paths}
        for directory, paths in directories.items():
            split = self._infer_split(directory)
            if not split and _get_base_directory(directory) in directories:
                split = directory.name.lower().partition('_')[2]
            index.splits.setdefault(split, []).extend(self._read_record(p, split) for p in paths)
        empty_records = self._add_empty_records(index) if self.allows_missing_files else []
        identify_copies(index.splits.values())
        if empty_records:
            annotated = {r.identity for split in index.splits.values() for r in split if r.source}
            index.assumed_empty = [r.image for r in empty_records if r.identity not in annotated]
            for records in index.splits.values():
                records[:] = [r for r in records if r.source or r.identity not in annotated]
        index.records = sorted(merge_splits(index.splits), key=lambda r: not (r.source or r.error))
        self._add_listed_splits(index, directories)
        return index

    def _add_empty_records(self, index: AnnotationIndex) -> list[Record]:
        """Add a record for each image without an annotation file beside annotated images."""
        paired = [(r.image, split) for split, records in index.splits.items() for r in records]
        known = {(image.parent, image.stem.lower()) for image, _ in paired}
        directory_splits: dict[Path, str] = {}
        for image, split in paired:
            if image not in index.source_files:  # the placeholder for a missing image
                directory_splits.setdefault(image.parent, split)
        empty_records = []
        for directory, split in directory_splits.items():
            for image in self.tree.list_images(directory):
                if (directory, image.stem.lower()) not in known:
                    empty_records.append(record := Record(image, []))
                    index.splits[split].append(record)
        return empty_records

    def _add_listed_splits(self, index: AnnotationIndex, directories: FilesByDirectory) -> None:
        records_by_image = index.map_images_to_records()
        index.splits.pop('', None)
        if not index.splits:  # the images may be in split directories, and the annotations not
            for record in index.records:
                if split := self._infer_split(record.image.parent):
                    index.splits.setdefault(split, []).append(record)
        list_names = {}
        for name, path in find_split_lists(self.tree, directories).items():
            records = read_split_list(self.tree, path, records_by_image)
            # Outside ImageSets/Main, a test_log.txt that names no image is not a split list.
            if path.parent.name.lower() == 'main' or not all(record.error for record in records):
                index.splits[name], list_names[name] = records, Path(path.stem)
                index.source_files.add(path)
        add_split_aliases(index, list_names)
