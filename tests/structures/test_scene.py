"""What attacks rely on: level changes, gains and quantization, for every kind of stored sample."""

import itertools
import math

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from raster_helpers import (
    compute_max_difference,
    generate_amplitude,
    generate_complex,
    load_scene,
    perturb_scene,
    save_scene,
    write_mstar,
    write_with_gdal,
    write_with_tifffile,
)

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.attacks.executor import AttackExecutor
from mmdet_sar_adv.datasets import Scene, intensity_mapping
from mmdet_sar_adv.datasets.rasters import read_raster
from mmdet_sar_adv.errors import InputError

AMPLITUDE = (generate_amplitude() / 4000).astype(np.float32)
POWER, DECIBELS = AMPLITUDE**2, 20 * np.log10(AMPLITUDE)


def add_noise(scene, **threat):
    executor = AttackExecutor(build_attack(dict(type='Noise', **threat)), None)
    return executor.run([scene])[0].attacked


@settings(max_examples=60)
@given(
    seed=st.integers(0, 99),
    dtype=st.sampled_from([np.uint16, np.int16, np.float32, np.float64]),
    band_shape=st.sampled_from([(), (2,), (3,)]),
    mapping=st.sampled_from([{}, dict(limits=(2, 98)), dict(mapping='linear'), dict(mapping='db')]),
    signs=st.sampled_from([None, -1, 1]),
)
def test_perturbed_raster_keeps_its_limits_type_and_nodata(
    tmp_path_factory, seed, dtype, band_shape, mapping, signs
):
    directory = tmp_path_factory.mktemp('raster')
    clean = generate_amplitude((40, 60, *band_shape), seed).astype(dtype)
    clean[:3] = 0
    scene = load_scene(write_with_gdal(directory / 'a.tif', clean, nodata=0), **mapping)
    attacked = perturb_scene(scene, signs=signs)
    saved = tifffile.imread(saved_path := save_scene(attacked, directory))
    assert (saved.dtype, saved.shape) == (clean.dtype, clean.shape)
    assert not saved[:3].any() and saved[3:].all()
    assert np.array_equal(load_scene(saved_path, **mapping).image, attacked.image)
    difference = np.abs(attacked.image.astype(int) - scene.image)[3:]
    assert difference.max() <= 5 and difference.mean() > 3
    assert 'MMDET_SAR_ADV_LIMITS' not in read_raster(saved_path).tags
    # Levels under the clean limits are those under the saved file's own limits.
    levels = scene.raster.compute_levels(attacked.raster)
    assert np.array_equal(levels, attacked.raster.compute_levels(), equal_nan=True)
    assert np.nanmax(np.abs(levels - scene.raster.compute_levels())) < 4.01


def test_limits_from_a_subsample_do_not_move(tmp_path, monkeypatch):
    monkeypatch.setattr(intensity_mapping, '_LIMIT_SAMPLE_SIZE', 600)
    scene = load_scene(write_with_tifffile(tmp_path / 'a.tif', AMPLITUDE))
    attacked = perturb_scene(scene, eps=16, signs=1).raster
    assert np.array_equal(scene.raster.compute_levels(attacked), attacked.compute_levels())


@pytest.mark.parametrize(
    ('name', 'ship_length'),
    # With 10 ship pixels, the upper percentile lies between the background and the ship.
    [*itertools.product(['a.tif', 'a.png', 'a.015'], [0, 3, 11, 40]), ('a.015', 10)],
)
def test_flat_background_changes_by_eps_and_is_reloaded_identically(tmp_path, name, ship_length):
    pixels = np.full((100, 100), 1000, np.uint16)
    pixels[50, :ship_length] = 9000
    path = (write_mstar if name == 'a.015' else write_with_gdal)(tmp_path / name, pixels)
    scene = load_scene(path)
    attacked = perturb_scene(scene)
    assert compute_max_difference(attacked.image, scene.image) == 4
    assert (attacked.image != scene.image).mean() > 0.45
    assert np.array_equal(load_scene(save_scene(attacked, tmp_path)).image, attacked.image)
    rebuilt = scene.apply_perturbation(scene.compute_perturbation(attacked))
    assert np.array_equal(rebuilt.image, attacked.image)


