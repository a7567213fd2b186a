import time

import numpy as np
import pytest
from dataset_files import (
    BOXES,
    HEIGHT,
    WIDTH,
    YOLO_LINE,
    create_coco,
    create_labelme,
    create_voc,
    encode_image,
    format_tags,
    read_boxes,
    write_files,
)
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.datasets import SSDDDataset, get_image_records
from mmdet_sar_adv.datasets.audit import audit_dataset
from mmdet_sar_adv.datasets.readers import find_index
from mmdet_sar_adv.datasets.tree import DirectoryIndex
from mmdet_sar_adv.errors import InputError

CLASSES = ('cargo ship', 'tanker')


def to_rhombus(x1, y1, x2, y2):
    return [x1, (y1 + y2) / 2, (x1 + x2) / 2, y1, x2, (y1 + y2) / 2, (x1 + x2) / 2, y2]


def to_cxcywh(x1, y1, x2, y2):
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1


def to_rotated(box, quarter_turn):
    x, y, width, height = to_cxcywh(*box)
    return [x, y, height, width, quarter_turn]


def encode_voc(objects, tag, format_shape):
    elements = (
        f'<object><name>{CLASSES[label]}</name><{tag}>{format_shape(box)}</{tag}></object>'
        for label, box in objects
    )
    return {'a.xml': f'<annotation>{"".join(elements)}</annotation>'}


def encode_yolo(objects, to_points, suffix=''):
    rows = (
        [label, *(np.reshape(to_points(*box), (-1, 2)) / (WIDTH, HEIGHT)).flat]
        for label, box in objects
    )
    text = '\n'.join(' '.join(map(str, row)) + suffix for row in rows)
    return {'labels/a.txt': text, 'data.yaml': f'names: {list(CLASSES)}'}


def encode_coco(objects, get_fields):
    content = dict(
        images=[dict(id=0, file_name='a.png')],
        annotations=[
            dict(image_id=0, category_id=label, **get_fields(box)) for label, box in objects
        ],
        categories=[dict(id=label, name=name) for label, name in enumerate(CLASSES)],
    )
    return {'all.json': content}


def encode_labelme(objects, shape_type, to_points):
    shapes = [
        dict(
            label=CLASSES[label],
            shape_type=shape_type,
            points=np.reshape(to_points(*box), (-1, 2)).tolist(),
        )
        for label, box in objects
    ]
    return {'images/a.json': dict(shapes=shapes)}


def encode_dota(objects):
    lines = (
        f'{" ".join(map(str, to_rhombus(*box)))} {CLASSES[label]} 0\n' for label, box in objects
    )
    return {'labelTxt/a.txt': 'imagesource:GF3\ngsd:1\n' + ''.join(lines)}


CORNER_TAGS = 'x1 y1 x2 y2 x3 y3 x4 y4'
ENCODERS = dict(
    voc=(encode_voc, 'bndbox', lambda box: format_tags('xmin ymin xmax ymax', box)),
    rbox=(encode_voc, 'rotated_bndbox', lambda box: format_tags(CORNER_TAGS, to_rhombus(*box))),
    rolabelimg=(
        encode_voc,
        'robndbox',
        lambda box: format_tags('cx cy w h angle', to_rotated(box, np.pi / 2)),
    ),
    pseg=(
        encode_voc,
        'segm',
        lambda box: '<p>{0},{3}</p><p>{2},{1}</p><p>{2},{3}</p>'.format(*box),
    ),
    coco=(encode_coco, lambda box: dict(bbox=[*box[:2], *to_cxcywh(*box)[2:]])),
    coco_xyxy=(encode_coco, lambda box: dict(bbox=box, bbox_mode=0)),
    coco_rotated=(encode_coco, lambda box: dict(bbox=to_rotated(box, -90))),
    coco_polygons=(encode_coco, lambda box: dict(segmentation=[to_rhombus(*box)])),
    yolo=(encode_yolo, to_cxcywh),
    yolo_tracks=(encode_yolo, to_cxcywh, ' 0.9 1'),
    yolo_polygons=(encode_yolo, to_rhombus),
    yolo_polygon_tracks=(encode_yolo, to_rhombus, ' 0.9 12'),
    labelme=(encode_labelme, 'rectangle', lambda x1, y1, x2, y2: [x2, y1, x1, y2]),
    labelme_polygons=(encode_labelme, 'polygon', to_rhombus),
    dota=(encode_dota,),
)
coordinates = st.integers(0, 80).map(lambda number: number / 4)
boxes = st.builds(lambda x, y, w, h: [x, y, x + w + 1, y + h + 1], *[coordinates] * 4)


