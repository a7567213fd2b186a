"""File formats: what is read from each, and what a saved copy keeps."""

import pickle
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from raster_helpers import (
    GEO_TAGS,
    compute_max_difference,
    generate_amplitude,
    generate_complex,
    load_scene,
    open_with_gdal,
    perturb_scene,
    save_scene,
    write_mstar,
    write_with_gdal,
    write_with_tifffile,
)
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

from mmdet_sar_adv.datasets.images import read_image_size
from mmdet_sar_adv.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (40, 60), np.uint8)
COUNTS = GREY.astype(np.uint16) * 200
COUNT_RANGE = dict(mapping='linear', limits=(0, 51000))
UTM = dict(crs='EPSG:32633', transform=Affine(10, 0, 500000, 0, -10, 4000000))


def assert_round_trip(path, expected_image, **settings):
    """Check the loaded image, and that a perturbed copy is loaded as it was attacked."""
    scene = load_scene(path, **settings)
    assert read_image_size(path, decode=True) == scene.size
    assert np.array_equal(scene.to_chw(), np.atleast_3d(expected_image).transpose(2, 0, 1))
    attacked = perturb_scene(pickle.loads(pickle.dumps(scene)))
    assert compute_max_difference(attacked.image, scene.image) == 4
    saved_path = save_scene(attacked, path.parent)
    assert np.array_equal(load_scene(saved_path, **settings).image, attacked.image)
    return saved_path


@pytest.mark.parametrize(
    ('writer', 'dtype', 'options'),
    [
        (write_with_gdal, 'u2', dict(compress='lzw', predictor=2, tiled=True)),
        (write_with_gdal, 'f4', dict(compress='zstd', predictor=3, nodata=np.nan)),
        (write_with_gdal, 'f4', dict(driver='COG', blocksize=16, **UTM)),
        (write_with_gdal, 'f8', dict(compress='lerc', nodata=-1.7976931348623157e308)),
        (write_with_gdal, 'u4', dict(nbits=20, compress='packbits')),
        (write_with_tifffile, '>f4', dict(bigtiff=True, extratags=[(65000, 's', 0, '<Dimap/>')])),
        (write_with_tifffile, '>i4', dict(compression='zlib', tile=(16, 16))),
        (write_with_tifffile, 'u2', dict(imagej=True)),
        (write_with_tifffile, 'u2', dict(ome=True)),
        (write_with_tifffile, 'u2', dict(description='5 µm'.encode('latin-1'))),
    ],
)
def test_tiff_encodings_round_trip(tmp_path, writer, dtype, options):
    path = writer(tmp_path / 'a.tif', COUNTS.astype(dtype), **options)
    saved_path = assert_round_trip(path, GREY, **COUNT_RANGE)
    with open_with_gdal(saved_path) as dataset:
        assert dataset.dtypes == (np.dtype(dtype).name,)


@pytest.mark.parametrize('compression', ['zstd', 'lzma', 'lerc'])
def test_8bit_tiff_that_opencv_cannot_decode_is_read(tmp_path, compression):
    assert_round_trip(write_with_gdal(tmp_path / 'a.tif', GREY, compress=compression), GREY)


def test_rows_written_as_pages_name_the_tifffile_option(tmp_path):
    tifffile.imwrite(tmp_path / 'a.tif', np.dstack([COUNTS] * 2), photometric='minisblack')
    with pytest.raises(InputError, match=r"a\.tif: .*planarconfig='contig'"):
        read_image_size(tmp_path / 'a.tif')


@pytest.mark.parametrize('name', ['a b#1?.TIF', 'zip:a!b.tiff', '舰船.tif', 'a.png'])
def test_file_names_are_not_interpreted(tmp_path, name):
    assert_round_trip(write_with_tifffile(tmp_path / name, COUNTS), GREY, **COUNT_RANGE)


def test_pages_of_equal_size_are_bands_and_thumbnails_are_ignored(tmp_path):
    with tifffile.TiffWriter(tmp_path / 'a.tif') as file:
        for page in (COUNTS, COUNTS[::-1], COUNTS[::4, ::4]):
            file.write(page)
    assert_round_trip(tmp_path / 'a.tif', np.dstack([GREY, GREY[::-1]]), **COUNT_RANGE)


