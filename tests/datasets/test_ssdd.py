import io

import numpy as np
import pytest
from dataset_files import (
    BOXES,
    HEIGHT,
    WIDTH,
    create_voc,
    read_boxes,
    write_files,
    write_voc_dataset,
)
from mmengine.dataset import ConcatDataset
from PIL import Image

from mmdet_sar_adv.datasets import SSDDDataset
from mmdet_sar_adv.datasets.config import build_dataset
from mmdet_sar_adv.errors import InputError


def test_two_datasets_can_be_concatenated(tmp_path):
    datasets = [SSDDDataset(write_voc_dataset(tmp_path / stem, stem), 'all') for stem in 'ab']
    assert len(ConcatDataset(datasets)) == 2


def test_errors_name_invalid_directory_split_and_classes(tmp_path):
    write_voc_dataset(tmp_path, 'ab', train='a', test='b')
    with pytest.raises(InputError, match='no such data directory'):
        SSDDDataset(tmp_path / 'absent')
    with pytest.raises(InputError, match='no annotated images'):
        SSDDDataset(tmp_path / 'ImageSets')
    with pytest.raises(InputError, match=r"no split 'tset'\. It has: test, train"):
        SSDDDataset(tmp_path, 'tset')
    with pytest.raises(InputError, match=r"\['ship'\].*\['boat'\]"):
        SSDDDataset(tmp_path, metainfo=dict(classes=('boat',)))


def test_stated_size_is_compared_after_the_loaders_exif_rotation(tmp_path):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6
    Image.fromarray(np.zeros((WIDTH, HEIGHT), np.uint8)).save(file, 'JPEG', exif=exif)
    write_files(tmp_path, {'a.jpg': file.getvalue(), 'a.xml': create_voc(size=(HEIGHT, WIDTH))})
    assert read_boxes(tmp_path) == dict(a=BOXES)

    write_files(tmp_path, {'a.xml': create_voc(size=(WIDTH, HEIGHT))})
    with pytest.raises(InputError, match=r'is 64x48 pixels, but \S+ is for 48x64'):
        read_boxes(tmp_path)
    loader = dict(type='LoadImageFromFile', color_type='color_ignore_orientation')
    config = dict(type='SSDDDataset', data_root=tmp_path, split='all', pipeline=[loader])
    assert build_dataset(config).get_data_info(0)['height'] == WIDTH


@pytest.mark.parametrize('name', ['Cargo Ship', 'cargo\xa0ship', ' cargo  ship '])
def test_class_names_match_in_any_case_and_spacing(tmp_path, name):
    write_files(tmp_path, {'a.png': None, 'a.xml': create_voc(class_name=name)})
    assert read_boxes(tmp_path, metainfo=dict(classes=('cargo ship',))) == dict(a=BOXES)
