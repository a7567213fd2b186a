import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import write_chips
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.datasets import MSTARDataset, get_image_records
from mmdet_sar_adv.datasets.audit import audit_dataset
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.transforms import RandomChipPose


@pytest.fixture(scope='module')
def chips(tmp_path_factory):
    root = tmp_path_factory.mktemp('chips')
    write_chips(root, train=10, test=3)
    return root


def read_labels(root, **settings):
    return {
        record.key: int(record.labels[0])
        for record in get_image_records(MSTARDataset(root, **settings))
    }


@given(shots=st.integers(1, 8), seed=st.integers(0, 2**32))
def test_shot_sample_is_balanced_nested_and_disjoint_from_holdout(chips, shots, seed):
    sampled = read_labels(chips, shots=shots, seed=seed)
    assert Counter(sampled.values()) == dict.fromkeys(range(3), shots)
    assert sampled.keys() < read_labels(chips, shots=shots + 1, seed=seed).keys()
    holdout = read_labels(chips, split='holdout', shots=shots, seed=seed)
    assert holdout.keys() == read_labels(chips).keys() - sampled.keys()


def test_seed_determines_shot_sample(chips):
    assert (
        read_labels(chips, shots=4, seed=1)
        == read_labels(chips, shots=4, seed=1)
        != read_labels(chips, shots=4)
    )


def test_dataset_reads_depression_angle_and_nested_directories(chips, tmp_path):
    shutil.copytree(chips / 'train', tmp_path / 'MSTAR/17_DEG')
    shutil.copytree(chips / 'test/wide', tmp_path / 'MSTAR/Test/WIDE/SN_1')
    (tmp_path / 'MSTAR/17_DEG/tall/Thumbs.db').write_bytes(b'x')
    assert read_labels(tmp_path) == read_labels(chips)
    assert list(read_labels(tmp_path, split='test').values()) == [2] * 3


def test_class_directory_names_are_case_insensitive(chips, tmp_path):
    shutil.copytree(chips / 'train', tmp_path / 'train')
    (tmp_path / 'train/tALL').mkdir(exist_ok=True)
    shutil.move(min((tmp_path / 'train/tall').iterdir()), tmp_path / 'train/tALL/moved.png')
    assert Counter(read_labels(tmp_path).values()) == dict.fromkeys(range(3), 10)


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        (dict(shots=11), 'shots=11, but .* has 10 chips'),
        (dict(shots=0), 'shots'),
        (dict(split='holdout'), 'requires shots'),
        (dict(split='other'), 'no chips found'),
    ],
)
def test_error_names_invalid_setting(chips, settings, message):
    with pytest.raises(InputError, match=message):
        MSTARDataset(chips, **settings)


def test_inspect_counts_chips(chips):
    report = audit_dataset(chips)
    assert (report['layout'], report['splits']['test']['images']) == ('chips', 9)
    assert report['classes'] == dict(block=13, tall=13, wide=13)


@pytest.mark.parametrize('size', [40, 46])
def test_chip_pose_without_augmentation_is_a_centre_crop(size):
    image = np.random.default_rng(0).integers(256, size=(size, size), dtype=np.uint8)
    crop = RandomChipPose(32, degrees=0, shift=0, flip=False, gamma=0, speckle=0)(dict(img=image))[
        'img'
    ][..., 0]
    start = size // 2 - 16
    np.testing.assert_allclose(crop, image[start : start + 32, start : start + 32], atol=1e-3)


def test_real_mstar_split_sizes(real_data):
    assert len(MSTARDataset(real_data / 'mstar', split='test')) == 2425
    assert len(MSTARDataset(real_data / 'mstar', shots=20)) == 200


@pytest.mark.parametrize('directory', ['@eaDir', 'tall/@eaDir', '#recycle', '$RECYCLE.BIN'])
def test_thumbnail_and_recycle_directories_are_ignored(chips, tmp_path, directory):
    shutil.copytree(chips / 'train', tmp_path / 'train')
    shutil.copytree(chips / 'test/wide', tmp_path / 'train' / directory / 'old')
    assert read_labels(tmp_path) == read_labels(chips)


def test_inspect_merges_class_names_that_differ_in_case(chips, tmp_path):
    shutil.copytree(chips / 'train', tmp_path / 'train')
    for directory in (chips / 'test').iterdir():
        shutil.copytree(directory, tmp_path / 'test' / directory.name.upper())
    assert audit_dataset(tmp_path)['classes'] == audit_dataset(chips)['classes']


def test_split_directory_name_may_have_a_prefix(chips, tmp_path):
    for split in ('train', 'test'):
        shutil.copytree(chips / split, tmp_path / f'mstar_{split}')
    assert read_labels(tmp_path, split='test') == read_labels(chips, split='test')