@pytest.mark.parametrize('suffix', ['.tif', '.png'])
@pytest.mark.parametrize('color_count', [1, 3])
def test_alpha_is_a_mask_and_not_a_channel(tmp_path, suffix, color_count):
    alpha = np.full(GREY.shape, 65535, np.uint16)
    alpha[:5] = 0
    pixels, path = np.dstack([*[COUNTS] * color_count, alpha]), tmp_path / f'a{suffix}'
    if suffix == '.png':
        write_with_gdal(path, pixels)
    else:
        photometric = 'rgb' if color_count == 3 else 'minisblack'
        write_with_tifffile(path, pixels, photometric=photometric, extrasamples=['unassalpha'])
    saved_path = assert_round_trip(path, GREY * (alpha > 0), **COUNT_RANGE)
    assert np.array_equal(load_scene(path, **COUNT_RANGE).padding, alpha == 0)
    with open_with_gdal(saved_path) as dataset:
        assert dataset.colorinterp[-1] == ColorInterp.alpha
        assert np.array_equal(dataset.read(dataset.count), alpha)
        assert np.array_equal(dataset.read(1)[:5], COUNTS[:5])


def test_mask_band_is_applied_and_saved(tmp_path):
    path, is_valid = write_with_gdal(tmp_path / 'a.tif', COUNTS, **UTM), GREY > 20
    with open_with_gdal(path, 'r+') as dataset:
        dataset.write_mask(is_valid)
    with open_with_gdal(assert_round_trip(path, GREY * is_valid, **COUNT_RANGE)) as dataset:
        assert np.array_equal(dataset.read_masks(1) > 0, is_valid)


