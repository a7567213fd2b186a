"""Inspects, overrides and builds the dataset configs of a config file."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmcv.transforms import LoadImageFromFile
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from mmengine.config import Config, ConfigDict
from mmengine.dataset import BaseDataset, ConcatDataset
from mmengine.registry import DefaultScope

from ..errors import InputError
from ..structures.scene import Scene
from .class_order import ClassNames, has_coco_numbering, resolve_leaf_class_names, to_class_names
from .instances import create_class_mismatch_error, create_instances
from .mstar import MSTARDataset
from .readers.coco import get_category_names, parse_boxes
from .record import get_class_key, read_json_object, translate_parse_errors
from .sources import get_image_records, sample_evenly
from .ssdd import SSDDDataset

_INHERITED_KEYS = ('pipeline', 'metainfo', 'test_mode', 'filter_cfg', 'indices', 'drop_test_copies')


def iter_leaf_dataset_configs(dataset: dict) -> Iterator[ConfigDict]:
    """Yield the config of each dataset inside any nesting of wrappers."""
    children = [dataset['dataset']] if 'dataset' in dataset else dataset.get('datasets')
    if not children:
        yield dataset
    for child in children or ():
        yield from iter_leaf_dataset_configs(child)


def get_innermost_dataset_config(dataset: dict) -> ConfigDict:
    """Return the config of the first dataset inside any wrappers."""
    return next(iter_leaf_dataset_configs(dataset))


def _has_type(dataset: dict, dataset_class: type) -> bool:
    name = dataset_class.__name__
    return get_innermost_dataset_config(dataset).get('type') in (
        name,
        f'mmdet.{name}',
        dataset_class,
    )


def is_classification_dataset(dataset: dict) -> bool:
    """Return whether a dataset config is an ``MSTARDataset``, wrapped or not."""
    return _has_type(dataset, MSTARDataset)


def is_builtin_dataset(dataset: dict) -> bool:
    """Return whether a dataset config is an ``SSDDDataset`` or ``MSTARDataset``, wrapped or not."""
    return _has_type(dataset, SSDDDataset) or is_classification_dataset(dataset)


def propagate_seed(cfg: Config) -> None:
    """Copy ``randomness.seed`` to chip datasets, which are built before a runner sets the seed."""
    for stage in ('train', 'val', 'test'):
        dataset = (cfg.get(f'{stage}_dataloader') or {}).get('dataset') or {}
        for leaf in filter(is_classification_dataset, iter_leaf_dataset_configs(dataset)):
            if leaf.get('seed') is None:
                leaf['seed'] = (cfg.get('randomness') or {}).get('seed')


def get_evaluation_dataset_config(cfg: Config) -> ConfigDict:
    """Return the config of the test dataset, else of the validation dataset, else an empty one."""
    loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    return loader['dataset'] if loader else ConfigDict()


def resolve_class_names(
    dataset: dict, checkpoint_classes: Sequence[str] | str | None
) -> ClassNames | None:
    """Return the class of each label of a model, or None if neither argument names any.

    ``CocoDataset`` numbers classes in the order of its JSON file, whatever ``metainfo`` says, so
    that file decides for such a config.

    Args:
        dataset: The config's own evaluation dataset.
        checkpoint_classes: ``meta['dataset_meta']['classes']`` of the checkpoint.

    Raises:
        InputError: The config and the checkpoint order the classes differently.
    """
    leaf = get_innermost_dataset_config(dataset)
    return resolve_leaf_class_names(leaf, checkpoint_classes) or None


def override_dataset_root(
    dataset: dict,
    data: str | Path | None,
    split: str | None,
    default_split: str,
    checkpoint_classes: Sequence[str] | str | None = None,
) -> ConfigDict:
    """Return a copy of a dataset config that reads other data with the same pipeline and labels.

    Args:
        dataset: The config's own dataset. With ``data``, one dataset replaces a concatenation.
        data: The data directory, or None for the config's own.
        split: The split, or None for the config's own.
        default_split: The split if ``data`` is given, and neither ``split`` nor the config has one.
        checkpoint_classes: As for :func:`resolve_class_names`, whose result becomes ``metainfo``.
    """
    dataset = ConfigDict(copy.deepcopy(dataset))
    arguments = data, split, default_split, checkpoint_classes
    if 'dataset' in dataset:
        return ConfigDict(dataset, dataset=override_dataset_root(dataset['dataset'], *arguments))
    if 'datasets' in dataset:
        if data is not None:
            return override_dataset_root(dataset['datasets'][0], *arguments)
        children = [override_dataset_root(child, *arguments) for child in dataset['datasets']]
        return ConfigDict(dataset, datasets=children)
    is_unchanged = data is None and split is None
    if is_unchanged and not (dataset and checkpoint_classes):
        return dataset
    if classes := resolve_leaf_class_names(dataset, checkpoint_classes, data, reads_data=True):
        dataset['metainfo'] = dict(dataset.get('metainfo') or {}, classes=classes)
    if is_unchanged:
        return dataset
    if not (root := data if data is not None else dataset.get('data_root')):
        raise InputError('The config has no data_root: set the data directory with --data')
    if is_classification_dataset(dataset):
        return ConfigDict(dataset, data_root=str(root), split=split or dataset.get('split'))
    keys = [*_INHERITED_KEYS, 'seed'] if is_builtin_dataset(dataset) else _INHERITED_KEYS
    return ConfigDict(
        type='SSDDDataset',
        data_root=str(root),
        split=split or dataset.get('split') or default_split,
        **{key: dataset[key] for key in keys if key in dataset},
    )


def _initialize_coco_dataset(dataset: CocoDataset) -> None:
    """Load a ``CocoDataset`` with the ground truth of ``CocoMetric``, and classes in label order.

    ``CocoDataset`` itself discards ``area``, and boxes that are tiny or have ``ignore`` set.
    """
    path, configured = Path(dataset.ann_file), to_class_names(dataset.metainfo.get('classes'))
    if not path.is_file():
        raise InputError(f'{path}: no such annotation file. Set the data directory with --data')
    with translate_parse_errors(path):
        content = read_json_object(path, 'images') or {}
        names = get_category_names(content)
        if configured and not any(name in configured for name in names.values()):
            raise create_class_mismatch_error(path, list(names.values()), configured)
        if not has_coco_numbering(type(dataset)):
            return
        dataset.serialize_data = False
        dataset.full_init()
        classes = [names[str(category_id)] for category_id in dataset.cat_ids]
        if type(dataset).parse_data_info is CocoDataset.parse_data_info:
            # Like pycocotools, tolerate annotations of unknown images and categories.
            images = {str(info['img_id']): dict(id=info['img_id']) for info in dataset.data_list}
            annotations = [
                entry
                for entry in content.get('annotations', ())
                if str(entry['image_id']) in images and str(entry['category_id']) in names
            ]
            boxes = parse_boxes(dict(content, images=[*images.values()], annotations=annotations))
            labels = {get_class_key(name): label for label, name in enumerate(classes)}
            for info in dataset.data_list:
                info['instances'] = create_instances(boxes[str(info['img_id'])], labels, Counter())
    absent_classes = [name for name in configured if name not in classes]
    dataset._metainfo['classes'] = (*classes, *absent_classes)


def _build_leaf_dataset(config: dict) -> BaseDataset:
    # The loader stays, since it decides whether image sizes follow the EXIF orientation.
    steps = config.get('pipeline') or [] if is_builtin_dataset(config) else []
    loaders = [step for step in steps[:1] if isinstance(step, dict) and 'color_type' in step]
    try:
        dataset = DATASETS.build(copy.deepcopy(dict(config, pipeline=loaders, lazy_init=True)))
    except (KeyError, TypeError) as error:
        raise InputError(f'Cannot build the dataset: {error}') from error
    if isinstance(dataset, CocoDataset):
        _initialize_coco_dataset(dataset)
    dataset.full_init()
    if not dataset.metainfo.get('classes'):
        labels = [label for record in get_image_records(dataset) for label in record.labels]
        dataset._metainfo['classes'] = tuple(map(str, range(max(labels, default=0) + 1)))
    return dataset


def build_dataset(config: dict, scope: str = 'mmdet') -> BaseDataset | ConcatDataset:
    """Build a dataset for its files and boxes, without its pipeline and its wrappers' repetitions.

    Args:
        config: A dataset config, with any nesting of wrappers.
        scope: The default registry scope.

    Returns:
        The concatenation of all inner datasets. ``metainfo['classes']`` names each label.

    Raises:
        InputError: The dataset is empty or cannot be built.
    """
    leaves = list(iter_leaf_dataset_configs(config))
    with DefaultScope.overwrite_default_scope(scope):
        datasets = [_build_leaf_dataset(leaf) for leaf in leaves]
    if not any(map(len, datasets)):
        raise InputError(f'The {leaves[0]["type"]} at {leaves[0].get("data_root")} has no images')
    keys = [key for dataset in datasets for key in dataset.metainfo]
    return ConcatDataset(datasets, ignore_keys=keys) if len(datasets) > 1 else datasets[0]


def sample_scenes(
    dataset: BaseDataset, loader: LoadImageFromFile, count: int, is_rotated: bool = False
) -> list[Scene]:
    """Load up to ``count`` evenly spaced images, with rotated boxes if requested and annotated."""
    records = sample_evenly(get_image_records(dataset), count)
    return [record.select_boxes(is_rotated).load(loader) for record in records]


def build_training_dataset(
    cfg: Config, data: str | Path | None, purpose: str
) -> BaseDataset | ConcatDataset:
    """Build the train split of ``data``, or else the config's own training set.

    Args:
        cfg: The model's config.
        data: The data directory, if it overrides the config's.
        purpose: The name of what needs the images, for the error message.
    """
    propagate_seed(cfg)
    dataset = (cfg.get('train_dataloader') or {}).get('dataset') or {}
    if data is not None:
        dataset = override_dataset_root(dataset, data, 'train', 'train')
    if not dataset:
        raise InputError(f'{purpose} needs training images, but the config has no train_dataloader')
    return build_dataset(dataset, cfg.get('default_scope') or 'mmdet')
