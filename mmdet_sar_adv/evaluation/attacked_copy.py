"""Writes an attacked or corrupted copy of a dataset, a directory of images, or one image."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from mmengine.config import Config
from tqdm import tqdm

from ..config_loading import resolve_model_files
from ..corruptions import DEFAULT_SEVERITY, AzimuthAxis
from ..datasets.images import read_image_size, write_scene
from ..datasets.writer import write_split
from ..errors import InputError
from ..files import atomic_write_directory, write_json
from ..reporting import FORMAT
from ..reporting.results import NO_ATTACK
from ..structures import Scene
from ..version import __version__
from ..victims import load_victim
from .conditions import (
    AttackCondition,
    AttackConfig,
    CorruptionCondition,
    ThreatOverrides,
    build_attack_conditions,
    build_corruption_conditions,
    get_configured_attacks,
)
from .data import create_training_sampler, find_images, hash_checkpoint
from .results import summarize_attack_results


def _select_condition(
    attacks: Sequence[AttackCondition], corruptions: Sequence[CorruptionCondition]
) -> AttackCondition | CorruptionCondition:
    if not corruptions and len(attacks) == 1 and attacks[0].attack.threat.space == 'stored':
        return attacks[0]
    if not corruptions:
        raise InputError("An attacked copy takes one attack and one eps, with space='stored'")
    if attacks or len(corruptions) > 1:
        raise InputError('A corrupted copy takes one --corruption by name, and no --attack')
    return corruptions[0]


def write_attacked_copy(
    config: str | Path | Config,
    checkpoint: str | Path | None,
    data: str | Path,
    out: str | Path,
    split: str | None = None,
    attack: AttackConfig | None = None,
    eps: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | None = None,
    precision: str = 'auto',
    tile: int | None = None,
    corruption: str | None = None,
    severity: int | None = None,
    azimuth_axis: AzimuthAxis = 'random',
    norm: str | None = None,
    region: str | None = None,
    objective: str | None = None,
) -> dict:
    """Write attacked or corrupted images to ``out``, as ``mmdet-sar-adv attack`` does.

    The arguments are those of :func:`benchmark`, with one ``attack`` and one ``eps``, or else one
    ``corruption`` and one ``severity``, which is 3 by default.

    Returns:
        The content of attack.json, which has the key ``inconclusive`` if a gradient was invalid.

    Raises:
        InputError: An input is invalid, or ``out`` is locked or not empty.
    """
    data, (cfg, checkpoint) = Path(data), resolve_model_files(config, checkpoint)
    default_attacks = [NO_ATTACK] if corruption else get_configured_attacks(cfg) or ['rank']
    if corruption and (eps is not None or steps is not None):
        raise InputError('A corrupted copy takes --severity, not --eps or --steps')
    attack_conditions = build_attack_conditions(
        [attack] if attack else default_attacks,
        None if eps is None else [eps],
        steps,
        threat=ThreatOverrides(norm, region, objective),
    )
    severity = DEFAULT_SEVERITY if corruption and severity is None else severity
    corruption_conditions = build_corruption_conditions(
        corruption, None if severity is None else [severity], azimuth_axis
    )
    condition = _select_condition(attack_conditions, corruption_conditions)
    victim = load_victim(cfg, checkpoint, device, precision, tile)
    images = find_images(cfg, victim, data, split)
    sampler = create_training_sampler(
        cfg, victim, data if images.is_labelled else None, attack_conditions
    )
    generator, records, summaries = condition.create_generator(victim, sampler), images.records, []

    def generate_scenes() -> Iterator[tuple[Scene, np.ndarray, np.ndarray, np.ndarray | None]]:
        largest = max(records, key=lambda record: prod(read_image_size(record.path)))
        size = generator.get_chunk_size(largest.load(victim.loader))
        empty = Scene(np.empty(0))  # the summaries must not keep the pixels alive
        for start in tqdm(
            range(0, len(records), size), condition.directory_name, leave=False, unit='chunk'
        ):
            chunk = records[start : start + size]
            scenes = [r.select_boxes(victim.is_rotated).load(victim.loader) for r in chunk]
            results = generator.run(scenes, seed, False)
            for record, result in zip(chunk, results, strict=True):
                summaries.append(replace(result, clean=empty, attacked=empty, candidates=()))
                scene = replace(result.attacked, boxes=record.boxes, labels=record.labels)
                yield scene, record.crowd, record.areas, record.rotated_boxes

    with atomic_write_directory(Path(out)) as directory:
        if images.is_labelled and not victim.is_classifier:
            write_split(directory, images.split or 'test', generate_scenes(), images.class_names)
        else:
            for scene, *_ in generate_scenes():
                write_scene(directory / (images.split or 'images'), scene)
        content: dict = dict(
            format=FORMAT,
            seed=seed,
            config=cfg.filename,
            checkpoint=dict(path=str(checkpoint), sha256=hash_checkpoint(checkpoint)),
            data=dict(path=str(data), split=images.split, images=len(records)),
            version=__version__,
        )
        if isinstance(condition, CorruptionCondition):
            content |= condition.corruption.to_dict()
        else:
            pairs = zip(records, summaries, strict=True)
            content |= dict(
                attack=condition.settings,
                algorithm_version=condition.attack.version,
                threat=condition.attack.describe_threat(),
                attacked_boxes='true' if images.is_labelled else 'clean detections',
                dead_gradients=[r.path.name for r, summary in pairs if summary.invalid_gradient],
                **summarize_attack_results(summaries, condition.attack.threat.eps),
            )
        write_json(directory / 'attack.json', content)
    return content
