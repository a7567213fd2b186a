"""Scoring, tiles, threats and reports for rotated boxes, with a function as the detector."""

import csv
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from evaluation_helpers import read_json
from helpers import compute_perturbation, run_attack, scene_to_record
from raster_helpers import write_with_gdal
from rasterio.transform import Affine
from rotated_helpers import (
    compute_polygon_iou,
    detect_bright_boxes,
    draw_ships,
    to_points,
    to_polygon,
    write_rotated_dataset,
)

from mmdet_sar_adv import attack_image
from mmdet_sar_adv.datasets.collage import build_collage
from mmdet_sar_adv.datasets.drawing import GROUND_TRUTH_COLOR, draw_panel
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.evaluation.compare import compare
from mmdet_sar_adv.metrics.matching import match_detections
from mmdet_sar_adv.structures import Detections
from mmdet_sar_adv.threats import ScattererThreat, build_budget
from mmdet_sar_adv.victims import Victim

SCENE = draw_ships([[30, 30, 50, 10, math.pi / 4], [70, 75, 30, 12, -0.3]])
VICTIM = Victim(detect_bright_boxes, rotated=True)


def test_matching_uses_polygons_unless_one_side_is_upright():
    # The first crosses its ship, and has the same enclosing box.
    boxes = np.array([[30, 30, 50, 10, -math.pi / 4], [72, 75, 30, 12, math.pi - 0.2]])
    detections = Detections(boxes, np.array([0.9, 0.8]), np.zeros(2, int))
    matches = match_detections(record := scene_to_record(SCENE), detections)
    assert matches.true_positives[0, 0].tolist() == [False, True]
    assert matches.overlap_ious == pytest.approx([*map(compute_polygon_iou, boxes, SCENE.boxes)])
    upright = replace(record, boxes=shapely.bounds(list(map(to_polygon, SCENE.boxes))))
    assert match_detections(upright, detections).matched_ious[0, 0] == pytest.approx(1)


def test_tiles_give_each_ship_once_with_its_full_length():
    boxes = [[100, 90, 150, 12, 0.6], [100, 112, 40, 8, 0.6], [30, 150, 30, 10, -1]]
    scene = draw_ships(boxes, (200, 200))
    (detections,) = Victim(detect_bright_boxes, rotated=True, tile=96).detect([scene])
    iou = np.array([[compute_polygon_iou(a, b) for b in boxes] for a in detections.boxes])
    assert (iou[detections.scores > 0.5].max(0) > 0.8).all() and (iou > 0.3).sum() == 3


def test_region_follows_the_rotated_boxes():
    (result,) = run_attack(VICTIM, [SCENE], 'square', steps=2, region='ships')
    rows, columns = np.nonzero(compute_perturbation(result)[..., 0])
    ships = shapely.union_all(list(map(to_polygon, SCENE.boxes)))
    assert shapely.distance(shapely.points(columns + 0.5, rows + 0.5), ships).max() < 0.71
    assert len(rows) > ships.area


def test_scatterers_stay_near_a_box_that_leaves_the_image():
    scene, threat = draw_ships([[8, 40, 70, 6, 1.1]]), ScattererThreat(count=100, distance=3)
    budget = build_budget(threat, [scene], [0], torch.device('cpu'))
    far = budget.at_peak(60 * budget.draw_noise()[..., :2])
    (positions,) = budget.get_markers(torch.cat([budget.random_point(), far], 2))
    distances = shapely.distance(shapely.points(positions), to_polygon(scene.boxes[0]))
    assert distances.max() == pytest.approx(3, abs=1e-3) and positions.min() >= 0


def test_drawing_follows_the_outline():
    panel = draw_panel(SCENE.image, SCENE.boxes[:1], size=384)
    points = np.argwhere((panel == GROUND_TRUTH_COLOR).all(2))[:, ::-1] / 4
    assert shapely.distance(shapely.points(points), to_polygon(SCENE.boxes[0]).exterior).max() < 1


def test_collage_moves_rotated_boxes_with_their_ships():
    collage = build_collage([SCENE] * 2, (90, 180), np.random.default_rng(0), zoom=(1.2, 1.2))
    columns, rows = collage.boxes[:, :2].astype(int).T
    assert collage.boxes.shape[1:] == (5,) and (collage.image[rows, columns] == 200).all()


def test_benchmark_reports_rotated_objects(tmp_path):
    data = write_rotated_dataset(tmp_path / 'data', [SCENE])
    transform = Affine(0.001, 0, 10, 0, -0.001, 50)
    write_with_gdal(data / 'a.tif', SCENE.image[..., 0], crs='EPSG:4326', transform=transform)
    (data / 'test.json').write_text((data / 'test.json').read_text().replace('0.png', 'a.tif'))
    options = dict(data=data, attacks=['noise'], checks=False)
    results = benchmark(
        VICTIM, out=tmp_path / 'a', corruptions='speckle', severities=[1], **options
    )
    assert results['box_type'] == 'rotated' and [r['recall'] for r in results['rows']] == [1] * 3
    assert 'IoU of their polygons' in (tmp_path / 'a/report.html').read_text()
    lines = csv.DictReader((tmp_path / 'a/objects.csv').read_text().splitlines())
    features = read_json(tmp_path / 'a/objects.geojson')['features']
    for box, feature, line in zip(SCENE.boxes, features, lines, strict=False):
        stored = [line[key] for key in ('cx', 'cy', 'width', 'height', 'angle')]
        assert compute_polygon_iou(stored, box) > 0.999
        assert float(line['x2']) == pytest.approx(to_polygon(box).bounds[2], abs=1e-2)
        expected = shapely.Polygon(to_points(box) * [0.001, -0.001] + [10, 50])
        assert shapely.geometry.shape(feature['geometry']).hausdorff_distance(expected) < 1e-6

    upright = Victim(lambda _: shapely.bounds(list(map(to_polygon, SCENE.boxes))))
    results = benchmark(upright, out=tmp_path / 'b', **options)
    assert 'box_type' not in results and results['rows'][0]['ap'] == pytest.approx(1)
    with pytest.raises(InputError, match='only one was scored on rotated boxes'):
        compare([tmp_path / 'a', tmp_path / 'b'], Path(tmp_path, 'both'))


def test_invalid_rotated_boxes_name_the_cause():
    in_degrees = [[30, 30, 50, 10, 45]]
    with pytest.raises(InputError, match=r'45.0\] is not \(cx, cy, width, height, angle in rad'):
        Victim(lambda _: in_degrees, rotated=True).detect([SCENE])
    with pytest.raises(InputError, match=r'five values must be .* angle in radians'):
        attack_image(VICTIM, SCENE.image, 'square', in_degrees)
    with pytest.raises(InputError, match='predicts upright boxes'):
        attack_image(Victim(lambda _: []), SCENE.image, 'square', SCENE.boxes)
