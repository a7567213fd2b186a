import shutil

import pytest
from dataset_files import YOLO_LINE, read_boxes, write_files, write_voc_dataset

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.datasets import SSDDDataset, get_image_records
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark


def test_copies_of_test_images_are_dropped_from_training(tmp_path):
    write_voc_dataset(tmp_path, 'abcd', train='abc', test='d')
    shutil.copy(tmp_path / 'JPEGImages/d.jpg', tmp_path / 'JPEGImages/b.jpg')
    assert list(read_boxes(tmp_path, 'train')) == ['a', 'c']
    assert list(read_boxes(tmp_path, 'train', drop_test_copies=False)) == ['a', 'b', 'c']
    parts = [*read_boxes(tmp_path, 'holdout'), *read_boxes(tmp_path, 'train_minus_holdout')]
    assert sorted(parts) == ['a', 'c']


def test_ssdd_rule_applies_without_lists(tmp_path):
    write_voc_dataset(tmp_path, [f'{number:06}' for number in (1, 2, 9, 10)])
    assert list(read_boxes(tmp_path, 'test')) == ['000001', '000009']
    assert list(read_boxes(tmp_path, 'train')) == ['000002', '000010']


def test_test_mode_defaults_to_union_of_test_lists(tmp_path):
    write_voc_dataset(tmp_path, 'abcd', train='a', test_inshore='b', test_offshore='c')
    assert list(read_boxes(tmp_path, None, test_mode=True)) == ['b', 'c']


def test_complete_train_list_leaves_no_test_split(tmp_path):
    write_voc_dataset(tmp_path, 'abcde', train='abcde')
    assert len(read_boxes(tmp_path, 'train')) == 5
    with pytest.raises(InputError, match="the split 'test' has no images"):
        read_boxes(tmp_path, 'test')


def test_dataset_without_lists_is_partitioned(tmp_path):
    write_voc_dataset(tmp_path, 'abcdefghij')
    train, test = read_boxes(tmp_path, 'train'), read_boxes(tmp_path, 'test')
    assert (len(train), len(test), len(train | test)) == (8, 2, 10)


def test_test_quarter_is_every_fourth_sorted_test_name(tmp_path):
    write_voc_dataset(tmp_path, 'abcdefghij', test='jihgfedcb')
    assert list(read_boxes(tmp_path, 'test_quarter')) == ['b', 'f', 'j']


def test_benchmark_uses_all_images_unless_trained_on_the_directory(tiny_detector, tmp_path):
    data = tmp_path / 'data'
    for stem in 'abcdefghij':
        write_files(data, {f'{stem}.png': None, f'{stem}.txt': YOLO_LINE})

    def count_images(checkpoint, name):
        options = dict(data=data, attacks=['noise'])
        return benchmark(tiny_detector.config, checkpoint, tmp_path / name, **options)[
            'image_count'
        ]

    assert count_images(tiny_detector.checkpoint, 'a') == 10
    command = [
        'train',
        tiny_detector.config,
        '--data',
        str(data),
        '--work-dir',
        str(tmp_path / 'run'),
    ]
    assert main([*command, '--cfg-options', 'train_cfg.max_iters=1', 'param_scheduler=None']) == 0
    assert count_images(tmp_path / 'run/iter_1.pth', 'b') == 2


def test_real_ssdd_has_official_splits_in_both_formats(real_data, tmp_path):
    root = real_data / 'ssdd'
    for name in ('coco', 'JPEGImages'):
        (tmp_path / name).symlink_to(root / name)
    image_counts = dict(train=916, test=232, test_inshore=46, test_offshore=186, all=1160)
    for split, image_count in image_counts.items():
        boxes = read_boxes(root, split)
        assert len(boxes) == image_count
        assert boxes == read_boxes(tmp_path, split)
    assert sum(map(len, boxes.values())) == 2587


def test_real_ssdd_test_quarter_needs_no_list(real_data, tmp_path):
    for name in ('Annotations', 'JPEGImages'):
        (tmp_path / name).symlink_to(real_data / 'ssdd' / name)
    expected = (real_data / 'ssdd/ImageSets/Main/test_quarter.txt').read_text().split()
    assert list(read_boxes(tmp_path, 'test_quarter')) == expected


def test_real_ssdd_naa_splits_are_disjoint(real_data):
    def read_contents(split, seed=0):
        records = get_image_records(SSDDDataset(real_data / 'ssdd', split, seed=seed))
        return [record.path.read_bytes() for record in records]

    parts = [read_contents(split) for split in ('naa_train', 'naa_test', 'naa_untouched')]
    assert [len(part) / 1160 for part in parts] == pytest.approx([0.5, 0.2, 0.3], abs=0.01)
    assert sum(map(len, parts)) == 1160
    assert len(set().union(*parts)) == sum(len(set(part)) for part in parts)
    assert set(parts[1]) != set(read_contents('naa_test', seed=1))
