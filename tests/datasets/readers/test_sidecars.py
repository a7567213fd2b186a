import re

import pytest
from dataset_files import (
    BOXES,
    HEIGHT,
    WIDTH,
    YOLO_LINE,
    create_voc,
    encode_image,
    format_tags,
    read_boxes,
    write_files,
)

from mmdet_sar_adv.datasets import SSDDDataset
from mmdet_sar_adv.datasets.audit import audit_dataset
from mmdet_sar_adv.errors import InputError

XML = create_voc()
ROTATED_BOX = f'<robndbox>{format_tags("cx cy w h angle", [32, 24, 16, 24, 0.5])}</robndbox>'
ROTATED_XML = f'<annotation><object><name>ship</name>{ROTATED_BOX}</object></annotation>'


def write_layout(root, names, **texts):
    """Write an image, a VOC file or a YOLO file for each name, according to its suffix."""
    contents = dict(xml=XML, txt=YOLO_LINE)
    files = {name: contents.get(name.rpartition('.')[2].lower()) for name in names.split()}
    return write_files(root, files | texts)


@pytest.mark.parametrize(
    ('names', 'texts'),
    [
        ('Train/a.png Train/A.XML valid/b.PNG valid/b.xml', {}),
        (
            'images/train2017/a.png labels/train2017/a.txt '
            'images/val2017/b.png labels/val2017/b.txt',
            {},
        ),
        (
            'obj/a.png obj/a.txt obj/b.png obj/b.txt',
            {'obj.names': 'ship', 'train.txt': 'data/obj/a.png', 'test.txt': 'data\\obj\\b.png'},
        ),
        ('Annotations/a.xml Annotations/b.xml JPEGImages_train/a.png JPEGImages_test/b.png', {}),
        ('all_train/a.png all_train/a.xml all_test/b.png all_test/b.xml', {}),
        (
            'Annotations/big.xml JPEGImages/big.png Annotations_sub/a.xml Annotations_sub/b.xml '
            'JPEGImages_sub/a.png JPEGImages_sub/b.png JPEGImages_sub_BBox_GT/b.png',
            {'ImageSets/Main/train.txt': 'a', 'ImageSets/Main/test.txt': 'b'},
        ),
    ],
    ids=['roboflow_voc', 'ultralytics', 'darknet', 'split_images', 'split_suffix', 'ls_ssdd'],
)
def test_dataset_detects_splits_in_third_party_layouts(tmp_path, names, texts):
    write_layout(tmp_path, names, **texts)
    assert read_boxes(tmp_path, 'train') == dict(a=BOXES)
    assert read_boxes(tmp_path, 'test') == dict(b=BOXES)
    assert 'GT' not in SSDDDataset(tmp_path, 'test').get_data_info(0)['img_path']


def test_unrelated_files_are_ignored(tmp_path):
    texts = {
        'train_test/images/test/a.xml': '<product/>',
        'test_log.txt': 'loss 0.3',
        'README.txt': 'Ships',
    }
    names = 'train_test/images/test/a.png train_test/labels/test/a.txt train_test/masks/test/a.png'
    write_layout(tmp_path, names, **texts)
    assert read_boxes(tmp_path, 'test') == dict(a=BOXES)
    assert list(audit_dataset(tmp_path)['splits']) == ['test']


@pytest.mark.parametrize('test_image_seed', [0, 1], ids=['identical', 'different'])
def test_images_with_one_name_have_the_boxes_of_their_split(tmp_path, test_image_seed):
    files = {
        'train/images/1.png': encode_image(0),
        'test/images/1.png': encode_image(test_image_seed),
    }
    write_files(
        tmp_path, {**files, 'train/labels/1.txt': YOLO_LINE, 'test/labels/1.txt': '0 .5 .5 1 1'}
    )
    assert read_boxes(tmp_path, 'train', drop_test_copies=False) == {'1': BOXES}
    assert read_boxes(tmp_path, 'test') == {'1': [[0, 0, WIDTH, HEIGHT]]}


def test_annotation_without_image_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r'b\.xml: its image is missing'):
        read_boxes(write_layout(tmp_path, 'a.png a.xml b.xml'))


@pytest.mark.parametrize(
    ('horizontal', 'rotated'),
    [
        (
            'annotations/HorizontalBox/test/a.xml',
            {'annotations/RotatableBox/test/a.xml': ROTATED_XML},
        ),
        ('second/test/a.xml', {'first/test/a.xml': ROTATED_XML}),
        ('labels/hbb/test/a.txt', {'labels/obb/test/a.txt': '0 .5 .1 .9 .5 .5 .9 .1 .5'}),
    ],
)
def test_parallel_trees_yield_horizontal_boxes_and_8bit_images(tmp_path, horizontal, rotated):
    write_layout(tmp_path, f'PNGImages/test/a.png originalTIF/test/a.tif {horizontal}', **rotated)
    assert read_boxes(tmp_path, 'test') == dict(a=BOXES)
    assert SSDDDataset(tmp_path, 'test').get_data_info(0)['img_path'].endswith('a.png')


def test_suggested_dataset_directories_are_readable(tmp_path):
    write_layout(tmp_path, 'x/img/a.png x/xml/a.xml y/img/a.png', **{'y/xml/a.xml': ROTATED_XML})
    with pytest.raises(InputError, match='several datasets') as error:
        read_boxes(tmp_path)
    directories = re.search('one of: (.*)', str(error.value))[1].split(', ')
    assert [len(read_boxes(directory)) for directory in directories] == [1, 1]


@pytest.mark.parametrize('names', ['a.png x/a.xml y/a.xml', 'a.xml x/a.png y/a.png'])
def test_hiding_one_of_two_ambiguous_directories_resolves_the_error(tmp_path, names):
    with pytest.raises(InputError, match=r'/x.*/y.*Keep one.* with a dot'):
        read_boxes(write_layout(tmp_path, names))
    (tmp_path / 'y').rename(tmp_path / '.y')
    assert read_boxes(tmp_path) == dict(a=BOXES)
