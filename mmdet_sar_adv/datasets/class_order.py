"""Determines which class each label of a model stands for."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS

from ..errors import InputError
from .readers import find_index
from .readers.coco import get_category_names
from .record import get_class_key, read_json_object, translate_parse_errors
from .tree import DirectoryIndex

ClassNames = tuple[str, ...]


def has_coco_numbering(dataset_class: object) -> bool:
    """Return whether a class numbers labels in the JSON file's order, and not in ``metainfo``'s."""
    return getattr(dataset_class, 'load_data_list', None) is CocoDataset.load_data_list


def to_class_names(classes: Sequence[str] | str | None) -> ClassNames:
    """Convert ``classes`` to a tuple, accepting ``('ship')``, which lacks the comma of one."""
    return (classes,) if isinstance(classes, str) else tuple(classes or ())


def _reorder_classes(classes: ClassNames, reference: ClassNames) -> ClassNames:
    """Return ``classes`` in the order of ``reference`` if both name the same classes."""
    keys = [get_class_key(name) for name in reference]
    if sorted(keys) != sorted(get_class_key(name) for name in classes):
        return classes
    return tuple(sorted(classes, key=lambda name: keys.index(get_class_key(name))))


def _select_classes(names: Iterable[str], classes: ClassNames) -> ClassNames:
    return tuple(dict.fromkeys(name for name in names if name in classes))


def _resolve_coco_order(
    config: Mapping, classes: ClassNames, data: str | Path | None, is_strict: bool
) -> ClassNames:
    """Order ``classes`` as ``CocoDataset`` does. ``is_strict`` rejects an ambiguous order."""
    roots = [config.get('data_root') or '', *([] if data is None else [data])]
    paths = (Path(root, config.get('ann_file') or '') for root in roots)
    if path := next(filter(Path.is_file, paths), None):
        with translate_parse_errors(path):
            names = get_category_names(read_json_object(path, 'images') or {})
        if len(order := _select_classes(names.values(), classes)) == len(classes):
            return order
        # A file that lacks some classes does not determine the labels that the model learned.
        is_read = data is None or path.resolve().is_relative_to(Path(data).resolve())
        if not (is_strict and is_read) or order == classes[: len(order)]:
            return classes
    else:
        index = None if data is None else find_index(DirectoryIndex(data))
        listed = index.classes if index and index.layout == 'coco' else ()
        order = _reorder_classes(classes, _select_classes(listed, classes))
        if not is_strict or order == classes:
            return order
    raise InputError(
        f'{path or data} has the classes {list(order)}, and CocoDataset numbers them in that '
        f'order, but the config or checkpoint has {list(classes)}. Set data_root and ann_file to '
        "a file that lists all classes in the model's order, or set type='SSDDDataset' to number "
        'them as in metainfo'
    )


def resolve_leaf_class_names(
    config: Mapping,
    checkpoint_classes: Sequence[str] | str | None,
    data: str | Path | None = None,
    reads_data: bool = False,
) -> ClassNames:
    """Return the class of each label of a model, given one unwrapped dataset config.

    Args:
        config: The dataset as the model's config defines it.
        checkpoint_classes: The classes that the checkpoint stores, if there is one.
        data: The directory that replaces the config's data, if any.
        reads_data: Whether annotations will be numbered with the result.
    """
    kind = config.get('type')
    dataset_class = DATASETS.get(kind) if isinstance(kind, str) else kind
    classes = to_class_names((config.get('metainfo') or {}).get('classes'))
    if not classes and not getattr(dataset_class, '__module__', 'mmdet').startswith('mmdet'):
        classes = to_class_names(getattr(dataset_class, 'METAINFO', {}).get('classes'))
    stored = to_class_names(checkpoint_classes)
    reordered = _reorder_classes(classes or stored, stored)
    if has_coco_numbering(dataset_class) and len(reordered) > 1:
        return _resolve_coco_order(config, reordered, data, reads_data and bool(stored))
    if classes and reordered != classes:
        raise InputError(
            f'The config orders the classes {list(classes)}, but the checkpoint {list(stored)}. '
            "Set metainfo=dict(classes=...) on the dataset to the checkpoint's order. If the "
            "config is right, delete meta['dataset_meta'] from the checkpoint"
        )
    return reordered
