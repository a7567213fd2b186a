"""Training and testing, as in MMDetection's scripts, with the inputs validated first."""

from collections.abc import Sequence
from pathlib import Path

from mmdet.evaluation import DumpDetResults
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import barrier
from mmengine.runner import Runner

from ..compat import configure_cpu_distributed, use_safe_loader
from ..datasets import get_image_records
from ..datasets.config import (
    build_dataset,
    get_innermost_dataset_config,
    is_builtin_dataset,
    override_dataset_root,
    propagate_seed,
)
from ..datasets.images import check_images, require_8bit_image
from ..errors import InputError
from ..weights import read_checkpoint, validate_state_dict
from .pairs import complete_pairs_config
from .pretraining import run_pretraining
from .tta import enable_tta, unwrap_model
from .visualization import enable_visualization
from .work_directory import CheckpointRelocationHook, lock_work_directory, resolve_resume_checkpoint


def override_data_root(
    cfg: Config,
    data: str | Path | None,
    split: str | None = None,
    checkpoint_classes: Sequence[str] | None = None,
) -> None:
    """Point every dataloader at the directory ``data``, and the test dataloader at ``split``.

    Validation uses a holdout of the train split, so that the test split selects no checkpoint.
    ``checkpoint_classes`` are the class names that the tested checkpoint stores.
    """
    validation_dataset = (cfg.get('val_dataloader') or {}).get('dataset')
    uses_holdout = (
        validation_dataset
        and get_innermost_dataset_config(validation_dataset).get('split', 'holdout') == 'holdout'
    )
    default_splits = dict(
        train='train_minus_holdout' if uses_holdout else 'train', val='holdout', test='test'
    )
    for stage, default_split in default_splits.items():
        if not (loader := cfg.get(f'{stage}_dataloader')):
            continue
        stage_split, classes = (split, checkpoint_classes) if stage == 'test' else (None, None)
        was_builtin, evaluator = is_builtin_dataset(loader.dataset), cfg.get(f'{stage}_evaluator')
        loader['dataset'] = override_dataset_root(
            loader.dataset, data, stage_split, default_split, classes
        )
        is_overridden = data is not None or stage_split
        if is_overridden and evaluator and (not was_builtin or 'ann_file' in evaluator):
            cfg[f'{stage}_evaluator'] = dict(type='SSDDMetric')


def enable_amp(cfg: Config) -> None:
    """Select a mixed-precision optimiser wrapper for the current device."""
    if get_device() == 'cpu' or cfg.optim_wrapper.get('type') == 'BFloat16OptimWrapper':
        cfg.optim_wrapper.type = 'BFloat16OptimWrapper'
    else:
        cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')


def _build_runner(cfg: Config, *stages: str) -> Runner:
    if not cfg.get(f'{stages[0]}_dataloader'):
        raise InputError(f'{cfg.filename} has no {stages[0]}_dataloader')
    use_safe_loader()
    cfg.setdefault('default_scope', 'mmdet')
    propagate_seed(cfg)
    complete_pairs_config(cfg)
    for stage in stages:
        if loader := cfg.get(f'{stage}_dataloader'):
            dataset = build_dataset(loader.dataset, cfg.default_scope)
            paths = [record.path for record in get_image_records(dataset)]
            check_images(paths)
            if not is_builtin_dataset(loader.dataset) and 'LoadSARImage' not in str(loader.dataset):
                for path in paths:
                    require_8bit_image(path)
    configure_cpu_distributed(cfg)
    try:
        return RUNNERS.build(cfg) if 'runner_type' in cfg else Runner.from_cfg(cfg)
    except InputError:
        raise
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'{cfg.filename}: {error}') from error


def train(cfg: Config) -> Runner:
    """Train with a lock on ``cfg.work_dir``, after any ``cfg.pretraining``, and return the runner.

    Raises:
        InputError: The work directory is locked or holds checkpoints that are not resumed, or the
            data or ``cfg.load_from`` is invalid.
    """
    with lock_work_directory(cfg):
        resolve_resume_checkpoint(cfg)
        run_pretraining(cfg, train)
        backbone = cfg.model.get('backbone') or {}
        if cfg.get('load_from') and backbone.get('init_cfg'):
            backbone['init_cfg'] = None  # its weights would be downloaded only to be replaced
        runner = _build_runner(cfg, 'train', 'val')
        if cfg.get('load_from'):
            _validate_initial_checkpoint(runner, cfg.load_from, cfg.get('resume', False))
        runner.register_hook(CheckpointRelocationHook())
        runner.train()
        barrier()  # gloo aborts a process that exits during the cleanup of its last collective
    return runner


def _validate_initial_checkpoint(runner: Runner, path: str, resume: bool) -> None:
    checkpoint = read_checkpoint(path)
    if resume and not ('iter' in checkpoint.get('meta', {}) and 'message_hub' in checkpoint):
        raise InputError(f'{path} holds no training state to resume: pass it as load_from')
    # Fine-tuning may replace the heads, for other classes, but not the backbone or neck.
    prefixes = () if resume else ('backbone.', 'neck.')
    validate_state_dict(unwrap_model(runner.model), checkpoint, path, prefixes)


def test(
    cfg: Config,
    checkpoint: str,
    out: str | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    show_dir: str | None = None,
    tta: bool = False,
) -> dict:
    """Run the test loop and return its metrics.

    Args:
        cfg: The config, which is modified.
        checkpoint: The weights, which must match the model.
        out: A new pickle file for the clean predictions.
        data: A data directory that overrides the config's datasets.
        split: A split that overrides the config's test split.
        show_dir: A directory for the drawn images, relative to ``<work_dir>/<timestamp>``.
        tta: Predict with test-time augmentation.
    """
    if out and (not out.endswith(('.pkl', '.pickle')) or Path(out).exists()):
        raise InputError(f'--out {out}: must be a new file that ends in .pkl')
    checkpoint_data = read_checkpoint(checkpoint)
    cfg.load_from, cfg.resume = checkpoint, False
    classes = checkpoint_data.get('meta', {}).get('dataset_meta', {}).get('classes')
    override_data_root(cfg, data, split, classes)
    if show_dir:
        enable_visualization(cfg, show_dir)
    if tta:
        enable_tta(cfg)
    runner = _build_runner(cfg, 'test')
    validate_state_dict(unwrap_model(runner.model), checkpoint_data, checkpoint)
    if out:
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=out))
    metrics = runner.test()
    barrier()
    return metrics
