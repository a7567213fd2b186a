"""Metrics for MMEngine's evaluator."""

from collections.abc import Sequence

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from ..datasets import ImageRecord
from ..datasets.sources import unify_box_types
from ..errors import InputError
from ..metrics import evaluate_detections
from ..structures import Detections
from ..structures.geometry import is_rotated

_KEY_SUFFIXES = dict(ap='', ap50='_50', ap75='_75', ap_small='_s', ap_medium='_m', ap_large='_l')


@METRICS.register_module()
class SSDDMetric(BaseMetric):
    """COCO box AP from the dataset's own boxes, with the keys and limits of ``CocoMetric``.

    It needs no annotation file, and returns 0 instead of no keys when nothing is detected. Rotated
    detections on rotated labels are matched by the IoU of their polygons.
    """

    default_prefix = 'coco'

    def process(self, data_batch: object, data_samples: Sequence[dict]) -> None:
        """Collect the ground truth and the detections of one batch."""
        for sample in data_samples:
            if 'instances' not in sample:
                raise InputError(
                    "SSDDMetric needs SSDDDataset, or 'instances' in PackDetInputs' meta_keys"
                )
            keys, predicted = ('bboxes', 'scores', 'labels'), sample['pred_instances']
            arrays = [predicted[key].float().cpu().numpy() for key in keys]
            self.results.append([ImageRecord.from_instances('', sample['instances']), arrays])

    def compute_metrics(self, results: list) -> dict[str, float]:
        """Return ``bbox_mAP`` and its variants; -1 for a size class without objects."""
        records, arrays = zip(*results, strict=True)
        detections = list(map(Detections._make, arrays))
        has_rotation = any(is_rotated(image.boxes) for image in detections)
        metrics = evaluate_detections(
            [record.select_boxes(has_rotation) for record in unify_box_types(records)], detections
        )
        return {
            f'bbox_mAP{_KEY_SUFFIXES[name]}': -1.0 if value is None else round(value, 4)
            for name, value in metrics.items()
        }


@METRICS.register_module()
class ChipAccuracy(BaseMetric):
    """The percentage of correctly classified chips, as ``accuracy/top1``."""

    default_prefix = 'accuracy'

    def process(self, data_batch: object, data_samples: Sequence[dict]) -> None:
        """Record whether each chip of one batch is classified correctly."""
        for sample in data_samples:
            predicted, true = (sample[key]['labels'] for key in ('pred_instances', 'gt_instances'))
            self.results.append(predicted[:1].tolist() == true.tolist())

    def compute_metrics(self, results: list) -> dict[str, float]:
        """Return ``top1`` in percent."""
        return dict(top1=100 * sum(results) / len(results))