@pytest.mark.parametrize('extratags', [GEO_TAGS, []])
def test_band_of_an_8bit_tiff_is_selected_and_saved_as_tiff(tmp_path, extratags):
    pixels = np.dstack([GREY * 0, GREY, GREY // 2])
    path = write_with_tifffile(tmp_path / 'a.tif', pixels, extratags=extratags)
    with tifffile.TiffFile(assert_round_trip(path, GREY, bands=(1,))) as file:
        assert file.asarray().dtype == np.uint8
        assert np.array_equal(file.asarray()[..., ::2], pixels[..., ::2])
        assert all(file.pages[0].tags[code].value == value for code, _, _, value in extratags)
    assert np.array_equal(load_scene(path).image, pixels[..., ::-1])


@pytest.mark.parametrize('photometric', ['palette', 'miniswhite'])
def test_indexed_geotiff_is_loaded_as_it_is_displayed(tmp_path, photometric):
    colormap = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
    options = dict(colormap=colormap) if photometric == 'palette' else {}
    path = write_with_tifffile(
        tmp_path / 'a.tif', 255 - GREY, photometric=photometric, extratags=GEO_TAGS, **options
    )
    with open_with_gdal(assert_round_trip(path, GREY)) as dataset:
        assert dataset.transform == UTM['transform']


def test_jpeg_compressed_geotiff_is_saved_losslessly(tmp_path):
    options = dict(compress='jpeg', photometric='ycbcr', **UTM)
    path = write_with_gdal(tmp_path / 'a.tif', np.dstack([GREY, GREY // 2, GREY]), **options)
    with open_with_gdal(path) as dataset:
        expected_image = dataset.read().transpose(1, 2, 0)[..., ::-1]
    assert_round_trip(path, expected_image)


def test_scale_and_offset_apply_before_the_limits(tmp_path):
    properties = dict(scales=[0.01], offsets=[-10], units=['dB'], descriptions=['VV'])
    stored = GREY.astype(np.int16) * 20 - 2000
    path = write_with_gdal(tmp_path / 'a.tif', stored, properties)
    saved_path = assert_round_trip(path, GREY, mapping='linear', limits=(-30, 21))
    with open_with_gdal(saved_path) as dataset:
        assert {name: list(getattr(dataset, name)) for name in properties} == properties
        assert compute_max_difference(dataset.read(1), stored) == 80


def build_rpcs():
    parts = ('height', 'lat', 'long', 'line', 'samp')
    terms = {f'{part}_{term}': 2.0 for part in parts for term in ('off', 'scale')}
    polynomials = [f'{axis}_{part}_coeff' for axis in parts[3:] for part in ('num', 'den')]
    return RPC(**terms, **{name: [1.0] * 20 for name in polynomials})


@pytest.mark.parametrize(
    'georeferencing',
    [
        UTM,
        dict(crs='EPSG:4326', transform=Affine(0.1, 0.02, 10, 0.03, -0.1, 50)),
        dict(crs='EPSG:4326', gcps=[GroundControlPoint(i, 2 * i, 10 + i, 50, 3) for i in range(3)]),
        dict(crs=CRS(), gcps=[GroundControlPoint(i, 2 * i, 10 + i, 50, 3) for i in range(3)]),
        dict(rpcs=build_rpcs()),
    ],
)
@pytest.mark.parametrize('pixels', [GREY, COUNTS])
def test_georeferencing_and_tags_are_saved(tmp_path, georeferencing, pixels):
    def read_metadata(path):
        with open_with_gdal(path) as dataset:
            gcps = [(p.row, p.col, p.x, p.y, p.z) for p in dataset.gcps[0]], dataset.gcps[1]
            tags = dataset.tags(), dataset.tags(1), dataset.tags(ns='RPC')
            return dataset.crs, dataset.transform, gcps, tags

    path = write_with_gdal(tmp_path / 'a.tif', pixels, **georeferencing)
    with open_with_gdal(path, 'r+') as dataset:
        dataset.update_tags(MISSION='S1A', AREA_OR_POINT='Point')
        dataset.update_tags(1, POLARISATION='VV')
    assert read_metadata(save_scene(perturb_scene(load_scene(path)), tmp_path)) == read_metadata(
        path
    )


@pytest.mark.parametrize('storage', ['complex64', 'complex128', 'complex_int16', 'f4', 'i2'])
def test_complex_samples_give_the_amplitude_and_keep_type_and_phase(tmp_path, storage):
    def read_samples(path):
        with open_with_gdal(path) as dataset:
            bands = dataset.read()
            return bands[0] + 1j * bands[1] if len(bands) == 2 else bands[0], dataset.dtypes

    clean, path = (2 * generate_complex()).round(), tmp_path / 'a.tif'
    if storage.startswith('complex'):
        write_with_gdal(path, clean, dtype=storage)
    else:
        write_with_tifffile(path, np.dstack([clean.real, clean.imag]).astype(storage))
    reference = load_scene(write_with_tifffile(tmp_path / 'amplitude.tif', np.abs(clean)))
    saved, saved_dtypes = read_samples(assert_round_trip(path, reference.image))
    assert saved_dtypes == read_samples(path)[1]
    is_integer = storage in ('complex_int16', 'i2')
    assert (np.abs(np.angle(saved / clean)) <= 1e-5 + 2 * is_integer / np.abs(saved)).all()


def test_four_bands_of_iq_give_two_channels(tmp_path):
    samples = generate_complex((40, 60, 2))
    path = write_with_tifffile(tmp_path / 'a.tif', samples.view(np.float32))
    reference = load_scene(write_with_tifffile(tmp_path / 'amplitude.tif', np.abs(samples)))
    assert_round_trip(path, reference.image)
    assert np.array_equal(load_scene(path, bands=(2, 3)).image, reference.image[..., 1:])


def test_two_bands_of_decibels_are_not_iq(tmp_path):
    decibels = 10 * np.log10(generate_amplitude((40, 60, 2)) / 1e4).astype(np.float32)
    assert load_scene(write_with_tifffile(tmp_path / 'a.tif', decibels)).image.shape[2] == 2


def test_ambiguous_iq_names_the_setting(tmp_path):
    signed = generate_complex().real
    path = write_with_tifffile(tmp_path / 'a.tif', np.dstack([signed, signed / 2]))
    with pytest.raises(InputError, match=r'a\.tif: .*iq=True'):
        load_scene(path)
    assert [load_scene(path, iq=iq).image.shape[2] for iq in (True, False)] == [1, 2]


@pytest.mark.parametrize('native_header', [b'', b'\x07' * 512])
def test_mstar_file_keeps_its_headers_and_phase(tmp_path, native_header):
    path = write_mstar(tmp_path / 'HB1.015', COUNTS, native_header)
    saved, clean = assert_round_trip(path, GREY, **COUNT_RANGE).read_bytes(), path.read_bytes()
    start = 256 + len(native_header)
    end = (start + len(clean)) // 2
    assert (saved[:start], saved[end:]) == (clean[:start], clean[end:])


@pytest.mark.parametrize(
    ('band_count', 'settings', 'message'),
    [
        (4, {}, 'choose up to three'),
        (2, dict(bands=(2,)), 'it has 2 band'),
        (3, dict(iq=True), 'I/Q pairs'),
        (17, dict(bands=(0,)), 'more than 16 bands'),
    ],
)
def test_invalid_band_selection_names_the_file(tmp_path, band_count, settings, message):
    path = write_with_tifffile(tmp_path / 'a.tif', np.ones((9, 9, band_count), np.uint16))
    with pytest.raises(InputError, match=rf'a\.tif: .*{message}'):
        load_scene(path, **settings)


@pytest.mark.parametrize('name', ['a.tif', 'a.png', 'a.015'])
@pytest.mark.parametrize('byte_count', [30, 2000])
def test_truncated_raster_names_the_file(tmp_path, name, byte_count):
    path = (write_mstar if name == 'a.015' else write_with_gdal)(tmp_path / name, COUNTS)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=f'{name}: not a readable image'):
        load_scene(path)


@pytest.mark.parametrize('name', ['a.jpg', 'a.png'])
def test_ordinary_images_do_not_need_rasterio(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, 'rasterio', None)
    Image.fromarray(GREY).save(path := tmp_path / name)
    scene = load_scene(path)
    assert read_image_size(path, decode=True) == GREY.shape
    assert np.array_equal(cv2.imread(str(save_scene(scene, tmp_path))), scene.image)
