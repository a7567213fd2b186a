from dataclasses import replace

import numpy as np
import pytest
from corruption_helpers import corrupt_image
from raster_helpers import (
    compute_max_difference,
    generate_amplitude,
    generate_complex,
    load_scene,
    save_scene,
    write_mstar,
    write_with_gdal,
)

from mmdet_sar_adv.corruptions import SUITE, Corruption, corrupt_scenes
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.structures import Scene


@pytest.mark.parametrize('name', SUITE)
def test_an_image_does_not_depend_on_its_batch(device, scenes, name):
    sizes = (96, 96), (50, 81), (77, 33), (1, 1), (3, 40)
    batch = [scene.crop((0, 0, *size)) for scene, size in zip(scenes, sizes, strict=False)]
    batch.append(Scene(np.dstack([scene.image[..., 0] for scene in scenes[:3]]), key='colour'))
    batch.append(Scene(np.zeros((20, 20), np.uint8), key='black'))
    originals = [scene.image.copy() for scene in batch]
    results = corrupt_scenes(batch, Corruption(name, 4), 7, device)
    for scene, original, result in zip(batch, originals, results, strict=True):
        (expected,) = corrupt_scenes([scene], Corruption(name, 4), 7)  # alone, and on the CPU
        errors = np.abs(result.image.astype(int) - expected.image)
        assert errors.max() <= 1 and errors.mean() < 1e-3
        assert (result.image.shape, result.image.dtype) == (original.shape, original.dtype)
        assert len(result.to_chw()) == len(scene.to_chw())
        assert result.boxes is scene.boxes and np.array_equal(scene.image, original)


def test_randomness_follows_the_seed_and_the_key(scenes):
    pairs = (0, 'a'), (0, 'a'), (1, 'a'), (0, 'b')
    images = [
        corrupt_scenes([replace(scenes[0], key=key)], Corruption('speckle'), seed)[0].image
        for seed, key in pairs
    ]
    assert [np.array_equal(images[0], image) for image in images] == [True, True, False, False]


def test_azimuth_axis_is_given_or_drawn():
    def find_varying_axis(**options):
        image = corrupt_image(np.full((50, 60), 80, np.uint8), 'scalloping', **options)
        return [bool(np.ptp(image, axis).any()) for axis in (0, 1)].index(True)

    assert [find_varying_axis(azimuth_axis=axis) for axis in ('vertical', 'horizontal')] == [0, 1]
    assert {find_varying_axis(azimuth_axis='random', seed=seed) for seed in range(8)} == {0, 1}


@pytest.mark.parametrize('name', SUITE)
def test_padding_is_neither_changed_nor_used(device, scenes, name):
    padding = np.zeros(scenes[0].size, bool)
    padding[:, 70:] = padding[:10] = True
    images = [np.where(padding[..., None], fill, scenes[0].image) for fill in (0, 255)]
    padded = [Scene(image, padding=padding) for image in images]
    dark, bright = (s.image for s in corrupt_scenes(padded, Corruption(name, 5), 0, device))
    assert not dark[padding].any() and (bright[padding] == 255).all()
    assert compute_max_difference(dark[~padding], bright[~padding]) == 0


@pytest.mark.parametrize('name', ['speckle', 'noise_floor', 'sidelobes'])
@pytest.mark.parametrize('mapping', ['percentile', 'db'])
def test_rasters_of_every_scale_receive_the_same_power(tmp_path, name, mapping):
    amplitude = generate_amplitude().astype(np.float32)
    conversions = dict(
        amplitude=(amplitude, lambda x: x),
        power=(amplitude**2, np.sqrt),
        decibels=(20 * np.log10(amplitude), lambda x: 10 ** (x / 20)),
    )
    expected = 40 * corrupt_image(amplitude / 40, name)  # in the range of grey levels
    for scale, (pixels, to_amplitude) in conversions.items():
        path = write_with_gdal(tmp_path / 'image.tif', pixels)
        scene = load_scene(path, mapping=mapping, radiometric_scale=scale)
        (result,) = corrupt_scenes([scene], Corruption(name, 5))
        actual = to_amplitude(result.raster.raster.pixels[..., 0])
        assert np.allclose(actual, expected, rtol=1e-2, atol=0.5)


@pytest.mark.parametrize('name', ['correlated_speckle', 'contrast'])
@pytest.mark.parametrize('kind', ['uint16', 'png', 'complex', 'two bands', 'mstar'])
def test_saved_raster_gives_the_same_image_and_keeps_nodata_and_phase(tmp_path, kind, name):
    pixels = generate_complex() if kind == 'complex' else generate_amplitude().astype(np.uint16)
    pixels = np.dstack([pixels, pixels[::-1] // 2]) if kind == 'two bands' else pixels
    pixels[:5] = 0
    if kind == 'mstar':
        path = write_mstar(tmp_path / 'chip.001', pixels)
    else:
        path = write_with_gdal(tmp_path / ('a.png' if kind == 'png' else 'a.tif'), pixels)
    scene = load_scene(path, nodata=0)
    (result,) = corrupt_scenes([scene], Corruption(name, 5))
    assert np.array_equal(load_scene(save_scene(result, tmp_path), nodata=0).image, result.image)
    samples = result.raster.raster.pixels
    assert not samples[:5].any() and samples[5:].all()
    assert np.allclose(np.angle(samples), np.angle(np.atleast_3d(pixels)), atol=1e-4)
    if name == 'contrast':  # the mapping does not stretch the contrast again
        assert result.image[5:].std() == pytest.approx(0.2 * scene.image[5:].std(), rel=0.05)


def test_ambiguous_scale_is_an_error_only_for_effects_on_power(tmp_path):
    scene = load_scene(write_with_gdal(tmp_path / 'a.tif', generate_amplitude().astype('f4')))
    corrupt_scenes([scene], Corruption('blur'))
    with pytest.raises(InputError, match=r"'a': corruption='ghosts' depends.*radiometric_scale"):
        corrupt_scenes([scene], Corruption('ghosts'))
