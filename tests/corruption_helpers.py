"""Shared by the tests of the corruptions."""

import numpy as np

from mmdet_sar_adv.corruptions import SUITE, Corruption, corrupt_scenes
from mmdet_sar_adv.structures import Scene


def get_parameter(name, severity):
    return SUITE[name].parameters[severity - 1]


def corrupt_image(image, name, severity=5, device='cpu', azimuth_axis='vertical', seed=0):
    corruption = Corruption(name, severity, azimuth_axis)
    return corrupt_scenes([Scene(image, key='image')], corruption, seed, device)[0].image


def corrupt_power(power, *args, **kwargs):
    """Float images are not rounded. Amplitudes must stay below 255."""
    return corrupt_image(np.sqrt(power).astype(np.float32), *args, **kwargs).astype(float) ** 2


def to_decibels(power_ratio):
    return 10 * np.log10(power_ratio)
