"""Finds the images that a command evaluates or attacks."""

import contextlib
import hashlib
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from mmengine.config import Config

from ..datasets import ImageRecord, get_image_records
from ..datasets.class_directories import find_chip_splits
from ..datasets.config import (
    build_dataset,
    build_training_dataset,
    get_evaluation_dataset_config,
    get_innermost_dataset_config,
    is_builtin_dataset,
    is_classification_dataset,
    iter_leaf_dataset_configs,
    override_dataset_root,
    propagate_seed,
    sample_scenes,
)
from ..datasets.dataset_yaml import is_dataset_yaml
from ..datasets.images import check_images
from ..datasets.readers import find_index
from ..datasets.record import AnnotationIndex
from ..datasets.sources import require_distinct_keys, sample_evenly
from ..datasets.splits import compute_dataset_fingerprint, compute_sha256, get_default_test_split
from ..datasets.tree import DirectoryIndex
from ..errors import InputError, check_number
from ..victims import Victim
from .conditions import AttackCondition, SceneSampler


@dataclass
class EvaluationSet:
    """The images of a command.

    Attributes:
        records: The images with their ground truth.
        class_names: A name for each class index of the data and of the model.
        is_labelled: Whether the images come from an annotated dataset.
        split: The name of their split.
        index: The annotations of the directory given as ``data``, if it has any.
    """

    records: list[ImageRecord]
    class_names: list[str]
    is_labelled: bool
    split: str | None = None
    index: AnnotationIndex | None = None


def _read_dataset(
    cfg: Config,
    victim: Victim,
    data: str | Path | None,
    split: str | None,
    index: AnnotationIndex | None,
) -> EvaluationSet:
    propagate_seed(cfg)
    dataset_config = get_evaluation_dataset_config(cfg)
    dataset_config = override_dataset_root(dataset_config, data, split, 'test', victim.classes)
    if not dataset_config:
        raise InputError(
            f'{cfg.filename or "The model"} has no test_dataloader: give the data with --data'
        )
    inner = get_innermost_dataset_config(dataset_config)
    if victim.is_classifier != is_classification_dataset(inner):
        raise InputError(f'{cfg.filename}: MSTARDataset and ChipClassifier go only with each other')
    if victim.is_classifier and inner['split'] == 'holdout':
        training_config = get_innermost_dataset_config(cfg.train_dataloader.dataset)
        inner.setdefault('shots', training_config.get('shots'))
    if index and split is None and inner['split'] == 'test':
        inner['split'] = get_default_test_split(index, victim.training_dataset_fingerprints)
    for leaf in iter_leaf_dataset_configs(dataset_config):
        leaf['test_mode'] = True
    dataset = build_dataset(dataset_config, cfg.get('default_scope') or 'mmdet')
    records, names = get_image_records(dataset), list(dataset.metainfo['classes'])
    names += victim.class_names[len(names) :]
    return EvaluationSet(records, names, True, inner.get('split'), index)


