"""Imports Ultralytics without the effects that its import has on the process and on the user."""

import atexit
import logging
import os
import re
import shutil
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import patch

from ..errors import InputError

# The releases before it return other outputs from the head, and select its branch differently.
MIN_VERSION = '8.4.277'


def _parse_version(version: str) -> list[int]:
    return list(map(int, re.findall(r'\d+', version)))


def _import_isolated(name: str) -> None:
    import cv2
    import numpy as np
    import torch
    from PIL import Image

    directory = tempfile.mkdtemp(prefix='ultralytics-settings-')
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    variables = dict(YOLO_CONFIG_DIR=directory, YOLO_AUTOINSTALL='0', YOLO_OFFLINE='1')
    thread_count, disabled_level = cv2.getNumThreads(), logging.root.manager.disable
    logging.disable(logging.INFO)  # the announcement of the new settings file
    try:
        with (
            patch.dict(os.environ, variables),
            # Its ``Image.open`` installs a package when a file is not a known image format.
            patch.object(Image, 'open', Image.open),
            patch.object(torch, 'save', torch.save),
            patch.dict(vars(torch._tensor_str.PRINT_OPTS)),
            np.printoptions(),
        ):
            import_module(name).SETTINGS.update(sync=False)
    finally:
        logging.disable(disabled_level)
        cv2.setNumThreads(thread_count)


def import_ultralytics() -> None:
    """Import ``ultralytics.utils``, unless the caller has imported it already.

    Its settings file is then temporary, with telemetry and automatic installation disabled. The
    environment, ``PIL.Image.open``, ``torch.save``, OpenCV's thread count and the print options of
    NumPy and torch are restored.

    Raises:
        InputError: Ultralytics is not installed, or is older than ``MIN_VERSION``.
    """
    advice = f"pip install 'ultralytics>={MIN_VERSION}' (the extra [ultralytics]; AGPL-3.0)"
    if not find_spec('ultralytics'):
        raise InputError(f'This model needs the package ultralytics: {advice}')
    if 'ultralytics.utils' not in sys.modules:
        _import_isolated('ultralytics.utils')
    version = sys.modules['ultralytics'].__version__
    if _parse_version(version) < _parse_version(MIN_VERSION):
        raise InputError(f'ultralytics {version} is too old: {advice}')
