import pytest
from dataset_files import read_boxes, write_files, write_voc_dataset

from mmdet_sar_adv.errors import InputError


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ('<annotation><obj', 'invalid annotation'),
        ('<!DOCTYPE a [<!ENTITY e "e">]><annotation>&e;</annotation>', 'entity declarations'),
        ('<annotation>' + '<a>' * 300 + '</a>' * 300 + '</annotation>', 'depth'),
        ('<annotation><object><name>ship</name></object></annotation>', 'no <bndbox>'),
    ],
    ids=['truncated', 'entity', 'nesting', 'no_box'],
)
def test_error_names_file_and_cause(tmp_path, content, message):
    write_files(write_voc_dataset(tmp_path, 'ab'), {'Annotations/a.xml': content})
    with pytest.raises(InputError, match=rf'a\.xml: .*{message}'):
        read_boxes(tmp_path)