def _sample_records(
    records: list[ImageRecord], limit: int, cached_keys: Collection[str]
) -> list[ImageRecord]:
    """Sample evenly, unless the cache holds the sample that release 0.1.0 took."""
    check_number('limit', limit, minimum=1, integer=True)
    legacy = records[:: max(1, len(records) // limit)][:limit]
    if records[0].chip_key:
        legacy = [
            records[i]
            for i in np.unique(np.linspace(0, len(records) - 1, limit).round().astype(int))
        ]
    return legacy if {r.key for r in legacy} == set(cached_keys) else sample_evenly(records, limit)


def find_images(
    cfg: Config,
    victim: Victim,
    data: str | Path | None,
    split: str | None,
    limit: int | None = None,
    cached_keys: Collection[str] = (),
) -> EvaluationSet:
    """Return the validated images of a file, a directory or else the config's test set.

    Args:
        cfg: The model's config.
        victim: The model.
        data: An image file, a YOLO data.yaml, or a directory, with or without annotations.
        split: The name of a split.
        limit: The number of evenly spaced images to keep.
        cached_keys: The keys of the images that the output directory already holds.
    """
    is_image_file = data is not None and Path(data).is_file() and not is_dataset_yaml(data)
    tree = None if data is None or is_image_file else DirectoryIndex(data)
    index = find_index(tree) if tree and not victim.is_classifier else None
    has_chip_split = victim.is_classifier and tree and (split or find_chip_splits(tree))
    if data is None or index or has_chip_split:
        images = _read_dataset(cfg, victim, data, split, index)
    else:
        paths = [path for group in tree.images.values() for path in group] if tree else [Path(data)]
        if not paths or split:
            raise InputError(f'{data}: no {"annotated " * bool(paths)}images found')
        records = [replace(ImageRecord.from_instances(path, ()), labelled=False) for path in paths]
        if victim.is_classifier:  # chips of different classes share file names
            root = tree.root if tree else Path(data).parent
            keys = (path.relative_to(root).with_suffix('').as_posix() for path in paths)
            records = [replace(r, chip_key=key) for r, key in zip(records, keys, strict=True)]
        images = EvaluationSet(records, victim.class_names, is_labelled=False)
    if limit is not None:
        images.records = _sample_records(images.records, limit, cached_keys)
    require_distinct_keys(images.records)
    check_images(record.path for record in images.records)
    return images


def prepare_ground_truth(victim: Victim, images: EvaluationSet) -> list[ImageRecord]:
    """Return validated records. Unlabelled images get the model's confident clean detections."""
    records = [record.select_boxes(victim.is_rotated) for record in images.records]
    for index, record in enumerate(() if images.is_labelled else images.records):
        boxes, labels = victim.with_pseudo_labels(record.load(victim.loader)).get_ground_truth()
        crowd = np.zeros(len(labels), bool)
        records[index] = replace(record, boxes=boxes, labels=labels, crowd=crowd, labelled=True)
    if all(record.crowd.all() for record in records):
        raise InputError(
            'These images have no boxes, so there is nothing to score'
            if images.is_labelled
            else f'{records[0].path.parent} has no annotations, and the detector finds nothing '
            'there that could serve as pseudo-labels'
        )
    victim.validate_labels(np.concatenate([record.labels for record in records]), 'The data')
    return records


def create_training_sampler(
    cfg: Config, victim: Victim, data: str | Path | None, conditions: Sequence[AttackCondition]
) -> SceneSampler:
    """Return the source of training scenes. The dataset is built only if an attack needs it."""
    names = [condition.name for condition in conditions if condition.attack.training_image_count]
    dataset = build_training_dataset(cfg, data, names[0]) if names else None
    return partial(sample_scenes, dataset, victim.loader, is_rotated=victim.is_rotated)


def hash_checkpoint(checkpoint: str | Path) -> str | None:
    """Return the SHA-256 of a checkpoint, or None if it is not a local file."""
    return compute_sha256(Path(checkpoint)) if Path(checkpoint).is_file() else None


def compute_data_hash(records: Sequence[ImageRecord]) -> str:
    """Return the SHA-256 of the records' keys, image files and ground truth."""
    digest = hashlib.sha256()
    for record in records:
        ground_truth = record.boxes.tolist(), record.labels.tolist(), record.crowd.tolist()
        digest.update(repr((record.key, compute_sha256(record.path), *ground_truth)).encode())
    return digest.hexdigest()


def get_shore_subset_masks(cfg: Config, images: EvaluationSet) -> dict[str, np.ndarray]:
    """Return (N,) masks of the inshore and offshore images, if the data has splits named so."""
    index = images.index
    root = get_innermost_dataset_config(get_evaluation_dataset_config(cfg)).get('data_root')
    if images.is_labelled and not index and root and not images.records[0].chip_key:
        with contextlib.suppress(InputError):  # an upstream dataset may have an unsupported layout
            tree = DirectoryIndex(root)
            index = find_index(tree) if tree.has_name_containing('shore') else None
    masks, splits = {}, index.splits if index else {}
    for shore in ('inshore', 'offshore'):
        stems = {r.image.stem for name in splits if name.endswith(shore) for r in splits[name]}
        masks[shore] = np.array([record.path.stem in stems for record in images.records])
    return {shore: mask for shore, mask in masks.items() if mask.any()}


def list_training_files(
    cfg: Config, victim: Victim, data: str | Path | None, index: AnnotationIndex | None
) -> list[Path]:
    """Return the images of all nested training datasets, also as found under ``data``."""

    def list_files(config: dict) -> list[Path]:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(InputError, OSError):
            dataset = build_dataset(config, cfg.get('default_scope') or 'mmdet')
            return [record.path for record in get_image_records(dataset) if record.path.is_file()]
        return []

    listed = [r.image for r in index.splits.get('train', ()) if not r.error] if index else []
    if not (training_config := (cfg.get('train_dataloader') or {}).get('dataset')):
        return listed
    paths = []
    for leaf in iter_leaf_dataset_configs(training_config):
        if is_classification_dataset(leaf):
            leaf = override_dataset_root(leaf, data, None, 'train')
        elif index and is_builtin_dataset(leaf):
            if listed or compute_dataset_fingerprint(index) in victim.training_dataset_fingerprints:
                paths += list_files(dict(leaf, data_root=str(data)))
        elif index:  # ``data`` is either a copy of this dataset, or another one with a train list
            paths += ('data_root' in leaf and list_files(dict(leaf, data_root=str(data)))) or listed
        paths += list_files(leaf)
    return list({path.absolute(): path for path in paths}.values())
