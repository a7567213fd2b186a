import cv2
import numpy as np
import pytest
import torch

from mmdet_sar_adv import attack_image
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.victims import Victim

SCENE, BOX = Scene(np.full((20, 30), 50, np.uint8)), [1, 2, 11, 12]


@pytest.mark.parametrize(
    ('output', 'score', 'label'),
    [
        (([BOX], [0.25], [1]), 0.25, 1),
        ((torch.tensor([BOX]), torch.tensor([0.25], requires_grad=True)), 0.25, 0),
        (dict(boxes=[BOX], scores=[0.25], labels=[1]), 0.25, 1),
        (np.array([[*BOX, 0.25, 1]]), 0.25, 1),
        ([BOX], 1, 0),
    ],
)
def test_each_output_form_is_read(output, score, label):
    (actual,) = Victim(lambda _: output, classes=['ship', 'buoy']).detect([SCENE])
    assert [field.tolist() for field in actual] == [[BOX], [score], [label]]


@pytest.mark.parametrize('output', [[], (), ([], []), np.zeros((0, 6))])
def test_empty_output_is_no_detection(output):
    assert Victim(lambda _: output).detect([SCENE])[0].boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ('output', 'message'),
    [
        (None, r'invalid NoneType: the rows have the shape \(\)'),
        (dict(bboxes=[BOX]), "no key 'boxes'"),
        (([BOX], [0.5, 0.5]), r'shapes \[\(1, 4\), \(2,\)\]'),
        ([[10, 10, 4, 4]], r'box \[10.0, 10.0, 4.0, 4.0\] is not'),
        ([[*BOX, 90]], 'score 90 is not from 0 to 1'),
        ([[*BOX, 0.5, 1]], r'label 1 is not an index into the 1 class'),
    ],
)
def test_invalid_output_names_the_function_and_the_cause(output, message):
    def query_service(image):
        return output

    with pytest.raises(InputError, match=f'query_service returned .*{message}'):
        Victim(query_service).detect([SCENE])


def test_function_receives_a_three_channel_copy():
    def overwrite_image(image):
        assert image.shape == (20, 30, 3) and image.dtype == np.uint8
        image[:] = 0
        return []

    Victim(overwrite_image).detect([SCENE])
    assert SCENE.image.all()


def test_white_box_attack_is_an_error():
    with pytest.raises(InputError, match='PGD is a white-box attack, and <lambda> gives no grad'):
        attack_image(Victim(lambda _: [BOX]), SCENE.image, 'pgd')


def detect_bright_regions(image):
    mask = cv2.blur(image[..., 0], (5, 5)) > 1.8 * np.median(image)
    statistics = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    corners, sizes, areas = np.split(statistics, [2, 4], 1)
    return np.hstack([corners, corners + sizes]), areas[:, 0] / (areas[:, 0] + 50)


def test_benchmark_has_black_box_rows_and_says_so(tiny_detector, tmp_path):
    options = dict(out=tmp_path, data=tiny_detector.data, limit=2, steps=2)
    source = tiny_detector.config, tiny_detector.checkpoint
    victim = Victim(detect_bright_regions)
    rows = benchmark(victim, **options, source=source, corruptions='blur', severities=[1])['rows']
    names = [row.get('corruption') or row['attack'] for row in rows]
    assert names == ['clean', 'square', 'noise', 'transfer', 'blur'] and rows[0]['ap50'] > 0
    assert 'No white-box attack was run, since' in (tmp_path / 'report.html').read_text()
    with pytest.raises(InputError, match='made with another detections'):
        benchmark(Victim(lambda _: [BOX]), **options)
    with pytest.raises(InputError, match='Auto is a white-box attack'):
        benchmark(victim, **options, attacks=['auto'])
