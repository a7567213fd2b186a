"""The base class of attacks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor, nn

from ..errors import InputError, check_choice, check_number
from ..registry import ATTACKS, OBJECTIVES, build_from_registry, get_init_parameter_names
from ..structures import Scene
from ..threats import ThreatModel
from ..threats.regions import Region
from .objectives import Objective
from .result import AttackResult
from .search import Search

if TYPE_CHECKING:
    from ..victims import Victim


class Attack:
    """The settings and the algorithm of an attack. Subclasses implement :meth:`search`.

    Nothing modifies an attack after ``__init__``; :class:`AttackExecutor` holds the state of a run.

    Args:
        eps: See :class:`ThreatModel`. By default ``default_eps``.
        norm: See :class:`ThreatModel`.
        region: See :class:`ThreatModel`.
        space: See :class:`ThreatModel`.
        objective: The name or config of the objective to maximise. Each attack has a default.
        batch_size: The number of images in one pass. By default it suits the device.
        sources: Surrogate detectors, each ``dict(config=..., checkpoint=...)``, or the path of an
            Ultralytics checkpoint, to attack in place of the victim. Their perturbations are
            summed and scaled to their mean L2 norm.
        aware: Against a joint defence, both evade its detector and attack through its denoiser,
            and keep the stronger result. If False, attack the model as if it were undefended.

    Attributes:
        access: What :meth:`search` needs from the victim.
        version: The version of the algorithm, which is part of a benchmark's cache key.
        training_image_count: The number of training images that :meth:`fit` uses, if any.
    """

    default_objective: str | dict = 'loss'
    default_eps: float = 4
    access: Literal['none', 'predictions', 'gradients'] = 'gradients'
    version = 2
    accepts_steps = True  # whether ``--steps`` applies, given a ``steps`` setting
    uses_model_crop = True  # whether it changes only the part of a chip that reaches the model
    queries_victim = True  # whether the victim, not the first source, labels an unlabelled image
    training_image_count = 0
    fit_gradient_evaluation_count = 0

    def __init__(
        self,
        eps: float | None = None,
        norm: str = 'linf',
        region: Region = 'image',
        space: str = 'stored',
        objective: str | Mapping | Objective | None = None,
        batch_size: int | None = None,
        sources: Sequence[dict | str | Path] = (),
        aware: bool = True,
    ) -> None:
        check_choice('aware', aware, (True, False))
        if batch_size is not None:
            check_number('batch_size', batch_size, minimum=1, integer=True)
        files = [dict(checkpoint=s) if isinstance(s, str | Path) else s for s in sources]
        if isinstance(sources, str | Mapping) or any(
            not isinstance(entry, dict) or set(entry) - {'config'} != {'checkpoint'}
            for entry in files
        ):
            raise InputError(
                'sources must be a list of dict(config=..., checkpoint=...) or of .pt files'
            )
        if sources and (space != 'stored' or self.training_image_count):
            raise InputError("sources needs space='stored', and an attack that trains no network")
        self.threat = ThreatModel(self.default_eps if eps is None else eps, norm, region, space)
        self.objective = build_from_registry(OBJECTIVES, objective or self.default_objective)
        self.batch_size, self.sources, self.aware = batch_size, tuple(files), aware

    def __repr__(self) -> str:
        values = vars(self) | self.describe_threat() | dict(objective=type(self.objective).__name__)
        names = [name for name in get_init_parameter_names(type(self)) if name in values]
        return f'{type(self).__name__}({", ".join(f"{name}={values[name]!r}" for name in names)})'

    @property
    def needs_victim(self) -> bool:
        """Whether the attack depends on a model."""
        return self.access != 'none'

    @property
    def gradient_evaluation_count(self) -> float:
        """The approximate cost of one image in gradient evaluations, for time estimates."""
        return getattr(self, 'steps', 1) * self.needs_victim * max(1, len(self.sources))

    def describe_threat(self) -> dict:
        """Return all bounds on the perturbation, as stored with the results."""
        return self.threat.to_dict()

    @property
    def transferred(self) -> bool:
        """Whether the perturbation is made on another model."""
        return bool(self.sources)

    @property
    def white_box(self) -> bool:
        """Whether the attack uses the gradients of the victim itself, with its defence."""
        return self.access == 'gradients' and self.aware and not self.transferred

    def search(self, search: Search) -> Tensor:
        """Return attacked parameters, shaped like ``search.budget.clean``.

        The executor projects and rounds them.
        """
        raise NotImplementedError

    def validate(self, victim: 'Victim') -> None:
        """Raise :class:`InputError` before any work if the attack cannot run on ``victim``."""
        if victim.is_classifier and self.threat.region != 'image':
            raise InputError(
                f'region={self.threat.region!r} needs boxes, and a chip has none. '
                "A classifier takes only region='image'"
            )

    def fit(self, victim: 'Victim', scenes: Sequence[Scene], seed: int) -> tuple[nn.Module, int]:
        """Train the network that :meth:`search` receives as ``search.network``.

        Returns:
            The network, and the number of queries to ``victim``.
        """
        raise NotImplementedError

    def get_training_image_count(self, victim: 'Victim') -> int:
        """Return the number of scenes that :meth:`fit` should receive."""
        return self.training_image_count

    def __call__(
        self, victim: 'Victim | None', scenes: Sequence[Scene], seed: int = 0
    ) -> list[AttackResult]:
        """Attack ``scenes`` with a new :class:`AttackExecutor`."""
        from .executor import AttackExecutor

        return AttackExecutor(self, victim).run(scenes, seed)


def build_attack(cfg: Any) -> Attack:
    """Build an attack from its name or its config, such as ``dict(type='PGD', eps=2)``."""
    return build_from_registry(ATTACKS, cfg)
