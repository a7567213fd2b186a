import shutil

import pytest
from dataset_files import BOXES, YOLO_LINE, create_coco, read_boxes, write_files, write_voc_dataset

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.datasets import SSDDDataset, get_image_records
from mmdet_sar_adv.datasets.audit import audit_dataset
from mmdet_sar_adv.files import STAGING_DIRECTORY_NAME


def list_image_paths(root):
    return [record.path for record in get_image_records(SSDDDataset(root, 'test'))]


@pytest.fixture
def yolo_root(tmp_path):
    return write_files(tmp_path, {'images/test/a.png': None, 'labels/test/a.txt': YOLO_LINE})


def test_official_download_behind_links_counts_each_image_once(tmp_path):
    voc, root = write_voc_dataset(tmp_path / 'voc', 'abc', train='ab', test='c'), tmp_path / 'root'
    for name in ('Annotations', 'JPEGImages'):
        shutil.copytree(voc / name, voc / f'{name}_test_inshore')
    for release in ('BBox_SSDD', 'RBox_SSDD'):
        (root / release).mkdir(parents=True)
        (root / release / 'voc_style').symlink_to(voc)
    (root / 'cycle').symlink_to(root)
    assert read_boxes(root) == read_boxes(root, 'test_inshore') == read_boxes(voc)
    assert len(SSDDDataset(root, 'all')) == 3


@pytest.mark.parametrize('command', [['attack'], ['benchmark', '--save-images', '--no-checks']])
def test_command_output_inside_data_is_not_indexed(tiny_detector, yolo_root, command):
    expected, output_directory = audit_dataset(yolo_root), yolo_root / 'attacked'
    options = (
        '--data',
        str(yolo_root),
        '--out',
        str(output_directory),
        '--attack',
        'noise',
        '--eps',
        '4',
    )
    main([command[0], tiny_detector.config, tiny_detector.checkpoint, *options, *command[1:]])
    (attacked_image,) = output_directory.rglob('a.png')
    assert list_image_paths(yolo_root) == [yolo_root / 'images/test/a.png']
    assert audit_dataset(yolo_root) == expected
    assert audit_dataset(output_directory)['images'] == 1
    if command == ['attack']:
        assert list_image_paths(output_directory) == [attacked_image]


def test_partial_attacked_copy_is_not_indexed(yolo_root):
    files = {'images/a.png': None, 'annotations/test.json': create_coco(['a.png'])}
    write_files(yolo_root / 'attacked', {**files, f'{STAGING_DIRECTORY_NAME}/attack.json': '{}'})
    assert list_image_paths(yolo_root) == [yolo_root / 'images/test/a.png']


def test_benchmark_output_in_the_data_root_is_not_indexed(tmp_path):
    outputs = {'work/inputs.json': {}, 'images/pgd_eps4/a.png': None, 'plots/ap.png': None}
    write_files(tmp_path, {'a.png': None, **outputs})
    assert audit_dataset(tmp_path)['images'] == 1


def test_coco_split_named_attack_is_indexed(tmp_path):
    write_files(tmp_path, {'a.png': None, 'annotations/attack.json': create_coco(['a.png'])})
    assert read_boxes(tmp_path, 'attack') == dict(a=BOXES)
