import pytest
from dataset_files import BOXES, YOLO_LINE, read_boxes, write_files

from mmdet_sar_adv.datasets import SSDDDataset, get_image_records
from mmdet_sar_adv.datasets.audit import audit_dataset
from mmdet_sar_adv.errors import InputError


@pytest.mark.parametrize(
    'text',
    [
        f'\ufeff{YOLO_LINE}\r\n\r\n',
        YOLO_LINE.encode('utf-16'),
        *(YOLO_LINE.replace(' ', separator) for separator in ('\t', ',', ', ', ';')),
        '# ships\n 0.0 5e-1 .5 .25 .5 0.9 ',
        *(f'{YOLO_LINE} {columns}' for columns in ('7', '0.9 1', '0.9 31', '4 0.9', '0.9 4 0.5')),
    ],
)
def test_label_line_variants(tmp_path, text):
    assert read_boxes(write_files(tmp_path, {'a.png': None, 'a.txt': text})) == dict(a=BOXES)


def test_triangle_on_the_image_edge_is_a_polygon_among_polygons(tmp_path):
    write_files(tmp_path, {'a.png': None, 'a.txt': '0 .25 .5 .75 .5 .5 1\n0 0 0 .5 0 .5 .5 .25 .5'})
    assert read_boxes(tmp_path) == dict(a=[[16, 24, 48, 48], [0, 0, 32, 24]])


def test_triangles_that_cannot_be_boxes_are_polygons(tmp_path):
    write_files(tmp_path, {'a.png': None, 'a.txt': '0 .75 .75 .875 .75 .75 .875'})
    assert read_boxes(tmp_path) == dict(a=[[48, 36, 56, 42]])


def test_keypoints_after_a_box_are_ignored(tmp_path):
    files = {'a.txt': f'{YOLO_LINE} .1 .1 2 .9 .9 2', 'data.yaml': 'kpt_shape: [2, 3]'}
    assert read_boxes(write_files(tmp_path, {'a.png': None, **files})) == dict(a=BOXES)


@pytest.mark.parametrize(
    ('files', 'message'),
    [
        ({'a.txt': '0 32 24 16 24'}, r'a\.txt, line 1: .* fractions of the image size'),
        ({'a.txt': f'{YOLO_LINE}\n0 0,5 0,5 0,25 0,5'}, r'a\.txt, line 2: .* expected numbers'),
        ({'a.txt': f'{YOLO_LINE} -37.5'}, 'neither a score nor a track id'),
        ({'a.txt': f'{YOLO_LINE} 0.9 0.8'}, 'a triangle, or a box and two other columns'),
        ({'a.txt': '3 .5 .5 .1 .1', 'classes.txt': 'ship'}, '3 is not a class index'),
        ({'data.yaml': 'names: [ship'}, r'data\.yaml: invalid YAML'),
        ({'data.yaml': 'names: !!python/name:os.system'}, 'invalid YAML'),
        ({'data.yaml': 'names: [a]', 'classes.txt': 'b'}, 'name the classes differently'),
        ({'x.yaml': 'val: .', 'y.yaml': 'train: .'}, 'define different splits'),
    ],
)
def test_error_names_file_and_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_boxes(write_files(tmp_path, {'a.png': None, 'a.txt': YOLO_LINE, **files}))


def test_indices_follow_config_classes_and_missing_file_means_no_objects(tmp_path):
    write_files(tmp_path, {'a.png': None, 'a.txt': '1' + YOLO_LINE[1:], 'b.png': None})
    dataset = SSDDDataset(tmp_path, 'all', metainfo=dict(classes=('cargo', 'tanker')))
    assert [record.labels.tolist() for record in get_image_records(dataset)] == [[1], []]
    assert audit_dataset(tmp_path)['problems']['assumed_empty'] == ['b.png']


def write_split_directories(root, yaml, directories=('train', 'test', 'val')):
    for stem, directory in zip('abc', directories, strict=True):
        write_files(
            root,
            {f'images/{directory}/{stem}.png': None, f'labels/{directory}/{stem}.txt': YOLO_LINE},
        )
    lists = {
        'lists/first.txt': './images/train/a.png\n./images/test/b.png',
        'lists/second.txt': 'c.png',
    }
    return write_files(root, {'data.yaml': f'names: [ship]\n{yaml}', **lists})


@pytest.mark.parametrize(
    'yaml',
    [
        'train: [images/train, images/test]\nval: images/val\ntest: images/val',
        'train: [images/train, images/test]\nval: images/val\ntest:',
        'train: [../images/train, ../images/test]\nval: ../images/val\ntest: ../absent/images',
        'path: /home/user/ships\ntrain: [images/train, images/test]\ntest: images/val/',
        'path: images\ntrain: [train, test]\ntest: val',
        'train: [D:\\ships\\images\\train, D:\\ships\\images\\test]\ntest: D:\\ships\\images\\val',
        'train: lists/first.txt\ntest: lists/second.txt',
    ],
)
def test_yaml_paths_override_directory_names(tmp_path, yaml):
    write_split_directories(tmp_path, yaml)
    assert list(read_boxes(tmp_path, 'train')) == ['a', 'b']
    assert list(read_boxes(tmp_path, 'test')) == ['c']


def test_yaml_paths_combine_directories_of_any_name(tmp_path):
    write_split_directories(tmp_path, 'train: images/gf3\nval: images/s1', ('gf3/x', 'gf3/y', 's1'))
    assert list(read_boxes(tmp_path, 'train')) == ['a', 'b']
    assert list(read_boxes(tmp_path, 'test')) == ['c']


def test_yaml_split_with_missing_part_is_rejected(tmp_path):
    write_split_directories(tmp_path, 'train: images/train\ntest: [images/val, images/absent]')
    with pytest.raises(InputError, match='images/absent: listed under "test"'):
        read_boxes(tmp_path, 'test')


def test_yaml_split_with_missing_image_is_rejected(tmp_path):
    write_split_directories(tmp_path, 'train: images/train\ntest: images/val')
    write_files(tmp_path, {'labels/val/d.txt': YOLO_LINE})
    with pytest.raises(InputError, match=r'd\.txt: its image is missing'):
        read_boxes(tmp_path, 'test')
