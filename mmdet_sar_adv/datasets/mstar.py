"""MSTAR, and other chip datasets with one directory for each class."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS

from ..errors import InputError, check_number
from .base import DirectoryDataset
from .class_directories import find_chip_splits, find_split_directory, list_chips_by_class
from .images import read_image_size
from .instances import create_class_mismatch_error
from .tree import DirectoryIndex


def _sample_shots(paths: Sequence[Path], class_name: str, shots: int, seed: int) -> set[Path]:
    """Sample by a hash of each file name, so that every machine selects the same chips."""
    if shots > len(paths):
        raise InputError(f'shots={shots}, but {paths[0].parent} has {len(paths)} chips')

    def get_sort_key(path: Path) -> bytes:
        return hashlib.sha256(f'{seed}/{class_name}/{path.stem}'.casefold().encode()).digest()

    return set(sorted(paths, key=get_sort_key)[:shots])


@DATASETS.register_module()
class MSTARDataset(DirectoryDataset):
    """Reads ``<split>/<class>/<chip>``. Each chip has one box, which covers the full image.

    Args:
        data_root: The dataset directory, or any directory above it that contains one dataset.
        split: A directory name, or ``'holdout'`` for the training chips that ``shots`` excludes.
            Defaults to ``'test'`` with ``test_mode``, else ``'train'``.
        shots: The number of training chips of each class. A smaller sample is a subset of a
            larger one.
        seed: Selects the sample. The commands set it to the config's ``randomness.seed``.
        **kwargs: Arguments of ``BaseDetDataset``.

    Example:
        >>> dataset = dict(type='MSTARDataset', data_root='data/mstar', shots=20)
    """

    METAINFO = dict(classes=None, palette=None)

    def __init__(
        self,
        data_root: str | Path,
        split: str | None = None,
        shots: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.split = (split or ('test' if kwargs.get('test_mode') else 'train')).lower()
        if shots is not None:
            check_number('shots', shots, minimum=1, integer=True)
        elif self.split == 'holdout':
            raise InputError("split='holdout' requires shots: it contains the other training chips")
        self.shots, self.seed = shots, seed or 0
        super().__init__(data_root, **{**kwargs, 'serialize_data': False})

    def load_data_list(self) -> list[dict]:
        """Index ``data_root`` and return one entry for each chip of the split."""
        tree = DirectoryIndex(self.data_root)
        split = 'train' if self.split == 'holdout' else self.split
        directory = find_split_directory(tree, split)
        if not (chips := list_chips_by_class(tree, directory) if directory else {}):
            raise InputError(
                f'{self.data_root}: no chips found. Expected {split}/CLASS/IMAGE; '
                'for a directory with another name, pass that name as the split'
            )
        # A class that is absent from this split must not shift the labels of the others.
        classes = tuple(self._metainfo['classes'] or find_chip_splits(tree).get('train', chips))
        labels = {name.casefold(): label for label, name in enumerate(classes)}
        if any(name.casefold() not in labels for name in chips):
            raise create_class_mismatch_error(directory, list(chips), classes)
        self._metainfo['classes'] = classes

        data_list: list[dict] = []
        for name, paths in chips.items():
            if split == 'train' and self.shots:
                sampled = _sample_shots(paths, name, self.shots, self.seed)
                paths = [path for path in paths if (path in sampled) == (self.split == 'train')]
            for path in paths:
                (height, width), label = read_image_size(path), labels[name.casefold()]
                instance = dict(bbox=[0, 0, width, height], bbox_label=label, ignore_flag=0)
                # Chips of different classes share stems, and raw chips differ only in their suffix.
                key = f'{name}/{path.name if path.suffix[1:].isdecimal() else path.stem}'
                info = dict(img_path=str(path), img_id=len(data_list), height=height, width=width)
                data_list.append(dict(info, chip_key=key, instances=[instance]))
        return data_list
