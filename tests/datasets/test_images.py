import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from raster_helpers import (
    GEO_TAGS,
    generate_amplitude,
    load_scene,
    perturb_scene,
    save_scene,
    write_with_tifffile,
)

from mmdet_sar_adv.datasets.images import read_image_size, read_saved_scene
from mmdet_sar_adv.datasets.loader import LoadSARImage
from mmdet_sar_adv.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (6, 10), np.uint8)


def write_oriented_image(path, pixels, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


@pytest.mark.parametrize('suffix', ['.jpg', '.png', '.tif', '.webp'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_image_size_is_that_of_the_loaded_image(tmp_path, suffix, orientation):
    path = write_oriented_image(tmp_path / f'a{suffix}', GREY, orientation)
    assert read_image_size(path) == read_image_size(path, decode=True) == load_scene(path).size
    if suffix != '.webp':  # older OpenCV releases ignore its orientation
        assert read_image_size(path) == ((10, 6) if orientation > 4 else (6, 10))
    for backend in ('cv2', 'pillow'):
        for color_type in ('color', 'grayscale', 'unchanged', 'color_ignore_orientation'):
            settings = dict(color_type=color_type, imdecode_backend=backend)
            expected_size = load_scene(path, **settings).size
            assert read_image_size(path, loader=LoadSARImage(**settings)) == expected_size


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_16bit_image_is_oriented_like_an_8bit_image(tmp_path, suffix, orientation):
    reference = Image.open(write_oriented_image(tmp_path / 'reference.png', GREY, orientation))
    expected = np.array(ImageOps.exif_transpose(reference))
    path = write_oriented_image(tmp_path / f'a{suffix}', GREY.astype(np.uint16), orientation)
    settings = dict(mapping='linear', limits=(0, 255))
    scene = load_scene(path, **settings)
    assert read_image_size(path) == expected.shape
    assert np.array_equal(scene.image[..., 0], expected)
    assert np.array_equal(load_scene(save_scene(scene, tmp_path), **settings).image, scene.image)


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
def test_invalid_exif_block_is_ignored(tmp_path, dtype):
    Image.fromarray(GREY.astype(dtype)).save(path := tmp_path / 'a.png', exif=b'Exif\0\0invalid')
    assert read_image_size(path) == load_scene(path).size == (6, 10)


def test_georeferenced_image_is_not_rotated(tmp_path):
    path = write_with_tifffile(tmp_path / 'a.tif', GREY, extratags=[(274, 'H', 1, 6), *GEO_TAGS])
    assert read_image_size(path) == load_scene(path).size == (6, 10)


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
def test_pixel_limit_is_checked_from_the_header(tmp_path, dtype):
    data = bytearray(cv2.imencode('.png', np.zeros((1, 1), dtype))[1])
    data[16:24] = (10**5).to_bytes(4, 'big') * 2
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4, 'big')
    (tmp_path / 'a.png').write_bytes(data)
    with pytest.raises(InputError, match='more than 500,000,000 pixels'):
        read_image_size(tmp_path / 'a.png', decode=True)


@pytest.mark.parametrize(('dtype', 'divisor'), [('f4', 1), ('u2', 1), ('u2', 20), ('u2', 50)])
def test_saved_scene_is_replayed_exactly(tmp_path, dtype, divisor):
    pixels = (generate_amplitude() / divisor).astype(dtype)
    scene = load_scene(write_with_tifffile(tmp_path / 'a.tif', pixels))
    attacked = perturb_scene(scene)
    image = read_saved_scene(save_scene(attacked, tmp_path).parent, scene)
    assert 0 < np.abs(image - scene.image).max() <= 4
    assert np.array_equal(scene.with_image(image).image, attacked.image)
