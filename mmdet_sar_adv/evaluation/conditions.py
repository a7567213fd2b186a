"""Conditions: the ways in which the images of one benchmark row are produced."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from mmengine.config import Config

from ..attacks import Attack, AttackExecutor, AttackResult, build_attack
from ..attacks.methods import Scatterer, Transfer
from ..config_loading import read_config
from ..corruptions import SEVERITIES, AzimuthAxis, Corruption, build_corruptions, corrupt_scenes
from ..datasets.splits import compute_sha256
from ..errors import InputError
from ..registry import ATTACKS, get_init_parameter_names, get_registered_class
from ..reporting.results import NO_ATTACK, NON_ADAPTIVE_SUFFIX
from ..structures import Scene
from ..threats.regions import list_region_files, serialize_region
from ..victims import Victim

AttackConfig = str | Path | Mapping
SceneSampler = Callable[[int], Sequence[Scene]]

# The first attack gives the headline; the others give its baselines, the curve against eps, and
# the ships that can be hidden.
STANDARD_SUITE: list[AttackConfig] = [
    dict(type='auto', eps=4),
    dict(type='noise', eps=4),
    dict(type='pgd', eps=4),
    dict(type='rank', eps=[1, 2, 4, 8]),
    dict(type='hide', eps=4),
]
NAME_PATTERN = re.compile(r'\w[\w.+-]*')
_MAX_CHUNK_SIZE, _MAX_CHUNK_PIXELS = 64, 16_000_000


class ImageGenerator(Protocol):
    """The part of ``AttackExecutor`` that produces a condition's images."""

    fit_seconds: float
    fit_query_count: int

    def fit(self, seed: int) -> None:
        """Train the network that produces the images, if there is one."""

    def get_chunk_size(self, scene: Scene) -> int:
        """Return how many scenes like ``scene`` one call of :meth:`run` should receive."""

    def run(
        self, scenes: Sequence[Scene], seed: int, record_penultimate: bool = False
    ) -> list[AttackResult]:
        """Return one result for each scene."""


class Condition(Protocol):
    """One row of a benchmark. Instances are picklable, so that other processes can run them."""

    @property
    def directory_name(self) -> str:
        """The unique name of the row's directory in the cache."""

    @property
    def stores_perturbations(self) -> bool:
        """Whether the cache holds the images, as opposed to generating them again on demand."""

    def get_cache_key(self) -> dict:
        """Return everything that determines the images, besides the model, data and seed."""

    def upgrade_cache_key(self, stored_key: dict) -> dict:
        """Convert a key stored by an earlier release to the form of :meth:`get_cache_key`."""

    def create_generator(
        self, victim: Victim, load_training_scenes: SceneSampler
    ) -> ImageGenerator:
        """Return the object that produces the images; raise ``InputError`` if none can."""


