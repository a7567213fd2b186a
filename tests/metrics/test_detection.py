import contextlib
import io
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.evaluation import CocoMetric
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_sar_adv.datasets import Detections, ImageRecord
from mmdet_sar_adv.evaluation import SSDDMetric
from mmdet_sar_adv.metrics import DETECTION, MetricContext, OperatingPoint, evaluate_detections
from mmdet_sar_adv.metrics.average_precision import PrecisionRecallAccumulator
from mmdet_sar_adv.metrics.matching import match_detections

BOXES = np.array([[0.0, 0, 10, 10], [20, 20, 40, 30], [50, 50, 52, 52]])
CLASS_COUNT = 3
SEEDS = st.integers(0, 2**31)


def build_record(boxes=BOXES, crowd=False):
    labels = np.zeros(len(boxes), int)
    return ImageRecord(Path('a'), boxes, labels, np.broadcast_to(crowd, len(boxes)))


def build_detections(boxes, scores=0.9):
    return Detections(boxes, np.broadcast_to(scores, len(boxes)), np.zeros(len(boxes), int))


def match_all(records, detections):
    return list(map(match_detections, records, detections))


def compute_row(records, detections, clean_detections):
    matches = (match_all(records, each) for each in (detections, clean_detections))
    return DETECTION.compute_row(*matches, MetricContext(['ship']))[0]


def sample_boxes(rng, count):
    """Boxes on a coarse grid, so that IoUs tie and areas fall on the class boundaries."""
    corners = 8.0 * rng.integers(8, size=(count, 2))
    return np.hstack([corners, corners + rng.choice([8, 24, 32, 40, 96, 104], (count, 2))])


def sample_record(rng, count, annotate_areas=False):
    labels, crowd = rng.integers(CLASS_COUNT, size=count), rng.random(count) < 0.2
    areas = rng.choice([np.nan, 100, 2000, 20000], count) if annotate_areas else None
    return ImageRecord(Path('a'), sample_boxes(rng, count), labels, crowd, annotated_areas=areas)


def sample_detections(rng, record, count, decimals=1):
    boxes = np.vstack([record.boxes, sample_boxes(rng, 2)])
    indices = rng.integers(len(boxes), size=count)
    jitter = rng.choice([0, 0, 0, 2, -2, 8], (count, 4))
    labels = np.append(record.labels, [0, 1])[indices]
    return Detections(boxes[indices] + jitter, rng.random(count).round(decimals), labels)


def sample_dataset(rng, is_dense=False, annotate_areas=False):
    counts = [4, 0, *rng.integers(7, size=4)]
    records = [sample_record(rng, count, annotate_areas) for count in counts]
    records[0].crowd[0] = False
    detection_counts = [500 if is_dense else 5, *rng.integers(15, size=4), 0]
    return records, [
        sample_detections(rng, *pair) for pair in zip(records, detection_counts, strict=True)
    ]


def evaluate_with_pycocotools(records, detections):
    def build_coco(images):
        rows = [
            (index, *row) for index, image in enumerate(images) for row in zip(*image, strict=True)
        ]
        annotations = [
            dict(id=number, image_id=index, bbox=[*box[:2], *box[2:] - box[:2]], category_id=label)
            | dict(area=area, iscrowd=value, score=value)
            for number, (index, box, value, label, area) in enumerate(rows, 1)
        ]
        coco = COCO()
        coco.dataset = dict(
            images=[dict(id=index) for index in range(len(records))],
            categories=[dict(id=label) for label in range(CLASS_COUNT)],
            annotations=annotations,
        )
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            build_coco((r.boxes, r.crowd, r.labels, r.areas) for r in records),
            build_coco((*d, (d.boxes[:, 2:] - d.boxes[:, :2]).prod(1)) for d in detections),
            'bbox',
        )
        evaluation.params.maxDets = [100, 300, 1000]
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    return [None if value < 0 else value for value in evaluation.stats[:6]]


def compute_evaluator_metrics(metric_class, records, detections):
    metric = metric_class()
    metric.dataset_meta = dict(classes=tuple('abc'))
    for index, (record, image) in enumerate(zip(records, detections, strict=True)):
        instances = [
            dict(bbox=box.tolist(), bbox_label=int(label), ignore_flag=int(crowd))
            for box, label, crowd in zip(record.boxes, record.labels, record.crowd, strict=True)
        ]
        predicted = dict(zip(('bboxes', 'scores', 'labels'), map(torch.tensor, image), strict=True))
        sample = dict(img_id=index, ori_shape=(999, 999), instances=instances)
        metric.process({}, [dict(sample, pred_instances=predicted)])
    return metric.evaluate(len(records))


def build_grid_boxes(count):
    corners = 40.0 * np.stack(np.divmod(np.arange(count), int(count**0.5)), 1)
    return np.hstack([corners, corners + 20])


