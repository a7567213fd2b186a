"""The table of process-wide patches, each applied when its trigger module has been imported."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from types import ModuleType

from wrapt import register_post_import_hook

from .checkpoints import has_weights_only_default, patch_checkpoint_saving, use_safe_loader
from .distributed import patch_reduce_mean
from .mmrotate import (
    ROTATED_COCO_METRIC_MODULE,
    patch_faster_coco_metric,
    patch_mmrotate_registries,
    patch_rotated_coco_eval,
)
from .packages import patch_config_path_resolution, patch_find_loader, patch_package_lookup


@dataclass
class Patch:
    """One process-wide change to another library.

    Attributes:
        trigger: The module after whose import the patch is applied.
        apply: Applies the patch.
        summary: What is changed and why, as ``doctor`` prints it.
        is_needed: Whether the installed versions need the patch.
        is_applied: Whether the import of ``trigger`` has applied the patch in this process.
    """

    trigger: str
    apply: Callable[[], None]
    summary: str
    is_needed: Callable[[], bool] = lambda: True
    is_applied: bool = False

    def __call__(self, module: ModuleType) -> None:
        """Apply the patch if it is needed. This is the post-import hook of ``trigger``."""
        if not self.is_applied and self.is_needed():
            self.apply()
            self.is_applied = True


def patch_mmcv_operators() -> None:
    """Supply the operators of ``mmcv._ext``."""
    from .mmcv_ops import install_fallback_extension

    install_fallback_extension()


def patch_worker_imports() -> None:
    """Make a spawned process import this package before it unpickles its target and dataset."""
    from multiprocessing import current_process

    # Each ``Process`` copies ``_config`` and pickles it first. A function unpickles by import.
    current_process()._config['mmdet_sar_adv'] = install_patches  # type: ignore[attr-defined]


def disable_openmp_dynamic_threads() -> None:
    """Undo ``omp_set_dynamic(1)``, which an OpenMP build of OpenCV calls when it is loaded."""
    import ctypes

    import torch

    if set_dynamic := getattr(ctypes.CDLL(torch._C.__file__), 'omp_set_dynamic', None):
        set_dynamic(0)


def patch_registry_locations() -> None:
    """Add this package to the modules that MMDetection's registries import at the next lookup."""
    from mmengine.registry import Registry

    for registry in vars(sys.modules['mmdet.registry']).values():
        if isinstance(registry, Registry) and registry.scope == 'mmdet':
            registry._locations = [*registry._locations, 'mmdet_sar_adv.registration']
            registry._imported = False


def patch_ssd_head_loss_cls() -> None:
    """Define ``SSDHead.loss_cls``, as a property so that a subclass can still have that loss."""
    from mmdet.models.dense_heads import SSDHead

    SSDHead.loss_cls = property(lambda head: head._modules.get('loss_cls'))


PATCHES = (
    Patch(
        'mmengine',
        patch_find_loader,
        'pkgutil.find_loader: restored, since mmengine 0.10.7 calls it and Python 3.14 lacks it',
        lambda: sys.version_info >= (3, 14),
    ),
    Patch(
        'mmengine.config',
        patch_package_lookup,
        "mmengine.config: resolves 'mmdet::' without pkg_resources, which setuptools dropped",
        lambda: not find_spec('pkg_resources'),
    ),
    Patch(
        'mmengine.config',
        patch_config_path_resolution,
        "mmengine.Config: resolves _base_ = 'mmdet_sar_adv::...'",
    ),
    Patch(
        'mmengine.runner',
        use_safe_loader,
        'CheckpointLoader: unpickles with an allow list (before torch 2.6, only once we load one)',
        has_weights_only_default,
    ),
    Patch('mmengine.runner', patch_checkpoint_saving, 'Runner.save_checkpoint: writes atomically'),
    Patch(
        'mmcv',
        patch_mmcv_operators,
        "mmcv.ops: uses torchvision's operators, since mmcv has no compiled ones",
        lambda: 'mmcv._ext' not in sys.modules and not find_spec('mmcv._ext'),
    ),
    Patch(
        'mmcv',
        patch_worker_imports,
        'multiprocessing: spawn and forkserver workers import mmdet_sar_adv first',
    ),
    Patch(
        'mmcv',
        disable_openmp_dynamic_threads,
        "OpenMP: no dynamic thread counts, with which torch's convolutions deadlock",
    ),
    Patch(
        'mmdet.registry',
        patch_registry_locations,
        'mmdet.registry: imports the classes of mmdet_sar_adv at the first lookup',
    ),
    Patch(
        'mmdet.utils.dist_utils',
        patch_reduce_mean,
        'mmdet.utils.reduce_mean: does not communicate while an attack computes a loss',
    ),
    Patch(
        'mmdet.models',
        patch_ssd_head_loss_cls,
        'SSDHead.loss_cls: defined, since predict reads it in mmdet 3.3.0',
    ),
    Patch(
        'mmrotate',
        patch_faster_coco_metric,
        'mmdet.evaluation.FasterCocoMetric: defined as CocoMetric, since MMRotate imports it',
    ),
    Patch(
        ROTATED_COCO_METRIC_MODULE,
        patch_rotated_coco_eval,
        "RotatedCocoEval: accepts mmdet 3.3.0's COCO objects, which are those of pycocotools",
    ),
    Patch(
        'mmrotate.registry',
        patch_mmrotate_registries,
        'mmrotate.registry: finds the classes of mmdet_sar_adv without the prefix mmdet.',
    ),
)


def install_patches() -> None:
    """Apply each patch whose trigger is imported, and hook the import of the other triggers."""
    for patch in PATCHES:
        register_post_import_hook(patch, patch.trigger)