@pytest.mark.parametrize(
    ('pixels', 'properties', 'loader_settings', 'scale'),
    [
        (POWER, {}, dict(mapping='db', limits=(-30, 5)), 'power'),
        (POWER, {}, dict(radiometric_scale='power'), 'power'),
        (POWER, dict(descriptions=['Sigma0_VV']), {}, 'power'),
        (DECIBELS, {}, dict(mapping='linear', limits=(-30, 5)), 'decibels'),
        (DECIBELS, {}, {}, 'decibels'),
        (DECIBELS + 60, dict(descriptions=['Sigma0_VV_db']), {}, 'decibels'),
        (DECIBELS + 60, dict(units=['dB']), dict(mapping='db'), 'decibels'),
        (AMPLITUDE, dict(descriptions=['Amplitude_VH']), dict(mapping='db'), 'amplitude'),
        (AMPLITUDE, {}, dict(radiometric_scale='amplitude'), 'amplitude'),
        ((AMPLITUDE * 4000).astype(np.uint16), {}, {}, 'amplitude'),
        (generate_complex(), {}, {}, 'amplitude'),
        ((AMPLITUDE * 150 + 9).astype(np.uint8), {}, dict(radiometric_scale='power'), 'power'),
    ],
)
def test_budget_of_1_db_moves_the_file_by_1_db(
    tmp_path, pixels, properties, loader_settings, scale
):
    scene = load_scene(write_with_gdal(tmp_path / 'a.tif', pixels, properties), **loader_settings)
    saved = add_noise(scene, eps=1, norm='db').raster.raster.pixels[..., 0]
    if scale == 'decibels':
        gains = saved - pixels
    else:
        gains = (20 if scale == 'amplitude' else 10) * np.log10(np.abs(saved / pixels))
    assert 0.8 < gains.max() < 1.001 and -1.001 < gains.min() < -0.8


@pytest.mark.parametrize(
    ('pixels', 'mapping'), [(POWER, 'percentile'), ((AMPLITUDE * 4000).astype(np.uint16), 'db')]
)
def test_ambiguous_radiometric_scale_is_an_error_for_db_budgets_only(tmp_path, pixels, mapping):
    scene = load_scene(write_with_gdal(tmp_path / 'a.tif', pixels), mapping=mapping)
    assert compute_max_difference(add_noise(scene, eps=4).image, scene.image) == 4
    with pytest.raises(InputError, match=r"'a': norm='db'.*radiometric_scale"):
        add_noise(scene, eps=1, norm='db')


def test_crop_of_a_raster_keeps_its_gain_response(tmp_path):
    path = write_with_gdal(tmp_path / 'a.tif', DECIBELS)
    crop = load_scene(path, mapping='linear', limits=(-30, 21)).crop((5, 5, 15, 25))
    assert crop.compute_gain_delta(10 ** (1 / 20)) == pytest.approx(np.full((1, 20, 10), 5))


@pytest.mark.parametrize(
    ('dtype', 'scale', 'loader_settings', 'expected_step'),
    [
        ('u2', 1, {}, 255 / 60),
        ('f4', 1, {}, 0),
        ('u1', 1, dict(nodata=255), 1),
        ('i2', 0.01, dict(mapping='linear', limits=(0, 2.55)), 1),
        ('u2', 1, dict(mapping='db', limits=(0, 25.5)), 100 * math.log10(31.5 / 30.5)),
    ],
)
def test_quantization_step_is_the_level_difference_of_one_count(
    tmp_path, dtype, scale, loader_settings, expected_step
):
    pixels = np.tile(np.arange(61), (40, 1)).astype(dtype)
    path = write_with_gdal(tmp_path / 'a.tif', pixels, dict(scales=[scale]))
    step = load_scene(path, **loader_settings).quantization_step
    assert step == pytest.approx(expected_step, rel=1e-5)


def test_quantization_step_of_arrays_follows_the_dtype():
    steps = [Scene(np.zeros((2, 2), dtype)).quantization_step for dtype in ('u1', 'f4')]
    assert steps == [1, 0]


@pytest.mark.parametrize('maximum', [51, 60, 85])
def test_smallest_eps_that_changes_low_counts_is_the_quantization_step(tmp_path, maximum):
    pixels = np.tile(np.arange(maximum + 1, dtype=np.uint16), (40, 1))
    scene = load_scene(write_with_tifffile(tmp_path / 'a.tif', pixels))
    eps = math.ceil(scene.quantization_step)
    assert np.array_equal(perturb_scene(scene, eps - 1).image, scene.image)
    assert (perturb_scene(scene, eps).raster.raster.pixels[..., 0] != pixels).mean() > 0.9


def test_format_1_perturbations_apply(tmp_path):
    grey = np.random.default_rng(0).integers(10, 240, (20, 30), np.uint8)
    delta = np.full((20, 30, 1), -3, np.int16)
    cv2.imwrite(str(tmp_path / 'a.png'), grey)
    write_with_gdal(tmp_path / 'a.tif', grey, nodata=0)  # format 1 stored a difference for both
    for name in ('a.png', 'a.tif'):
        attacked = load_scene(tmp_path / name).apply_perturbation(delta)
        assert np.array_equal(attacked.to_chw()[0], grey - 3)

    # For a raster it stored all samples, as (H, W, bands) in the file's band order.
    clean, samples = (generate_amplitude((20, 30, 3), seed).astype(np.int16) for seed in (0, 1))
    scene = load_scene(write_with_tifffile(tmp_path / 'clean.tif', clean))
    expected = load_scene(write_with_tifffile(tmp_path / 'attacked.tif', samples))
    assert np.array_equal(scene.apply_perturbation(samples).image, expected.image)
