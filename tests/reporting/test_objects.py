"""objects.csv, images.csv, thresholds.csv and objects.geojson."""

import csv
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
from evaluation_helpers import load_masked_config, read_json, run_benchmark

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.reporting import StoredResults
from mmdet_sar_adv.reporting.geojson import format_geojson
from mmdet_sar_adv.reporting.results import get_row_id
from mmdet_sar_adv.reporting.survival import build_survival_series

OUTCOMES = 'found', 'misplaced', 'missed'


def read_lines(path, row=None):
    with path.open(newline='') as file:
        return [line for line in csv.DictReader(file) if row in (None, line['row'])]


def assert_counts_equal_results(directory):
    for row in read_json(directory / 'results.json')['rows']:
        objects, images = (
            read_lines(directory / f'{name}.csv', get_row_id(row)) for name in ('objects', 'images')
        )
        assert Counter(line['outcome'] for line in objects) == Counter(
            {k: row[k] for k in OUTCOMES}
        )
        for key in (*OUTCOMES, 'false_alarms'):
            assert sum(int(line[key]) for line in images) == row[key]


def test_counts_equal_those_of_results_json(mixed_run, content):
    assert_counts_equal_results(mixed_run)
    lines = read_lines(mixed_run / 'objects.csv')
    assert {line['outcome'] for line in lines} == set(OUTCOMES)
    assert {(line['image'], line['shore']) for line in lines} == {
        ("'=scene<0>.tif", ''),
        ('scene1.png', 'inshore'),
        ('scene2.png', ''),
    }
    for line in lines:
        assert (float(line['score'] or 0) >= 0.5) == (line['outcome'] != 'missed')
        assert float(line['iou'] or 0) >= dict(found=0.5, misplaced=0.1, missed=0)[line['outcome']]
    points = [
        line for line in read_lines(mixed_run / 'thresholds.csv') if line['score_thr'] == '0.5'
    ]
    assert [float(point['recall']) for point in points] == [r['recall'] for r in content['rows']]


def test_inconclusive_rows_are_marked(tiny_detector, tmp_path):
    config = load_masked_config(tiny_detector, 'zero')
    options = dict(config=config, eps=[2, 4], limit=1, require='recall>=0')
    content = run_benchmark(tiny_detector, tmp_path, **options)
    assert_counts_equal_results(tmp_path)
    lines = read_lines(tmp_path / 'objects.csv', 'fgsm_eps2')
    assert {line['inconclusive'] for line in lines} == {'True'} and 'min_lost_eps' not in lines[0]
    assert content['requirements'][0]['status'] == 'inconclusive'
    assert (tmp_path / 'results.md').read_text().startswith('# Inconclusive')


def test_chips_have_their_predicted_class(classifier, tmp_path):
    rows = run_benchmark(classifier, tmp_path, eps=[2, 16], limit=6)['rows']
    for row in rows:
        lines = read_lines(tmp_path / 'objects.csv', get_row_id(row))
        is_correct = [line['outcome'] == 'correct' for line in lines]
        assert is_correct == [line['class'] == line['predicted_class'] for line in lines]
        assert np.mean(is_correct) == row['accuracy']
    assert rows[-1]['accuracy'] < 1 and (tmp_path / 'plots/survival.pdf').is_file()


def test_smallest_eps_is_that_of_the_first_loss(mixed_run):
    names = {0: 'clean', 2: 'rank_eps2', 6: 'rank_eps6', 12: 'rank_eps12'}
    rows = {eps: read_lines(mixed_run / 'objects.csv', name) for eps, name in names.items()}
    expected = [
        min((eps for eps in rows if rows[eps][index]['outcome'] != 'found'), default=np.inf)
        for index in range(len(rows[0]))
    ]
    assert [float(line['min_lost_eps']) for line in rows[6]] == expected and len(set(expected)) > 1
    assert not read_lines(mixed_run / 'objects.csv', 'rap_eps255')[0]['min_lost_eps']
    results = StoredResults.load(mixed_run)
    series = {s.name: s for s in build_survival_series(results.content['rows'], results.objects)}
    assert series.keys() == {'rank', 'contrast'}
    assert series['rank'].compute_fractions() == [np.mean(np.array(expected) > e) for e in names]


def test_geojson_locates_the_ships_of_georeferenced_images(mixed_run):
    features = read_json(mixed_run / 'objects.geojson')['features']
    lines = [x for x in read_lines(mixed_run / 'objects.csv', 'rank_eps12') if '.tif' in x['image']]
    for feature, line in zip(features, lines, strict=True):
        polygon, properties = shapely.geometry.shape(feature['geometry']), feature['properties']
        x1, y1, x2, y2 = (float(line[key]) / 1000 for key in ('x1', 'y1', 'x2', 'y2'))
        assert polygon.bounds == pytest.approx((10 + x1, 50 - y2, 10 + x2, 50 - y1), abs=1e-6)
        assert polygon.exterior.is_ccw and properties['image'] == '=scene<0>.tif'
        assert properties['outcome_rank_eps12'] == line['outcome']


def test_geojson_is_cut_at_the_antimeridian(mixed_run):
    results = StoredResults.load(mixed_run)
    corners = np.full_like(results.objects.corners, np.nan)
    corners[0] = [[-179.9, 1], [179.8, 1], [179.8, 0], [-179.9, 0]]
    text = format_geojson(results.content['rows'], replace(results.objects, corners=corners))
    (feature,) = json.loads(text)['features']
    parts = shapely.geometry.shape(feature['geometry']).geoms
    assert [part.bounds for part in parts] == [(179.8, 0, 180, 1), (-180, 0, -179.9, 1)]


def test_report_keeps_a_file_that_it_did_not_write(copied_run, capsys):
    (copied_run / '.mmdet_sar_adv.outputs').unlink()  # as in a directory of an earlier release
    (copied_run / 'objects.csv').write_text('user data')
    assert main(['report', str(copied_run)]) == 2
    assert 'objects.csv is not recorded as an output' in capsys.readouterr().err
    assert (copied_run / 'objects.csv').read_text() == 'user data'


def test_damaged_or_stale_outcomes_are_not_reported(copied_run, content, capsys):
    del content['rows'][-1]
    (copied_run / 'results.json').write_text(json.dumps(content))
    assert StoredResults.load(copied_run).objects is None
    (path := copied_run / 'objects.npz').write_bytes(path.read_bytes()[:100])
    assert main(['report', str(copied_run)]) == 2
    assert 'objects.npz: damaged' in capsys.readouterr().err
