import pytest
from dataset_files import read_boxes, write_files, write_voc_dataset

from mmdet_sar_adv.errors import InputError


@pytest.mark.parametrize(
    'text',
    [
        '\ufeffa\r\n\r\nb\r\nc\r\n',
        'A.JPG\n b.jpg \nJPEGImages\\c.jpg\na',
        'a  1\nb -1\nc 1',
        'a\t\nb\rc',
    ],
)
def test_list_line_variants(tmp_path, text):
    write_voc_dataset(tmp_path, 'abcd', train=[text], test='d')
    assert list(read_boxes(tmp_path, 'train')) == ['a', 'b', 'c']


@pytest.mark.parametrize(
    'pattern', ['ImageSets/Main/all_{}.txt', 'ssdd_{}.txt', 'autosplit_{}.txt']
)
def test_list_name_may_have_a_prefix(tmp_path, pattern):
    write_voc_dataset(tmp_path, 'abcdef')
    write_files(tmp_path, {pattern.format('train'): 'a', pattern.format('test'): 'b\nc'})
    assert list(read_boxes(tmp_path, 'train')) == ['a']
    assert list(read_boxes(tmp_path, 'test')) == ['b', 'c']


def test_unknown_name_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"test\.txt, line 2: no annotated image is named 'b'"):
        read_boxes(write_voc_dataset(tmp_path, 'a', test='ab'), 'test')
