"""Ultralytics detectors behind the model protocols.

Ultralytics is optional and licensed under AGPL-3.0. This package is imported only when such a model
is loaded, and no other module imports Ultralytics.
"""

from ...compat.ultralytics import import_ultralytics

import_ultralytics()

from .checkpoint import load_ultralytics_model  # noqa: E402
from .model import UltralyticsModel  # noqa: E402

__all__ = ['UltralyticsModel', 'load_ultralytics_model']
