import cv2
import numpy as np
import pytest

from mmdet_sar_adv import draw_pair
from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets.drawing import DETECTION_COLOR, GROUND_TRUTH_COLOR
from mmdet_sar_adv.engine import AdversarialEvalHook, AdversarialTrainingHook
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.structures import ImageBatch, Instances


def test_draw_pair_shows_boxes_and_the_perturbation(victim, scenes, tmp_path):
    (result,) = build_attack(dict(type='FGSM', eps=4))(victim, scenes[:1])
    canvas = draw_pair(victim, result.clean, result.attacked, tmp_path / 'pair.png')
    assert np.array_equal(cv2.imread(str(tmp_path / 'pair.png')), canvas)
    clean, attacked, perturbation = np.split(canvas, 3, 1)
    for color in (DETECTION_COLOR, GROUND_TRUTH_COLOR):
        assert all((panel == color).all(2).any() for panel in (clean, attacked))
    assert {128 - 4 * 31, 128 + 4 * 31} <= set(np.unique(perturbation[:560, :560]))
    image = scenes[0].image
    assert draw_pair(victim, image, image).shape == canvas.shape
    with pytest.raises(InputError, match='must be a new file'):
        draw_pair(victim, image, image, tmp_path / 'pair.png')
    with pytest.raises(InputError, match='but attacked has'):
        draw_pair(victim, image, image[:64])


def test_reprs_give_settings_and_no_arrays(victim, scenes):
    attack = build_attack(dict(type='PGD', eps=2, steps=3))
    expected = [
        (scenes[0], 'shape=(96, 96'),
        (victim.detect(scenes[:1])[0], 'Detections(count='),
        (victim, "Victim(RetinaNet, classes=['ship']"),
        (attack, 'PGD(steps=3, '),
        (build_attack('scatterer'), 'count=3'),
        (build_attack('noise')(None, scenes[:1])[0], 'attacked=Scene('),
        (ImageBatch.from_scenes(scenes[:2], 'cpu'), 'shape=(2, '),
        (Instances.from_scenes(scenes[:2], 'cpu'), 'shape=(2, '),
        (AdversarialEvalHook(corruption='blur'), "name='blur'"),
        (AdversarialTrainingHook(attack), "eps=2, norm='linf'"),
    ]
    for value, text in expected:
        assert text in repr(value) and len(repr(value)) < 450 and '0x' not in repr(value)
