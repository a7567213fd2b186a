import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from raster_helpers import (
    compute_max_difference,
    load_scene,
    open_with_gdal,
    perturb_scene,
    save_scene,
    write_with_gdal,
    write_with_tifffile,
)

from mmdet_sar_adv.datasets import ImageRecord, SSDDDataset
from mmdet_sar_adv.datasets.loader import LoadSARImage
from mmdet_sar_adv.datasets.rasters import read_raster
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark, write_attacked_copy
from mmdet_sar_adv.victims import load_config


@pytest.mark.parametrize(
    ('settings', 'expected_levels'),
    [
        (dict(mapping='linear', limits=(0, 1020)), [0, 2, 25, 250, 255]),
        (dict(mapping='db', limits=(10, 40)), [0, 0, 85, 170, 255]),
        (dict(limits=(0, 100)), [0, 0, 2, 25, 255]),
        (dict(mapping='linear', nodata=10), [0, 0, 3, 26, 255]),
    ],
)
def test_mappings_give_the_expected_levels(tmp_path, settings, expected_levels):
    pixels = np.array([[0, 10, 100, 1000, 10000]], np.uint16)
    path = write_with_gdal(tmp_path / 'a.tif', pixels, nodata=0)
    image = LoadSARImage(**settings)(dict(img_path=str(path)))['img']
    assert image[0].T.tolist() == [expected_levels] * 3


def test_db_mapping_takes_no_logarithm_of_decibels(tmp_path):
    path = write_with_gdal(tmp_path / 'a.tif', np.array([[-30, -23, -16, 5]], np.float32))
    assert load_scene(path, mapping='db', limits=(-30, 5)).image.ravel().tolist() == [
        0,
        51,
        102,
        255,
    ]


@pytest.mark.parametrize(
    'settings',
    [
        dict(mapping='log'),
        dict(limits=(5, 101)),
        dict(limits=(5, 1)),
        dict(bands=1),
        dict(radiometric_scale='dB'),
        dict(iq='yes'),
    ],
)
def test_invalid_setting_is_named(settings):
    with pytest.raises(InputError, match=f'^{next(iter(settings))}='):
        LoadSARImage(**settings)


def test_bands_and_nodata_apply_to_ordinary_images_and_limits_do_not(tmp_path):
    bgr = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    cv2.imwrite(str(path := tmp_path / 'a.bmp'), bgr)
    assert np.array_equal(load_scene(path, mapping='db', limits=(-30, 5)).image, bgr)
    scene = load_scene(path, mapping='db', limits=(-30, 5), bands=(0,), nodata=0)
    assert np.array_equal(scene.image, bgr[..., 2:])
    assert np.array_equal(scene.padding, bgr[..., 2] == 0)
    attacked = perturb_scene(scene)
    saved = cv2.imread(str(save_scene(attacked, tmp_path)))
    assert np.array_equal(saved, np.dstack([bgr[..., :2], attacked.image]))


def test_loader_stretches_low_dynamic_range_uint16(tmp_path):
    cv2.imwrite(str(tmp_path / 'a.png'), np.arange(200, dtype=np.uint16).reshape(10, 20))
    (tmp_path / 'a.txt').write_text('0 .5 .5 .5 .5')
    dataset = SSDDDataset(tmp_path, 'all', pipeline=[LoadImageFromFile()])
    assert dataset[0]['img'].mean() == pytest.approx(127.5, abs=1)
    with pytest.raises(InputError, match=r'a\.png: has 16-bit or float pixels'):
        ImageRecord.from_instances(tmp_path / 'a.png', ()).load(LoadImageFromFile())


@pytest.mark.parametrize('band_count', [1, 2])
def test_saved_rasters_give_the_reported_metric(tiny_detector, clean, tmp_path, band_count):
    content = json.loads(Path(tiny_detector.data, 'annotations/test.json').read_text())
    (tmp_path / 'data').mkdir()
    for entry in content['images']:
        image = cv2.imread(str(Path(tiny_detector.data, 'images', entry['file_name'])))
        entry['file_name'] = entry['file_name'].replace('.png', '.tif')
        pixels = image[..., :band_count].squeeze().astype(np.uint16) * 10 + 1
        write_with_tifffile(tmp_path / 'data' / entry['file_name'], pixels)
    (tmp_path / 'data/test.json').write_text(json.dumps(content))
    cfg = load_config(tiny_detector.config)
    cfg.test_dataloader.dataset.pipeline[0] = dict(
        type='LoadSARImage', mapping='linear', limits=(1, 2551)
    )

    def run_benchmark(data, name, attack):
        options = dict(attacks=[attack], eps=[8], steps=3, save_images=True, checks=False)
        return benchmark(cfg, tiny_detector.checkpoint, tmp_path / name, data, **options)['rows']

    clean_row, attacked_row = run_benchmark(tmp_path / 'data', 'first', 'rank')
    assert clean_row['ap'] == pytest.approx(clean['ap'])
    assert attacked_row['ap50'] < clean_row['ap50'] - 0.2
    saved_directory = tmp_path / 'first' / attacked_row['images']
    shutil.copy(tmp_path / 'data/test.json', saved_directory)
    assert run_benchmark(saved_directory, 'second', 'noise')[0]['ap'] == attacked_row['ap']
    replay = dict(type='Replay', images=str(saved_directory))
    assert run_benchmark(tmp_path / 'data', 'third', replay)[1]['ap'] == attacked_row['ap']


def test_real_rasters_are_attacked_in_their_own_format(real_data, tiny_detector, tmp_path):
    directory = real_data / 'layouts/images'
    write_attacked_copy(
        tiny_detector.config, tiny_detector.checkpoint, directory, tmp_path, steps=2
    )
    for clean_path in directory.iterdir():
        paths = clean_path, tmp_path / 'images' / clean_path.name
        clean, saved = (read_raster(path).pixels for path in paths)
        assert (clean.dtype, clean.shape) == (saved.dtype, saved.shape)
        assert (clean != saved).mean() > 0.01
        assert load_scene(clean_path).image.max() == 255
        assert compute_max_difference(*(load_scene(path).image for path in paths)) <= 4
    name = 'sentinel1_vh_uint16.tiff'
    with (
        open_with_gdal(directory / name) as clean,
        open_with_gdal(tmp_path / 'images' / name) as saved,
    ):
        assert repr(saved.gcps) == repr(clean.gcps)