def test_ground_truth_scores_one_and_no_detections_score_zero():
    records = [build_record(), build_record(BOXES[:0])]
    perfect = [build_detections(BOXES), build_detections(BOXES[:0])]
    assert compute_row(records, perfect, perfect)['ap'] == pytest.approx(1)
    expected = dict(ap=0, ap50=0, ap_large=None, precision=None, recall=0, success_rate=1)
    assert compute_row(records, perfect[1:] * 2, perfect).items() >= expected.items()


def test_counts_skip_low_scores_and_crowds():
    records = [build_record(crowd=[False, False, True])]
    detections = build_detections(np.vstack([BOXES, BOXES[:1] + 70]), [0.9, 0.4, 0.9, 0.6])
    row = compute_row(records, [detections], [build_detections(BOXES)])
    assert row.items() >= dict(precision=0.5, recall=0.5, success_rate=0.5).items()


@pytest.mark.parametrize(('threshold', 'expected'), [(0.5, [1, 1, 1, 2]), (0.2, [2, 1, 0, 2])])
def test_operating_point_counts_outcomes(threshold, expected):
    boxes = np.array([BOXES[0], BOXES[1] + 4, BOXES[2], BOXES[0] + 70])
    matches = match_detections(build_record(), build_detections(boxes, [0.9, 0.8, 0.3, 0.6]))
    names = 'found', 'misplaced', 'missed', 'false_alarms'
    assert OperatingPoint(threshold).count_outcomes(matches) == dict(
        zip(names, expected, strict=True)
    )


@settings(max_examples=30)
@given(SEEDS, st.booleans())
def test_metrics_equal_pycocotools(seed, is_dense):
    dataset = sample_dataset(np.random.default_rng(seed), is_dense, annotate_areas=True)
    actual = list(evaluate_detections(*dataset).values())
    assert actual == pytest.approx(evaluate_with_pycocotools(*dataset), abs=1e-9)


@settings(max_examples=10)
@given(SEEDS, st.booleans())
def test_ssdd_metric_equals_coco_metric(seed, is_dense):
    dataset = sample_dataset(np.random.default_rng(seed), is_dense)
    expected = compute_evaluator_metrics(CocoMetric, *dataset)
    assert compute_evaluator_metrics(SSDDMetric, *dataset) == pytest.approx(expected, abs=6e-4)


def test_dense_image_uses_the_detection_limit_of_each_key():
    boxes = build_grid_boxes(192)
    dataset = [build_record(boxes)], [build_detections(boxes)]
    actual = compute_evaluator_metrics(SSDDMetric, *dataset)
    assert (actual['coco/bbox_mAP_50'], actual['coco/bbox_mAP']) == (1, 0.5248)
    assert actual == pytest.approx(compute_evaluator_metrics(CocoMetric, *dataset), abs=6e-4)


@given(SEEDS)
def test_image_weights_equal_repeated_images(seed):
    records, _ = sample_dataset(rng := np.random.default_rng(seed))
    detections = [sample_detections(rng, record, 8, decimals=12) for record in records]
    weights = np.hstack([np.ones((2, 1), int), rng.integers(3, size=(2, 5))])
    actual = PrecisionRecallAccumulator(match_all(records, detections)).compute_ap(weights)
    for row, ap_per_iou in zip(weights, actual, strict=True):
        repeated = ([items[i] for i in np.arange(6).repeat(row)] for items in (records, detections))
        assert ap_per_iou[0] == pytest.approx(evaluate_with_pycocotools(*repeated)[1])


@given(SEEDS)
def test_selection_is_no_weaker_than_any_uniform_selection(seed):
    records, _ = sample_dataset(rng := np.random.default_rng(seed))
    images = [
        [match_detections(r, sample_detections(rng, r, 6)) for _ in range(3)] for r in records
    ]
    indices = DETECTION.select_candidates(images)
    selected = [image[index] for image, index in zip(images, indices, strict=True)]
    uniform = map(DETECTION.compute_primary_metric, zip(*images, strict=True))
    assert DETECTION.compute_primary_metric(selected) <= min(uniform) + 1e-9


def test_selection_mixes_candidates():
    hit, miss = (
        match_detections(build_record(BOXES[:1]), build_detections(BOXES[:n])) for n in (1, 0)
    )
    images = [[hit, miss, hit], [miss, hit, hit], [hit, hit, miss]]
    assert DETECTION.select_candidates(images).tolist() == [1, 0, 2]


def test_scene_metrics_take_time_linear_in_the_object_count():
    def measure_seconds(count):
        boxes, durations = build_grid_boxes(count), []
        detections = build_detections(
            np.vstack([boxes + 1, boxes + 5]), np.linspace(1, 0, 2 * count)
        )
        for _ in range(3):
            start_time = time.thread_time()
            matches = [match_detections(build_record(boxes), detections, is_tiled=True)]
            assert DETECTION.compute_metrics(matches)['ap50'] == 1
            durations.append(time.thread_time() - start_time)
        return min(durations)

    assert measure_seconds(10_000) < 15 * measure_seconds(1_000)
