"""The frozen suite: each corruption's model and its parameter at each severity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from torch import Tensor

from ..errors import InputError, check_choice, check_number
from ..structures import Scene
from ..victims.validation import validate_scene
from . import basic, radar
from .batch import CorruptionBatch

AzimuthAxis = Literal['random', 'vertical', 'horizontal']

SUITE_VERSION = 1  # increment it with any change to the images that the suite produces
SEVERITIES, DEFAULT_SEVERITY = (1, 2, 3, 4, 5), 3


class CorruptionModel(NamedTuple):
    """One entry of the suite.

    Attributes:
        function: Returns the corrupted values of a batch, given a parameter.
        parameters: The parameter at each severity.
        acts_on_power: Whether the values are power, as opposed to grey levels.
        uses_azimuth: Whether the result depends on the azimuth axis.
    """

    function: Callable[[CorruptionBatch, float], Tensor]
    parameters: tuple[float, ...]
    acts_on_power: bool = True
    uses_azimuth: bool = False


_BASIC = dict(
    speckle=CorruptionModel(basic.add_speckle, (16, 8, 4, 2, 1)),
    blur=CorruptionModel(basic.apply_gaussian_blur, (0.5, 1, 1.5, 2, 3), acts_on_power=False),
    contrast=CorruptionModel(basic.reduce_contrast, (0.8, 0.6, 0.4, 0.3, 0.2), acts_on_power=False),
    resolution=CorruptionModel(basic.reduce_resolution, (1.5, 2, 3, 4, 6), acts_on_power=False),
    jpeg=CorruptionModel(basic.compress_jpeg, (50, 30, 20, 10, 5), acts_on_power=False),
)
SUITE = _BASIC | dict(
    correlated_speckle=CorruptionModel(radar.add_correlated_speckle, (16, 8, 4, 2, 1)),
    noise_floor=CorruptionModel(radar.raise_noise_floor, (-6, -3, 0, 3, 6)),
    sea_clutter=CorruptionModel(radar.add_sea_clutter, (20, 10, 4, 2, 1)),
    defocus=CorruptionModel(radar.apply_defocus, (0.5, 1, 2, 3, 4), uses_azimuth=True),
    sidelobes=CorruptionModel(radar.add_sidelobes, (-20, -16, -13, -10, -7)),
    ghosts=CorruptionModel(radar.add_ghosts, (-20, -15, -11, -8, -5), uses_azimuth=True),
    interference=CorruptionModel(radar.add_interference, (-9, -6, -3, 0, 3), uses_azimuth=True),
    scalloping=CorruptionModel(radar.add_scalloping, (1, 2, 4, 6, 8), uses_azimuth=True),
)
_GROUPS = dict(all=tuple(SUITE), basic=tuple(_BASIC))


@dataclass(frozen=True)
class Corruption:
    """One corruption at one severity.

    Attributes:
        name: A key of ``SUITE``.
        severity: From 1 to 5.
        azimuth_axis: The image axis along azimuth. ``'random'`` draws it for each image.
    """

    name: str
    severity: int = DEFAULT_SEVERITY
    azimuth_axis: AzimuthAxis = 'random'

    def __post_init__(self) -> None:
        check_choice('corruption', self.name, SUITE)
        check_number('severity', self.severity, SEVERITIES[0], SEVERITIES[-1], integer=True)
        check_choice('azimuth_axis', self.azimuth_axis, get_args(AzimuthAxis))

    @property
    def model(self) -> CorruptionModel:
        """The entry of ``SUITE``."""
        return SUITE[self.name]

    def validate(self, scene: Scene) -> None:
        """Raise :class:`InputError` if ``scene`` is invalid, or its power is needed and unknown."""
        validate_scene(scene)
        if self.model.acts_on_power and scene.gain_response:
            scene.gain_response.require_scale(scene.key, f'corruption={self.name!r}')

    def apply(self, batch: CorruptionBatch) -> Tensor:
        """Return the corrupted (N, C, H, W) values. Those of invalid pixels are undefined."""
        parameter = self.model.parameters[self.severity - 1]
        return self.model.function(batch.fill_invalid_pixels(), parameter)

    def to_dict(self) -> dict:
        """Return everything that determines the images, besides the data and the seed."""
        return dict(
            corruption=self.name,
            severity=int(self.severity),
            azimuth_axis=self.azimuth_axis if self.model.uses_azimuth else None,
            corruption_version=SUITE_VERSION,
        )


def _to_list(name: str, value: object) -> list:
    values = list(value) if isinstance(value, list | tuple | range) else [value]
    if not values:
        raise InputError(f'{name}={value!r}: give at least one value')
    return values


def build_corruptions(
    names: str | Sequence[str],
    severities: int | Sequence[int] = SEVERITIES,
    azimuth_axis: AzimuthAxis = 'random',
) -> list[Corruption]:
    """Return each distinct corruption at each severity, in ascending order of severity.

    Args:
        names: Keys of ``SUITE``, or the groups ``'all'`` and ``'basic'``.
        severities: From 1 to 5.
        azimuth_axis: See :class:`Corruption`.

    Raises:
        InputError: A name, a severity or the axis is invalid.
    """
    corruptions = []
    for group in _to_list('names', names):
        check_choice('corruption', group, [*_GROUPS, *SUITE])
        for name in _GROUPS.get(group, [group]):
            series = [Corruption(name, s, azimuth_axis) for s in _to_list('severities', severities)]
            corruptions += sorted(series, key=lambda corruption: corruption.severity)
    return list(dict.fromkeys(corruptions))
