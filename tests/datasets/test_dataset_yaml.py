import cv2
import numpy as np
import pytest

from mmdet_sar_adv.datasets.readers import find_index
from mmdet_sar_adv.datasets.tree import DirectoryIndex
from mmdet_sar_adv.errors import InputError


@pytest.mark.parametrize(
    ('name', 'text'),
    [
        ('data/other.yaml', 'train: images/a\nval: images/b'),
        ('data/other.yaml', 'path: /moved/data\ntrain: images/a\nval: images/b'),
        ('configs/ships.yml', 'path: {root}\ntrain: images/a\nval: images/b'),
        ('configs/ships.yml', 'path: ../data\ntrain: images/a\nval: [images/b]'),
        ('configs/ships.yml', 'train: {root}/images/a\nval: {root}/images/b'),
    ],
)
def test_given_yaml_file_defines_root_splits_and_names(tmp_path, name, text):
    root = tmp_path / 'data'
    for split in 'ab':
        for directory in ('images', 'labels'):
            (root / directory / split).mkdir(parents=True)
        cv2.imwrite(str(root / f'images/{split}/{split}.png'), np.zeros((8, 8), np.uint8))
        (root / f'labels/{split}/{split}.txt').write_text('0 0.5 0.5 0.5 0.5')
    (root / 'data.yaml').write_text('train: images/b\nval: images/a\nnames: [ignored]')
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(text.format(root=root) + '\nnames: [vessel]')
    index = find_index(tree := DirectoryIndex(path))
    assert tree.root == root and index.classes == ['vessel']
    assert [record.image.stem for record in index.splits['val']] == ['b']


@pytest.mark.parametrize(
    ('text', 'message'),
    [(None, 'cannot read'), ('val: [', 'invalid YAML'), ('epochs: 3', 'no train, val or test')],
)
def test_invalid_yaml_file_is_named(tmp_path, text, message):
    if text:
        (tmp_path / 'data.yaml').write_text(text)
    with pytest.raises(InputError, match=rf'data\.yaml: .*{message}'):
        DirectoryIndex(tmp_path / 'data.yaml')
