import numpy as np
import pytest
from dataset_files import BOXES, create_coco, encode_image, read_boxes, write_files

from mmdet_sar_adv.datasets import SSDDDataset
from mmdet_sar_adv.errors import InputError

STALE_BBOX, STALE_BOXES = [1, 2, 3, 4], [[1, 2, 4, 6]]


def test_ids_may_be_zero_or_strings(tmp_path):
    content = dict(
        images=[dict(id='first', file_name='a.png')],
        annotations=[dict(id=0, image_id='first', category_id=0, bbox=STALE_BBOX)],
        categories=[dict(id=0, name='Ship')],
    )
    write_files(tmp_path, {'a.png': None, 'instances_test2017.json': content})
    assert read_boxes(tmp_path, 'test', metainfo=dict(classes=('ship',))) == dict(a=STALE_BOXES)


@pytest.mark.parametrize('name', ['all', 'backup', 'test_old', 'old_test', 'zzz'])
def test_split_has_boxes_and_ids_of_its_own_file(tmp_path, name):
    stale = create_coco(['b.png', 'a.png'], bbox=STALE_BBOX)
    files = {'a.png': None, 'b.png': None, 'test.json': create_coco(['a.png'])}
    write_files(tmp_path, {**files, f'{name}.json': stale})
    assert read_boxes(tmp_path, 'test') == dict(a=BOXES)
    assert SSDDDataset(tmp_path, 'test').get_data_info(0)['img_id'] == 1
    assert read_boxes(tmp_path, name)['a'] == STALE_BOXES
    assert list(read_boxes(tmp_path, 'train')) == ['b']


@pytest.mark.parametrize(
    ('names', 'split'),
    [
        (('new', 'old'), 'all'),
        (('test_new', 'test_old'), 'test'),
        (('new_test', 'old_test'), 'test'),
    ],
)
def test_conflicting_files_require_a_split(tmp_path, names, split):
    contents = create_coco(['a.png']), create_coco(['a.png'], bbox=STALE_BBOX)
    write_files(
        tmp_path, {'a.png': None, f'{names[0]}.json': contents[0], f'{names[1]}.json': contents[1]}
    )
    with pytest.raises(InputError, match=rf'{names[0]}\.json and \S+{names[1]}\.json .* --split'):
        read_boxes(tmp_path, split)
    assert read_boxes(tmp_path, names[0]) == dict(a=BOXES)


@pytest.mark.parametrize(
    'pattern',
    ['all_{}', 'ssdd-{}2017', 'ship{}', 'ssdd_{}_v2', '{}/annotations', '{}/_annotations.coco'],
)
def test_split_name_is_inferred_from_file_path(tmp_path, pattern):
    files = {
        pattern.format(split) + '.json': create_coco([name])
        for split, name in dict(Train='a.png', Test='b.png').items()
    }
    write_files(tmp_path, {'images/a.png': None, 'images/b.png': None, **files})
    assert read_boxes(tmp_path, 'train') == dict(a=BOXES)
    assert read_boxes(tmp_path, 'test') == dict(b=BOXES)


def test_file_named_after_two_splits_is_not_the_test_split(tmp_path):
    files = {
        'ssdd_train_no_test_copies.json': create_coco(['a.png']),
        'val.json': create_coco(['b.png']),
    }
    write_files(tmp_path, {'a.png': None, 'b.png': None, **files})
    assert list(read_boxes(tmp_path, 'test')) == ['b']


@pytest.mark.parametrize(
    'fields', [dict(bbox=[32, 24, 20, 10, 30.5]), dict(bbox=[32, 24, 20, 10, -1.5], bbox_mode=4)]
)
def test_five_value_bbox_is_rotated_in_degrees(tmp_path, fields):
    write_files(tmp_path, {'a.png': None, 'test.json': create_coco(['a.png'], **fields)})
    angle = np.radians(abs(fields['bbox'][4]))
    x, y = 10 * np.cos(angle) + 5 * np.sin(angle), 10 * np.sin(angle) + 5 * np.cos(angle)
    assert read_boxes(tmp_path)['a'][0] == pytest.approx([32 - x, 24 - y, 32 + x, 24 + y], abs=1e-4)


def test_five_value_bbox_with_ambiguous_unit_is_rejected(tmp_path):
    write_files(
        tmp_path, {'a.png': None, 'test.json': create_coco(['a.png'], bbox=[32, 24, 20, 10, 0.78])}
    )
    with pytest.raises(InputError, match=r'test\.json: .* degrees, radians or a score.*bbox_mode'):
        read_boxes(tmp_path)


def test_horizontal_boxes_take_precedence_over_rotated_ones(tmp_path):
    rotated = create_coco(['a.png'], bbox=[32, 24, 20, 10, 30])
    write_files(
        tmp_path,
        {'images/a.png': None, 'a_obb/test.json': rotated, 'hbb/test.json': create_coco(['a.png'])},
    )
    assert read_boxes(tmp_path, 'test') == dict(a=BOXES)


def test_copy_of_an_image_in_another_split_counts_once(tmp_path):
    for split in ('test', 'test_inshore'):
        write_files(
            tmp_path,
            {
                f'images/{split}/a.png': encode_image(),
                f'annotations/{split}.json': create_coco(['a.png']),
            },
        )
    assert len(SSDDDataset(tmp_path, 'all')) == 1
