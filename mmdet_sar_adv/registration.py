"""Imports every module that registers a class. MMDetection's registries import this one lazily."""

from . import art, attacks, engine, evaluation, models, transforms  # noqa: F401
from .datasets import loader, mstar, ssdd  # noqa: F401
