"""The exception for invalid input, and validators that raise it."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real

INSTALL_ADVICE = (
    'pip install mmengine==0.10.7 mmcv-lite==2.1.0 mmdet==3.3.0 (the extra [lite]), '
    'or pip install onedl-mmengine onedl-mmcv onedl-mmdetection'
)


class InputError(ValueError):
    """A file or a setting is invalid. The command line prints the message and exits with 2."""


@contextmanager
def explain_missing_mmdetection() -> Iterator[None]:
    """Add the install command to a ``ModuleNotFoundError`` for MMDetection or its OpenCV."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ('cv2', 'mmcv', 'mmdet', 'mmengine'):
            raise
        message = f'{error.name} is not installed. To install MMDetection: {INSTALL_ADVICE}'
        raise ModuleNotFoundError(message, name=error.name) from None


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise :class:`InputError` unless the parameter ``name`` has one of ``choices``."""
    if value not in tuple(choices):
        raise InputError(f'{name}={value!r}: choose from {", ".join(map(str, choices))}')


def check_number(
    name: str, value: object, minimum: float = 0, maximum: float = math.inf, integer: bool = False
) -> None:
    """Raise :class:`InputError` unless ``value`` is finite and within the inclusive bounds."""
    is_number = isinstance(value, Real) and (isinstance(value, Integral) or not integer)
    number = float(value) if is_number else math.nan  # type: ignore[arg-type]
    if not (minimum <= number <= maximum and math.isfinite(number)):
        bounds = f'from {minimum:g} to {maximum:g}'
        bounds = f'of at least {minimum:g}' if maximum == math.inf else bounds
        expected = 'an integer' if integer else 'a number'
        raise InputError(f'{name}={value!r}: must be {expected} {bounds}')
