import numpy as np
import pytest
from scipy.stats import binomtest

from mmdet_sar_adv.datasets import ImageRecord
from mmdet_sar_adv.metrics import DETECTION, OperatingPoint
from mmdet_sar_adv.metrics.rates import compute_rates
from mmdet_sar_adv.structures import Detections


def match_image(scores, false_scores=(), shift=0):
    """Each object has a detection with its score, shifted by ``shift`` of its 10 pixels."""
    boxes = np.array(
        [[20.0 * i, 0, 20 * i + 10, 10] for i in range(len(scores) + len(false_scores))]
    )
    instances = [dict(bbox=box, bbox_label=0) for box in boxes[: len(scores)]]
    detections = Detections(
        boxes + np.array([shift, 0] * 2), np.array([*scores, *false_scores]), np.zeros(len(boxes))
    )
    return DETECTION.match(ImageRecord.from_instances('', instances), detections, False)


def test_sweep_counts_at_each_threshold():
    matches = [match_image([0.9, 0.5], [0.7]), match_image([0.2], [0.1, 0.33])]
    rates, sweep = compute_rates(matches, OperatingPoint(0.33))
    assert (rates['recall'], rates['precision'], rates['false_alarms_per_image']) == (2 / 3, 0.5, 1)
    recalls = dict(zip(sweep['score_thr'], sweep['recall'], strict=True))
    assert [recalls[threshold] for threshold in (0.2, 0.5, 0.55, 0.95)] == [1, 2 / 3, 1 / 3, 0]
    assert sweep['precision'][-1] is sweep['precision_interval'][-1] is None


def test_perfect_recall_on_few_objects_has_a_wide_interval():
    rates, _ = compute_rates([match_image([0.9])] * 6, OperatingPoint())
    expected = binomtest(6, 6).proportion_ci(method='wilson')
    assert rates['recall_interval'] == pytest.approx(list(expected))
    assert rates['false_alarms_per_image_interval'] == pytest.approx([0, 1.96**2 / 6], abs=1e-3)


def test_interval_accounts_for_objects_that_fail_together():
    matches = [match_image([score] * 50) for score in (0.9, 0.1) * 3]
    low, high = compute_rates(matches, OperatingPoint())[0]['recall_interval']
    assert low < 0.2 and high > 0.8


def test_outcomes_give_the_score_and_the_iou():
    matches = [
        match_image([0.9, 0.3], shift=2),
        match_image([0.8], shift=5),
        match_image([0.9], shift=10),
    ]
    result = OperatingPoint().list_outcomes(matches)
    assert result.outcomes.tolist() == [0, 2, 1, 2]
    assert result.scores == pytest.approx([0.9, 0.3, 0.8, np.nan], nan_ok=True)
    assert result.ious == pytest.approx([2 / 3, 2 / 3, 1 / 3, np.nan], nan_ok=True)
    assert result.false_alarm_counts.tolist() == [0, 1, 1]
