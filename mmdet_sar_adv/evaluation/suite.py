"""Benchmarks several detectors, and scores each on the attacked images of the others."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..config_loading import read_config, resolve_model_files
from ..errors import InputError
from ..reporting.requirements import parse_requirements
from ..reporting.results import NO_ATTACK
from ..threats import ScattererThreat
from ..victims import load_victim
from .benchmark import benchmark
from .compare import compare
from .conditions import (
    NAME_PATTERN,
    AttackConfig,
    ThreatOverrides,
    build_attack_conditions,
    build_corruption_conditions,
    get_configured_attacks,
)


def _read_detectors(cfg: Config) -> dict[str, dict]:
    """Return each detector's config and checkpoint by name, validated before any attack."""
    if not cfg.get('detectors'):
        raise InputError(f'{cfg.filename} lists no detectors, so a CHECKPOINT must follow it')
    detectors: dict[str, dict] = {}
    for entry in cfg.detectors:
        if not isinstance(entry, Mapping) or set(entry) - {'name', 'config'} != {'checkpoint'}:
            raise InputError(
                f'{cfg.filename}: a detector is dict(name=..., config=..., checkpoint=...), '
                'without config for an Ultralytics checkpoint'
            )
        name = str(entry.get('name', Path(entry.get('config', entry['checkpoint'])).stem)).lower()
        if not NAME_PATTERN.fullmatch(name) or name in (*detectors, 'comparison'):
            raise InputError(
                f'{cfg.filename}: name={name!r}: give each detector a unique name '
                'of letters, digits and _.+-'
            )
        model_config, checkpoint = resolve_model_files(entry.get('config'), entry['checkpoint'])
        load_victim(model_config, checkpoint, 'cpu')
        detectors[name] = dict(config=model_config, checkpoint=checkpoint)
    return detectors


def benchmark_suite(
    config: str | Path | Config,
    out: str | Path,
    attacks: Sequence[AttackConfig] | None = None,
    eps: Sequence[float] | None = None,
    steps: int | None = None,
    **options: Any,
) -> dict:
    """Write each detector's benchmark to ``out/<name>``, and their ranking to ``out/comparison``.

    ``config`` lists the ``detectors``. The other arguments are those of :func:`benchmark`.

    Returns:
        The content of comparison.json; an empty dict in all processes but the first.
    """
    cfg = config if isinstance(config, Config) else read_config(config)
    parse_requirements(require := options.pop('require', None))  # they apply to the comparison
    detectors, out = _read_detectors(cfg), Path(out)
    threat = ThreatOverrides(*(options.pop(name, None) for name in ThreatOverrides._fields))
    conditions = build_attack_conditions(
        attacks or get_configured_attacks(cfg) or ['auto'], eps, steps, threat=threat
    )
    corruptions = build_corruption_conditions(
        options.get('corruptions'), options.get('severities'), options.get('azimuth_axis', 'random')
    )
    if not conditions and not corruptions:
        raise InputError('--attack none leaves nothing to rank the detectors by: add --corruption')
    direct = [dict(condition.settings, name=condition.name) for condition in conditions]
    first_options: dict = dict(options, save_images=True, checks=False)
    first_options |= dict(corruptions=None, severities=None, azimuth_axis='random')
    # The replays need the attacked images. Corrupted ones are written only on request.
    options['save_images'] = options.get('save_images') or not corruptions
    results = {}
    for name, files in detectors.items() if direct else ():
        benchmark(**files, out=out / name, attacks=direct, **first_options)
    for name, files in detectors.items():
        replays = [
            dict(
                condition.attack.threat.to_dict(),
                type='Replay',
                name=f'{condition.name}-from-{source}',
                images=str(out / source / 'images' / condition.directory_name),
            )
            for condition in conditions
            for source in detectors
            if source != name and not isinstance(condition.attack.threat, ScattererThreat)
        ]
        attacks = [*direct, *replays] if direct else [NO_ATTACK]
        results = benchmark(**files, out=out / name, attacks=attacks, **options)
    return (
        compare([out / name for name in detectors], out / 'comparison', require) if results else {}
    )
