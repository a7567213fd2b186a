"""A user's own mask as the region of an attack."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import compute_perturbation, run_attack
from PIL import Image

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.threats import ThreatModel

MASK = np.zeros((96, 96), bool)
MASK[10:40, 20:70] = True


def select_bright_pixels(image, boxes):
    return image[..., 0] > 40


def assert_only_mask_changes(victim, scene, region, expected):
    (result,) = run_attack(victim, [scene], 'fgsm', region=region)
    is_changed = compute_perturbation(result).any(2)
    assert not is_changed[~expected].any()
    assert is_changed[expected].mean() > 0.5


@pytest.mark.parametrize(
    ('name', 'pixels'),
    [
        ('a.png', MASK),
        ('a.PNG', MASK.astype(np.uint8)),
        ('a.bmp', MASK[..., None] * np.uint8([255, 0, 0])),
        ('a.tif', MASK * np.uint16(300)),
        ('a.png', MASK[..., None] * np.uint8([0, 0, 0, 255])),
        ('a.png', MASK[..., None] * np.uint8([9, 9, 9, 0]) + np.uint8([0, 0, 0, 255])),
    ],
    ids=['1-bit', 'ones', 'colour', '16-bit', 'transparent', 'opaque'],
)
def test_mask_file_or_directory_limits_the_attack(victim, scenes, tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    for region in (tmp_path / name, str(tmp_path)):
        assert_only_mask_changes(victim, replace(scenes[0], key='a'), region, MASK)


@pytest.mark.parametrize('region', [select_bright_pixels, f'{__name__}:select_bright_pixels'])
def test_function_limits_the_attack(victim, scenes, region):
    assert_only_mask_changes(victim, scenes[0], region, scenes[0].image[..., 0] > 40)
    assert ThreatModel(region=region).to_dict()['region'] == f'{__name__}:select_bright_pixels'


@pytest.mark.parametrize(
    ('region', 'message'),
    [
        ('ship', 'is not one of'),
        ('', 'is not one of'),
        ('missing_module:mask', 'cannot be imported'),
        ('small.jpg', 'must be PNG, TIFF or BMP'),
        ('empty.png', 'not a readable mask'),
        ('small.png', r'shape \(96, 96\).*small.png has the shape \(4, 5\)'),
        ('.', "has no mask 'a.png'"),
        (lambda image, boxes: image, r'has the shape \(96, 96, 3\)'),
    ],
)
def test_invalid_region_names_the_cause(scenes, tmp_path, monkeypatch, region, message):
    monkeypatch.chdir(tmp_path)
    for name in ('small.png', 'small.jpg'):
        cv2.imwrite(name, np.ones((4, 5), np.uint8))
    (tmp_path / 'empty.png').touch()
    with pytest.raises(InputError, match=message):
        build_attack(dict(type='Noise', region=region))(None, [replace(scenes[0], key='a')])


def test_mask_files_are_refused_for_resized_or_augmented_images(tmp_path):
    with pytest.raises(InputError, match="remove space='input'"):
        ThreatModel(region=tmp_path, space='input')
    with pytest.raises(InputError, match='The hook receives augmented images'):
        ThreatModel(region=tmp_path).require_augmentable('The hook')