@pytest.mark.parametrize('name', ENCODERS)
@given(st.lists(st.tuples(st.integers(0, 1), boxes), max_size=4))
def test_boxes_and_labels_round_trip(tmp_path_factory, name, objects):
    encode, *arguments = ENCODERS[name]
    root = write_files(
        tmp_path_factory.mktemp(name), {'images/a.png': None, **encode(objects, *arguments)}
    )
    (record,) = get_image_records(SSDDDataset(root, 'all', metainfo=dict(classes=CLASSES)))
    assert record.labels.tolist() == [label for label, _ in objects]
    assert np.allclose(record.boxes, np.reshape([box for _, box in objects], (-1, 4)), atol=1e-4)


@pytest.mark.parametrize(
    'files',
    [
        {'a.xml': create_voc(size=(HEIGHT, WIDTH))},
        {'test.json': create_coco(['a.png'])},
        {'a.json': create_labelme(imageHeight=HEIGHT, imageWidth=WIDTH)},
    ],
)
def test_stated_size_must_equal_image_size(tmp_path, files):
    write_files(tmp_path, {'a.png': encode_image(size=(60, 80)), **files})
    with pytest.raises(
        InputError, match=rf'a\.png is 80x60 pixels, but \S+{next(iter(files))} is for 64x48'
    ):
        read_boxes(tmp_path)


def create_same_name_files(layout, count):
    directories = [f'test{number}' for number in range(count)]
    paths = [f'images/{directory}/0.png' for directory in directories]
    files = {path: encode_image(size=(HEIGHT, WIDTH)) + path.encode() for path in paths}
    if layout == 'coco':
        return {**files, 'test.json': create_coco(paths)}
    if layout == 'coco_files':
        return files | {
            f'images/{d}/_annotations.json': create_coco(['0.png']) for d in directories
        }
    if layout == 'labelme':
        return files | {f'images/{directory}/0.json': create_labelme() for directory in directories}
    name, text = ('0.xml', create_voc()) if layout == 'voc' else ('0.txt', YOLO_LINE)
    files |= {f'labels/{directory}/{name}': text for directory in directories}
    return {**files, 'test.txt': '\n'.join(paths)}


@pytest.mark.parametrize('layout', ['coco', 'coco_files', 'labelme', 'voc', 'yolo'])
def test_indexing_time_is_linear_for_images_with_one_name(tmp_path, layout):
    def measure_seconds(root, count):
        start = time.process_time()
        index = find_index(DirectoryIndex(root))
        seconds = time.process_time() - start
        assert [[*record.boxes[0].corners] for record in index.records] == BOXES * count
        return seconds

    seconds = []
    for count in (30, 300):
        root = write_files(tmp_path / str(count), create_same_name_files(layout, count))
        seconds.append(min(measure_seconds(root, count) for _ in range(3)))
    assert seconds[1] < 25 * seconds[0]  # linear is 10 and quadratic is 100


@pytest.mark.parametrize(
    ('layout', 'image_count', 'box_count'),
    [
        ('official_bbox', 4, 8),
        ('official_polygons', 4, 8),
        ('official_rbox', 6, 11),
        ('first_release', 6, 11),
        ('coco_category_0', 4, 8),
        ('yolo', 6, 11),
        ('yolo_polygons', 3, 13),
        ('dota', 6, 8),
    ],
)
def test_real_layouts(real_data, layout, image_count, box_count):
    root = real_data / 'layouts' / layout
    report, boxes = audit_dataset(root), read_boxes(root)
    assert (report['images'], report['boxes']) == (image_count, box_count)
    assert (len(boxes), sum(map(len, boxes.values()))) == (image_count, box_count)
    assert report['problems']['unread_annotations'] == []
