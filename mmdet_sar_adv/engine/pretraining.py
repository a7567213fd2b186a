"""The optional first stage of a training run, which a config describes under ``pretraining``."""

from collections.abc import Callable, Mapping
from pathlib import Path

from mmengine.config import Config

from ..errors import InputError

_DIRECTORY_NAME, _COMPLETION_MARKER = 'pretraining', 'complete'


def run_pretraining(cfg: Config, train: Callable[[Config], object]) -> None:
    """Train ``cfg`` with the overrides in ``cfg.pretraining``, and set ``load_from`` to the result.

    The stage has a subdirectory of the work directory, and resumes there. It is skipped if ``cfg``
    has a checkpoint to start from.
    """
    if not (overrides := cfg.get('pretraining')) or cfg.get('load_from'):
        return
    if not isinstance(overrides, Mapping):
        raise InputError(f'pretraining={overrides!r}: expected a dict of config overrides')
    directory = Path(cfg.work_dir, _DIRECTORY_NAME)
    if not (directory / _COMPLETION_MARKER).exists():
        stage = Config(cfg.to_dict(), filename=cfg.filename)
        stage.merge_from_dict(
            dict(overrides, pretraining=None, work_dir=str(directory), resume='auto')
        )
        if stage.get('visualizer'):  # a name denotes one global instance, with its directory
            stage.visualizer.name = str(directory)
        train(stage)
        if not (directory / 'last_checkpoint').exists():
            raise InputError('pretraining saved no checkpoint: enable default_hooks.checkpoint')
        (directory / _COMPLETION_MARKER).touch()
    last_name = Path((directory / 'last_checkpoint').read_text().strip()).name
    cfg.load_from = str(directory / last_name)
