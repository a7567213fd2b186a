import pytest
from dataset_files import BOXES, create_labelme, read_boxes, write_files

from mmdet_sar_adv.errors import InputError

TRIANGLES = [[24, 12], [30, 12], [30, 20]], [[35, 30], [40, 30], [40, 36]]


@pytest.mark.parametrize(
    ('shapes', 'expected'),
    [
        ([dict(shape_type='circle', points=[[20, 20], [23, 24]])], [[15, 15, 25, 25]]),
        ([dict(points=[[24, 12], [40, 12], [40, 36], [24, 36]])], BOXES),
        ([dict(points=[[-3, 12], [70, 36]])], [[0, 12, 64, 36]]),
        ([{}, dict(shape_type='point', points=[[5, 5]]), dict(label='__ignore__')], BOXES),
        ([dict(group_id=1), dict(group_id=1)], BOXES * 2),
        ([dict(shape_type='polygon', points=points, group_id=0) for points in TRIANGLES], BOXES),
        (
            [dict(shape_type=None, points=points) for points in TRIANGLES],
            [[24, 12, 30, 20], [35, 30, 40, 36]],
        ),
    ],
)
def test_shapes_become_boxes(tmp_path, shapes, expected):
    write_files(tmp_path, {'a.png': None, 'a.json': create_labelme(*shapes), 'settings.json': {}})
    assert read_boxes(tmp_path) == dict(a=expected)


@pytest.mark.parametrize('name', ['a.json', 'renamed.json'])
def test_image_path_resolves_ambiguous_or_missing_stem(tmp_path, name):
    content = create_labelme(imagePath='..\\images\\a.png')
    write_files(tmp_path, {'images/a.png': None, 'images/a.jpg': None, f'json/{name}': content})
    assert read_boxes(tmp_path) == dict(a=BOXES)


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ('{"shapes": [', 'invalid JSON'),
        ({}, 'expected a list under "shapes"'),
        (create_labelme(dict(label='')), 'shape 0 has no label'),
        (create_labelme(dict(points=[['x', 1], [2, 3]])), 'expected numbers'),
    ],
)
def test_invalid_file_stops_only_its_split(tmp_path, content, message):
    files = {
        'train/a.json': content,
        'train/b.json': create_labelme(),
        'test/c.json': create_labelme(),
    }
    write_files(tmp_path, files | {name.replace('.json', '.png'): None for name in files})
    assert read_boxes(tmp_path, 'test') == dict(c=BOXES)
    with pytest.raises(InputError, match=rf'a\.json: .*{message}'):
        read_boxes(tmp_path, 'train')
