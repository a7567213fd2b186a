"""SSDD, and other detection datasets in any supported layout, as an MMDetection dataset."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from mmdet.datasets.transforms import LoadAnnotations
from mmdet.registry import DATASETS
from mmengine.logging import MessageHub, print_log

from ..errors import InputError
from .base import DirectoryDataset
from .images import read_image_size
from .instances import convert_instances, create_class_mismatch_error, create_instances
from .readers import find_index
from .record import AnnotationIndex, ImageSize, Record, get_class_key
from .splits import (
    TRAINING_FINGERPRINTS_KEY,
    compute_dataset_fingerprint,
    get_listed_test_records,
    select_split,
)
from .tree import DirectoryIndex

_MAX_CLASS_COUNT = 10_000
_SERIALIZATION_THRESHOLD = 20_000  # images


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Indexing creates many objects and no garbage, and each collection traverses torch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _assign_image_ids(records: Sequence[Record]) -> Sequence[int | str | None]:
    """Return the first unique ones of the annotation's ids, numeric file names and indices."""
    numbers = [int(r.image.stem) if r.image.stem.isdecimal() else None for r in records]
    for ids in ([record.id for record in records], numbers):
        if None not in ids and len(set(ids)) == len(ids):
            return ids
    return range(len(records))


@DATASETS.register_module()
class SSDDDataset(DirectoryDataset):
    """Reads a VOC, COCO, DOTA, YOLO or LabelMe directory without conversion.

    The pipeline receives upright boxes, unless it loads rotated ones as MMRotate's do: by
    ``LoadAnnotations(box_type='rbox' or 'qbox')``, or by ``ConvertMask2BoxType``.

    Args:
        data_root: The dataset directory, or any directory above it that contains one dataset.
        split: A split that the directory defines, such as ``'train'``, ``'test'`` or
            ``'test_inshore'``. Also ``'all'``, ``'test_quarter'`` (every fourth test image), and
            ``'holdout'`` and ``'train_minus_holdout'``, which reserve a tenth of the training
            images for validation. Defaults to ``'test'`` with ``test_mode``, else ``'train'``.
        drop_test_copies: Whether to exclude training images that are copies of test images.
        seed: Selects ``'naa_train'``, ``'naa_test'`` and ``'naa_untouched'``: 50, 20 and 30%.
        **kwargs: Arguments of ``BaseDetDataset``.

    Example:
        >>> dataset = dict(type='SSDDDataset', data_root='data/ssdd', split='test_inshore')
    """

    METAINFO = dict(classes=('ship',), palette=[(220, 20, 60)])

    def __init__(
        self,
        data_root: str | Path,
        split: str | None = None,
        drop_test_copies: bool = True,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self.split = split or ('test' if kwargs.get('test_mode') else 'train')
        self.drop_test_copies, self.seed = drop_test_copies, seed
        classes = (kwargs.get('metainfo') or {}).get('classes')
        self._configured_classes = (classes,) if isinstance(classes, str) else classes
        super().__init__(data_root, **kwargs)

    @_disable_gc()
    def load_data_list(self) -> list[dict]:
        """Index ``data_root`` and return one entry for each image of the split."""
        tree = DirectoryIndex(self.data_root)
        index = find_index(tree)
        if index is None or not index.records:
            raise InputError(
                f'{self.data_root}: no annotated images found. Expected images with VOC XML, '
                'COCO or LabelMe JSON, or YOLO or DOTA text files'
            )
        if count := len(index.unlabelled):
            print_log(f'Excluded {count} images that have no annotation', 'current')
        if count := len(index.assumed_empty):
            print_log(f'{count} images have no label file, and therefore no objects', 'current')
        labels = self._build_label_map(index)
        if 'train' in self.split.lower() and not get_listed_test_records(index):
            # Checkpoints store this, so that ``benchmark`` does not evaluate on training images.
            hub = MessageHub.get_current_instance()
            fingerprints = {*hub.get_info(TRAINING_FINGERPRINTS_KEY, [])}
            fingerprints.add(compute_dataset_fingerprint(index))
            hub.update_info(TRAINING_FINGERPRINTS_KEY, sorted(fingerprints))
        records = select_split(index, self.split, tree.root, self.drop_test_copies, self.seed)

        dropped_counts: Counter[str] = Counter()
        data_list = []
        for record, image_id in zip(records, _assign_image_ids(records), strict=True):
            height, width = self._read_validated_size(record)
            info = dict(img_path=str(record.image), img_id=image_id, height=height, width=width)
            instances = create_instances(record.boxes, labels, dropped_counts)
            data_list.append(dict(info, instances=instances))
        needs_rotation = self._box_type and not self.test_mode
        if needs_rotation and not any(box.rotated for r in records for box in r.boxes):
            raise InputError(
                f'{self.data_root}: the training pipeline loads rotated boxes, but these '
                'annotations have only upright ones. In the official SSDD, use RBox_SSDD'
            )
        for reason, count in dropped_counts.items():
            print_log(f'Dropped {count} boxes {reason}', 'current')
        # Serialization saves memory in workers, but its garbage collection outlasts the indexing.
        self.serialize_data: bool = (
            self.serialize_data and len(data_list) > _SERIALIZATION_THRESHOLD
        )
        return data_list

    @property
    def _box_type(self) -> str | None:
        """The argument of :func:`convert_instances`; None if the pipeline loads upright boxes."""
        for step in self.pipeline.transforms:
            if type(step).__name__ == 'ConvertMask2BoxType':
                return 'mask'
            if isinstance(step, LoadAnnotations) and step.box_type in ('rbox', 'qbox'):
                return step.box_type
        return None

    def _read_validated_size(self, record: Record) -> ImageSize:
        loader = next(
            (step for step in self.pipeline.transforms if hasattr(step, 'color_type')), None
        )
        height, width = read_image_size(record.image, loader=loader)
        if record.size and record.size != (height, width):
            raise InputError(
                f'{record.image} is {width}x{height} pixels, but {record.source} is for '
                f'{record.size[1]}x{record.size[0]}. Restore the annotated image, or correct the '
                'width, height and boxes in the annotation'
            )
        return height, width

    def _build_label_map(self, index: AnnotationIndex) -> dict[str, int]:
        """Set ``metainfo['classes']``, and return the label of each class key."""
        records = chain(*index.splits.values(), index.records)
        used = {get_class_key(box.class_name): box.class_name for r in records for box in r.boxes}
        declared = {
            get_class_key(name): name for name in index.classes if get_class_key(name) in used
        }
        actual = list(declared.values()) or [used[key] for key in sorted(used)]
        is_numeric = bool(used) and all(n.isdecimal() and int(n) < _MAX_CLASS_COUNT for n in used)
        if is_numeric and not declared:  # YOLO without class names
            actual = list(map(str, range(1 + max(map(int, used)))))
        classes: tuple[str, ...] = tuple(
            self._configured_classes or (actual != ['0'] and actual) or ['ship']
        )
        labels = {get_class_key(name): label for label, name in enumerate(classes)}
        if is_numeric and used.keys().isdisjoint(labels):
            labels = {str(label): label for label in range(len(classes))}
        if used and used.keys().isdisjoint(labels):
            raise create_class_mismatch_error(self.data_root, actual, classes)
        self._metainfo['classes'] = classes
        if len(self._metainfo['palette'] or ()) < len(classes):
            self._metainfo['palette'] = None
        return labels

    def filter_data(self) -> list[dict]:
        """Apply ``min_size`` and ``filter_empty_gt`` of ``filter_cfg``, except in test mode."""
        settings = {} if self.test_mode else self.filter_cfg or {}
        kept = [
            info
            for info in self.data_list
            if min(info['width'], info['height']) >= settings.get('min_size', 0)
            and (info['instances'] or not settings.get('filter_empty_gt'))
        ]
        if len(kept) < len(self.data_list):
            print_log(f'filter_cfg dropped {len(self.data_list) - len(kept)} images', 'current')
        return kept

    def prepare_data(self, idx: int) -> dict | None:
        """Run the pipeline, and attach ``instances`` for the metrics whatever it loads or packs."""
        info = self.get_data_info(idx)
        if box_type := self._box_type:
            info['instances'] = convert_instances(info['instances'], box_type)
        data = self.pipeline(info)
        samples = data.get('data_samples') if isinstance(data, dict) else []
        instances = self.get_data_info(idx)['instances']
        instances = convert_instances(instances, 'rbox') if box_type else instances
        for sample in samples if isinstance(samples, list) else [samples]:  # a list under TTA
            if sample is not None and hasattr(sample, 'set_metainfo'):
                sample.set_metainfo(dict(instances=instances))
        return data
