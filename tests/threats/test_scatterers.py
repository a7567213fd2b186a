"""The scatterer model, without a detector."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.datasets.radiometry import GainResponse
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.threats import ScattererThreat, build_budget
from mmdet_sar_adv.threats.scatterers import RESPONSE_RADIUS

BOX = np.array([[10, 12, 20, 18]])


def render_at_pixel(scene, device, count=1, peak=120):
    """Return the image with ``count`` scatterers at the centre of pixel (15, 15)."""
    budget = build_budget(ScattererThreat(peak, count=count), [scene], [0], torch.device(device))
    x = budget.at_peak(torch.full((1, 1, count, 2), 15.5, device=device))
    return budget.to_scenes(x)[0].image


@pytest.mark.parametrize(
    ('background', 'count', 'expected'), [(0, 1, 120), (50, 1, 130), (0, 4, 240)]
)
def test_responses_add_in_power(device, background, count, expected):
    image = render_at_pixel(Scene(np.full((32, 32), background, np.uint8), BOX), device, count)
    assert image[15, 15] == image.max() == expected


def test_response_is_a_windowed_sinc(device):
    image = render_at_pixel(Scene(np.zeros((32, 32), np.float32), BOX), device)
    offsets = np.arange(32) - 15
    profile = np.abs(np.sinc(offsets / 2)) * np.cos(offsets * np.pi / 12) ** 2 * (abs(offsets) < 6)
    assert image == pytest.approx(120 * np.outer(profile, profile), abs=1)


@pytest.mark.parametrize(('scale', 'expected'), [('power', 200), ('decibels', 100 + 30.1)])
def test_raster_levels_follow_their_radiometric_scale(device, scale, expected):
    response = GainResponse(scale, False, np.zeros(1), np.full(1, 0.1))
    scene = Scene(np.full((32, 32), 100, np.float32), BOX, gain_response=response)
    assert render_at_pixel(scene, device, peak=100)[15, 15] == pytest.approx(expected, abs=0.1)
    with pytest.raises(InputError, match=r'Scatterer depends on.*radiometric_scale'):
        render_at_pixel(replace(scene, gain_response=replace(response, scale=None)), device)


@given(st.integers(0, 1000), st.integers(0, 3), st.floats(0, 12), st.sampled_from([1, 3]))
def test_any_parameters_only_brighten_pixels_near_a_ship(seed, box_count, distance, channel_count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 50, (box_count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(1, 9, (box_count, 2))])
    image = rng.integers(0, 256, (60, 70, channel_count), np.uint8)
    scene = Scene(image, boxes, padding=rng.random((60, 70)) < 0.2)
    other = Scene(np.zeros((80, 64, channel_count), np.uint8), np.tile(BOX, (4, 1)))
    budget = build_budget(
        ScattererThreat(distance=distance), [scene, other], [0, 1], torch.device('cpu')
    )
    x = torch.from_numpy(rng.uniform(1, 100, budget.clean.shape)).float()
    delta = budget.to_scenes(x)[0].image.astype(int) - image
    assert delta.min() == 0 and not delta[scene.padding].any() and delta.any() == bool(box_count)

    markers = budget.get_markers(x)[0].reshape(box_count, 3, 2)
    offsets = markers - markers.clip(boxes[:, None, :2], boxes[:, None, 2:])
    assert (np.linalg.norm(offsets, axis=2) <= distance + 1e-3).all()
    for row, column in np.argwhere(delta.any(2)) + 0.5:
        assert np.abs(markers - [column, row]).max(2).min() < RESPONSE_RADIUS
    assert np.array_equal(budget.to_scenes(budget.clean)[0].image, image)
