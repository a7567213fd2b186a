"""Lets onedl-mmrotate 1.2.1 run on mmdet 3.3.0, and its configs name this package's classes."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

ROTATED_COCO_METRIC_MODULE = 'mmrotate.evaluation.metrics.rotated_coco_metric'


def patch_faster_coco_metric() -> None:
    """Define the base class of ``RotatedCocoMetric``, which only onedl-mmdetection has."""
    import mmdet.evaluation

    vars(mmdet.evaluation).setdefault('FasterCocoMetric', mmdet.evaluation.CocoMetric)


def patch_rotated_coco_eval() -> None:
    """Convert the arguments of ``RotatedCocoEval`` from pycocotools to faster-coco-eval."""
    from faster_coco_eval import COCO

    evaluator_class = sys.modules[ROTATED_COCO_METRIC_MODULE].RotatedCocoEval
    initialize = evaluator_class.__init__

    def convert_and_initialize(self: Any, truth: Any, results: Any, *args: Any, **kw: Any) -> None:
        pair = (each if isinstance(each, COCO) else COCO(each.dataset) for each in (truth, results))
        initialize(self, *pair, *args, **kw)

    evaluator_class.__init__ = convert_and_initialize


def _get_class(get_upstream: Callable[[str], Any], registry_name: str, key: str) -> Any:
    import mmdet.registry

    if (upstream := get_upstream(key)) or not hasattr(mmdet.registry, registry_name):
        return upstream
    registered = getattr(mmdet.registry, registry_name).get(key)
    return (
        registered if getattr(registered, '__module__', '').startswith('mmdet_sar_adv.') else None
    )


def patch_mmrotate_registries() -> None:
    """Find this package's classes under ``default_scope='mmrotate'`` without a prefix."""
    for name, registry in vars(sys.modules['mmrotate.registry']).items():
        if getattr(registry, 'scope', None) == 'mmrotate':
            registry.get = partial(_get_class, registry.get, name)
