"""Each model has the statistics that its parameter states."""

import cv2
import numpy as np
import pytest
from corruption_helpers import corrupt_image, corrupt_power, get_parameter, to_decibels
from scipy import stats

from mmdet_sar_adv.corruptions import SEVERITIES
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene

pytestmark = pytest.mark.parametrize('severity', SEVERITIES)
SEA_POWER, POINT_POWER, CENTER = 400.0, 40_000.0, 64


def create_sea(height=256, width=256):
    return np.full((height, width), SEA_POWER)


def create_point():
    power = np.zeros((2 * CENTER + 1, 2 * CENTER + 1))
    power[CENTER, CENTER] = POINT_POWER
    return power


def compute_autocorrelation(values, lag, axis):
    return np.corrcoef(values.ravel(), np.roll(values, lag, axis).ravel())[0, 1]


@pytest.mark.parametrize(('name', 'sigma'), [('speckle', 0), ('correlated_speckle', 0.85)])
def test_speckle_has_the_stated_looks_and_correlation(device, severity, name, sigma):
    gain = corrupt_power(create_sea(), name, severity, device) / SEA_POWER
    looks = get_parameter(name, severity)
    assert gain.mean() == pytest.approx(1, abs=0.02)
    assert gain.mean() ** 2 / gain.var() == pytest.approx(looks, rel=0.05)
    assert stats.kstest(gain[::4, ::4].ravel(), stats.gamma(looks, 0, 1 / looks).cdf).pvalue > 1e-3
    for lag, axis in ((1, 0), (1, 1), (2, 0), (8, 1)):
        expected = np.exp(-(lag**2) / (2 * sigma**2)) if sigma else 0
        assert compute_autocorrelation(gain, lag, axis) == pytest.approx(expected, abs=0.03)


def test_noise_floor_is_relative_to_the_sea_and_not_to_land(device, severity):
    power = create_sea()
    power[:, :128] *= 20
    noise = (corrupt_power(power, 'noise_floor', severity, device) - power) / SEA_POWER
    expected = get_parameter('noise_floor', severity)
    assert to_decibels(noise.mean()) == pytest.approx(expected, abs=0.1)
    assert noise.std() == pytest.approx(noise.mean(), rel=0.03)


def test_sea_clutter_has_the_stated_order_and_spares_ships(device, severity):
    power = create_sea(512, 512)
    power[:20, :20] = POINT_POWER
    gain = corrupt_power(power, 'sea_clutter', severity, device) / power
    texture, order = gain[32:], get_parameter('sea_clutter', severity)
    assert texture.mean() == pytest.approx(1, abs=0.05)
    assert texture.mean() ** 2 / texture.var() == pytest.approx(order, rel=0.2)
    assert compute_autocorrelation(texture, 2, 0) > 0.85
    assert np.abs(gain[:16, :16] - 1).max() < 0.15


def test_defocus_conserves_power_and_spreads_it_along_azimuth(device, severity):
    response = corrupt_power(create_point(), 'defocus', severity, device) / POINT_POWER
    assert response[:, CENTER].sum() == pytest.approx(1, rel=1e-5) == response.sum()
    # The group delay of the phase Q t^2 is uniform within 2 Q / pi pixels.
    deviation = np.sqrt(response[:, CENTER] @ (np.arange(len(response)) - CENTER) ** 2)
    assert deviation == pytest.approx(2 * get_parameter('defocus', severity) / 3**0.5, rel=0.05)
    power = generate_synthetic_scene(0).image[..., 0].astype(float) ** 2
    actual = corrupt_power(power, 'defocus', severity, device).sum()
    assert actual == pytest.approx(power.sum(), rel=1e-5)


def test_sidelobes_have_the_stated_peak_level(device, severity):
    response = corrupt_power(create_point(), 'sidelobes', severity, device)
    assert response.sum() == pytest.approx(POINT_POWER, rel=1e-5)
    for cut in (response[CENTER], response[:, CENTER]):
        level = to_decibels(np.delete(cut, CENTER).max() / cut[CENTER])
        assert level == pytest.approx(get_parameter('sidelobes', severity), abs=0.01)


def test_ghosts_have_the_stated_ratio_and_lie_along_azimuth(device, severity):
    added = corrupt_power(create_point(), 'ghosts', severity, device) - create_point()
    above, below = added[: CENTER - 8], added[: CENTER + 8 : -1]
    assert np.allclose(above, below, rtol=1e-4) and above.sum(0).argmax() == CENTER
    expected = get_parameter('ghosts', severity)
    assert to_decibels(above.sum() / POINT_POWER) == pytest.approx(expected, abs=0.01)
    assert np.ptp(corrupt_power(create_sea(64, 64), 'ghosts', severity, device)) < 0.01


def test_interference_adds_bands_of_the_stated_mean_power(device, severity):
    added = corrupt_power(create_sea(8192, 24), 'interference', severity, device) - SEA_POWER
    expected = get_parameter('interference', severity)
    assert to_decibels(added.mean() / SEA_POWER) == pytest.approx(expected, abs=0.4)
    assert added.min() > -0.01 and added.mean(1).std() > 5 * added.mean(0).std()


def test_scalloping_has_the_stated_range_along_azimuth(device, severity):
    gain = to_decibels(corrupt_power(create_sea(256, 8), 'scalloping', severity, device))
    assert np.ptp(gain) == pytest.approx(get_parameter('scalloping', severity), rel=0.01)
    assert np.ptp(gain, axis=1).max() < 1e-4


def resize_with_opencv(image, factor):
    size = image.shape[::-1]
    small = cv2.resize(image, [max(1, round(n / factor)) for n in size], None, 0, 0, cv2.INTER_AREA)
    return cv2.resize(small, size, interpolation=cv2.INTER_LINEAR)


# Each definition, with the error in grey levels of OpenCV's fixed-point arithmetic.
DEFINITIONS = dict(
    blur=(lambda x, sigma: cv2.GaussianBlur(x, (0, 0), sigma, borderType=cv2.BORDER_REFLECT), 1),
    contrast=(lambda x, factor: np.round(x.mean() + factor * (x - x.mean())), 0),
    resolution=(resize_with_opencv, 1),
    jpeg=(
        lambda x, q: cv2.imdecode(cv2.imencode('.jpg', x, [cv2.IMWRITE_JPEG_QUALITY, q])[1], 0),
        0,
    ),
)


@pytest.mark.parametrize('name', DEFINITIONS)
def test_basic_corruptions_match_their_published_definitions(device, severity, name):
    function, tolerance = DEFINITIONS[name]
    for height, width in ((96, 72), (61, 83), (7, 8)):
        image = generate_synthetic_scene(1).image[:height, :width, 0].copy()
        expected = function(image, get_parameter(name, severity))
        error = corrupt_image(image, name, severity, device).astype(int) - expected
        assert np.abs(error).max() <= tolerance
