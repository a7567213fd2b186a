import numpy as np
import pytest
from helpers import compute_metrics, compute_perturbation
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets import Detections, Scene
from mmdet_sar_adv.datasets.writer import write_split
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.victims import load_victim
from mmdet_sar_adv.victims.tiling import compute_tile_windows, merge_tile_detections


@pytest.fixture(scope='module')
def strip(scenes):
    """A scene of 96 by 1,728 pixels."""
    parts = [*scenes, *scenes[:6]]
    boxes = [part.boxes + np.array([96 * index, 0] * 2) for index, part in enumerate(parts)]
    return Scene(np.hstack([part.image for part in parts]), np.vstack(boxes), key='strip')


@given(st.integers(0, 250), st.integers(0, 150), st.integers(4, 240), st.integers(4, 140))
def test_box_split_across_tiles_is_merged_into_one(x, y, width, height):
    box, tiles = (
        np.array([x, y, x + width, y + height], np.float32),
        compute_tile_windows((300, 500), (96, 128)),
    )
    detections = []
    for index, tile in enumerate(tiles):
        part = box.clip(tile[:2] * 2, tile[2:] * 2)[None] - tile[:2] * 2
        visible = Detections(part, np.array([0.5 + index % 7 / 20]), np.zeros(1, int))
        detections.append(visible.take((part[:, 2:] > part[:, :2]).all(1)))
    assert merge_tile_detections(detections, tiles).boxes.tolist() == [box.tolist()]


@given(st.integers(1, 900), st.integers(1, 900))
def test_tiles_cover_the_scene(height, width):
    covered = np.zeros((height, width), bool)
    for left, top, right, bottom in compute_tile_windows((height, width), (96, 128)):
        assert (bottom - top, right - left) == (min(96, height), min(128, width))
        covered[top:bottom, left:right] = True
    assert covered.all()


def test_large_scene_is_detected_and_attacked_in_tiles(tiny_detector, victim, strip):
    assert (
        compute_metrics(
            load_victim(tiny_detector.config, tiny_detector.checkpoint, tile=0), [strip]
        )['ap50']
        < 0.05
    )
    before = compute_metrics(victim, [strip])['ap50']
    (result,) = build_attack(dict(type='Rank', eps=8, steps=4))(victim, [strip])
    assert before > 0.7
    assert compute_metrics(victim, [result.attacked])['ap50'] < before - 0.3
    assert np.abs(compute_perturbation(result)).max() == 8


def test_benchmark_scores_tiled_scenes(tiny_detector, strip, tmp_path):
    write_split(tmp_path / 'data', 'test', [(strip, np.zeros(len(strip.boxes)))], ['ship'])
    options = dict(attacks=['auto'], eps=[8], steps=2, tile=96, checks=False)
    results = benchmark(
        tiny_detector.config,
        tiny_detector.checkpoint,
        tmp_path / 'out',
        tmp_path / 'data',
        **options,
    )
    assert results['tiled_images'] == 1
    assert results['rows'][1]['ap50'] < results['rows'][0]['ap50'] - 0.3