@dataclass(eq=False)
class CorruptionGenerator:
    """An :class:`ImageGenerator` for a corruption. Without one, it returns the clean images."""

    corruption: Corruption | None = None
    device: str | torch.device = 'cpu'
    fit_seconds: float = 0
    fit_query_count: int = 0

    def fit(self, seed: int) -> None:
        """Do nothing: a corruption has no network."""

    def get_chunk_size(self, scene: Scene) -> int:
        """Return a chunk size that bounds the decoded pixels."""
        return max(1, min(_MAX_CHUNK_SIZE, _MAX_CHUNK_PIXELS // (scene.size[0] * scene.size[1])))

    def run(
        self, scenes: Sequence[Scene], seed: int, record_penultimate: bool = False
    ) -> list[AttackResult]:
        """Return one result for each scene."""
        if self.corruption is None:
            return [AttackResult(scene, scene) for scene in scenes]
        corrupted = corrupt_scenes(scenes, self.corruption, seed, self.device)
        return [AttackResult(*pair) for pair in zip(scenes, corrupted, strict=True)]


class CleanCondition:
    """The unmodified images."""

    directory_name, stores_perturbations = 'clean', False

    def get_cache_key(self) -> dict:
        """Return no key: the model and the data determine the row."""
        return {}

    def upgrade_cache_key(self, stored_key: dict) -> dict:
        """Return ``stored_key``."""
        return stored_key

    def create_generator(
        self, victim: Victim, load_training_scenes: SceneSampler
    ) -> ImageGenerator:
        """Return a generator that changes nothing."""
        return CorruptionGenerator()


CLEAN = CleanCondition()


@dataclass(frozen=True)
class CorruptionCondition:
    """One corruption at one severity. The seed reproduces its images, so none is stored."""

    corruption: Corruption
    stores_perturbations = False

    @property
    def directory_name(self) -> str:
        """``<name>_severity<N>``."""
        return f'{self.corruption.name}_severity{self.corruption.severity}'

    def get_cache_key(self) -> dict:
        """Return the settings and the version of the suite."""
        key = self.corruption.to_dict()
        key['version'] = key.pop('corruption_version')
        return key

    def upgrade_cache_key(self, stored_key: dict) -> dict:
        """Return ``stored_key``."""
        return stored_key

    def create_generator(
        self, victim: Victim, load_training_scenes: SceneSampler
    ) -> ImageGenerator:
        """Return a generator on the device of ``victim``."""
        return CorruptionGenerator(self.corruption, victim.device)


@dataclass
class AttackCondition:
    """One attack at one budget. ``settings`` is the attack's config, including ``type``."""

    name: str
    settings: dict
    stores_perturbations = True

    def __getstate__(self) -> dict:
        return dict(name=self.name, settings=self.settings)  # each process builds its own attack

    @cached_property
    def attack(self) -> Attack:
        """The attack that ``settings`` describes."""
        return build_attack(self.settings)

    @property
    def directory_name(self) -> str:
        """``<name>_eps<N>``."""
        return f'{self.name}_eps{self.attack.threat.eps:g}'

    def _list_input_files(self) -> list:
        paths = [path for source in self.attack.sources for path in source.values()]
        return [
            self.settings.get('generator'),
            *paths,
            *list_region_files(self.attack.threat.region),
        ]

    def get_cache_key(self) -> dict:
        """Return the settings, the algorithm version and the hashes of the files that they name."""
        paths = [Path(name) for name in self._list_input_files() if name]
        return {
            **self.settings,
            'type': self.settings['type'].lower(),
            'eps': float(self.attack.threat.eps),
            'source file': [compute_sha256(path) for path in paths if path.is_file()],
            'version': self.attack.version,
        }

    def upgrade_cache_key(self, stored_key: dict) -> dict:
        """A key without ``version`` is of version 1, and its ``type`` is a class name."""
        if 'version' in stored_key:
            return stored_key
        stored_type = stored_key['type']
        # For a user's attack, the class name may differ from the registered name.
        names = {'RankAttack': 'rank', type(self.attack).__name__: self.settings['type']}
        return {**stored_key, 'type': names.get(stored_type, stored_type).lower(), 'version': 1}

    def create_generator(
        self, victim: Victim, load_training_scenes: SceneSampler
    ) -> ImageGenerator:
        """Return the attack's executor."""
        return AttackExecutor(self.attack, victim, load_training_scenes)


class ReplayCondition(AttackCondition):
    """Previously attacked images, read from the directory ``settings['images']``."""

    def _list_input_files(self) -> list:
        return sorted(Path(self.settings['images']).rglob('*'))

    def upgrade_cache_key(self, stored_key: dict) -> dict:
        """Also supply the hashes that keys without ``version`` lack for chips in subdirectories."""
        hashes = stored_key['source file'] or self.get_cache_key()['source file']
        return super().upgrade_cache_key({**stored_key, 'source file': hashes})


class ThreatOverrides(NamedTuple):
    """The values of ``--norm``, ``--region`` and ``--objective``; None keeps an attack's own."""

    norm: str | None = None
    region: str | None = None
    objective: str | None = None

    def apply(self, settings: dict, attack_class: type[Attack]) -> dict:
        """Return ``settings`` with the values that ``attack_class`` takes.

        A value that applies already is not added, so that it does not change the cache key.
        """
        defaults = dict(norm='linf', region='image', objective=attack_class.default_objective)
        return settings | {
            name: value
            for name, value in self._asdict().items()
            if value not in (None, (defaults | settings)[name])
            and name in get_init_parameter_names(attack_class)
        }


def get_configured_attacks(cfg: Config) -> list[AttackConfig]:
    """Return a config's ``attacks`` list, or its single ``attack``."""
    attacks = cfg.get('attacks') or ([cfg.attack] if cfg.get('attack') else [])
    return [attack.to_dict() if hasattr(attack, 'to_dict') else attack for attack in attacks]


def _expand_attack_file(attack: AttackConfig) -> list[AttackConfig]:
    if not str(attack).endswith(('.py', '.json', '.yaml', '.yml')):
        return [attack]
    if attacks := get_configured_attacks(read_config(str(attack))):
        return attacks
    raise InputError(f'{attack} defines neither attack nor attacks')


def build_attack_conditions(
    attacks: Sequence[AttackConfig],
    eps: Sequence[float] | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    threat: ThreatOverrides | None = None,
    source: dict | None = None,
) -> list[AttackCondition]:
    """Return one condition for each attack and budget.

    Args:
        attacks: Attack names, attack configs, or config files that list attacks; or ``['none']``.
        eps: Budgets that replace those of the attacks.
        steps: Replaces the setting of the attacks that take steps.
        batch_size: Replaces the setting of all attacks.
        threat: Replaces the settings of the attacks that have them.
        source: The surrogate of a ``Transfer`` attack that names none.
    """
    threat = threat or ThreatOverrides()
    if NO_ATTACK in [str(attack).lower() for attack in attacks]:
        if len(attacks) > 1 or eps is not None or steps is not None or any(threat):
            raise InputError('--attack none excludes other attacks, and flags such as --eps')
        return []
    if threat.norm not in (None, 'linf') and not eps:
        raise InputError(f'--norm {threat.norm} needs --eps, since the default is meant for linf')
    conditions: dict[str, AttackCondition] = {}
    for attack in (entry for item in attacks for entry in _expand_attack_file(item)):
        settings: dict = dict(attack) if isinstance(attack, Mapping) else dict(type=attack)
        attack_class: type[Attack] = get_registered_class(ATTACKS, settings.get('type'))
        name = str(settings.pop('name', settings['type'])).lower()
        if not settings.get('aware', True) and not name.endswith(NON_ADAPTIVE_SUFFIX):
            name += NON_ADAPTIVE_SUFFIX
        if not NAME_PATTERN.fullmatch(name) or name == CLEAN.directory_name:
            raise InputError(f'name={name!r}: use only letters, digits and _.+-, and not "clean"')
        settings = threat.apply(settings, attack_class)
        if source and issubclass(attack_class, Transfer):
            settings.setdefault('sources', [source])
        if 'region' in settings:
            settings['region'] = serialize_region(settings['region'])
        parameter_names = get_init_parameter_names(attack_class)
        has_steps = 'steps' in parameter_names
        if steps is not None and has_steps and attack_class.accepts_steps:
            settings['steps'] = steps
        if batch_size is not None:
            settings['batch_size'] = batch_size
        condition_class = (
            ReplayCondition if settings['type'].lower() == 'replay' else AttackCondition
        )
        budgets = eps or settings.get('eps', attack_class.default_eps)
        budgets = budgets if isinstance(budgets, list | tuple) else [budgets]
        for overrides in [dict(eps=b) for b in budgets] if 'eps' in parameter_names else [{}]:
            condition = condition_class(name, settings | overrides)
            first = conditions.setdefault(condition.directory_name, condition)
            if first is not condition and first.get_cache_key() != condition.get_cache_key():
                raise InputError(f"Two attacks are called {name}: tell them apart with name='...'")
    return list(conditions.values())


def build_corruption_conditions(
    names: str | Sequence[str] | None, severities: Sequence[int] | None, azimuth_axis: AzimuthAxis
) -> list[CorruptionCondition]:
    """Return one condition for each corruption and severity; by default for all severities."""
    if not names:
        if severities is not None or azimuth_axis != 'random':
            raise InputError('--severity and --azimuth-axis need --corruption')
        return []
    corruptions = build_corruptions(
        names, SEVERITIES if severities is None else severities, azimuth_axis
    )
    return list(map(CorruptionCondition, corruptions))


def add_random_placement_conditions(conditions: Sequence[AttackCondition]) -> list[AttackCondition]:
    """Append, for each search of scatterer positions, the same scatterers at random positions."""
    by_directory = {condition.directory_name: condition for condition in conditions}
    for condition in conditions:
        if isinstance(condition.attack, Scatterer) and condition.attack.steps:
            baseline = AttackCondition(
                f'{condition.name}-random', dict(condition.settings, steps=0)
            )
            by_directory.setdefault(baseline.directory_name, baseline)
    return list(by_directory.values())


def add_non_adaptive_conditions(conditions: Sequence[AttackCondition]) -> list[AttackCondition]:
    """Append, for each white-box attack, the same attack with ``aware=False``."""
    by_directory = {condition.directory_name: condition for condition in conditions}
    for condition in conditions:
        if condition.attack.white_box:
            settings = dict(condition.settings, aware=False)
            non_adaptive = AttackCondition(condition.name + NON_ADAPTIVE_SUFFIX, settings)
            by_directory.setdefault(non_adaptive.directory_name, non_adaptive)
    return list(by_directory.values())
