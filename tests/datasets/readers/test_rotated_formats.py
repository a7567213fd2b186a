"""The angle convention of each reader, against corner points."""

import math

import numpy as np
import pytest
import shapely
from dataset_files import HEIGHT, WIDTH, create_coco, create_labelme, format_tags, write_files
from lxml import etree
from rotated_helpers import to_polygon

from mmdet_sar_adv.datasets import ImageRecord, SSDDDataset, get_image_records
from mmdet_sar_adv.errors import InputError

# A ship of 30 by 10 pixels that points down and to the right. A corner lies outside the image.
POINTS = [11, -3, 35, 15, 29, 23, 5, 5]
BOX, RADIANS, DEGREES = [20, 10, 30, 10], math.atan2(3, 4), math.degrees(math.atan2(3, 4))
PAIRS, UPRIGHT = np.reshape(POINTS, (4, 2)), [5, 0, 35, 23]
CORNER_TAGS = format_tags('x1 y1 x2 y2 x3 y3 x4 y4', POINTS)
ROLABELIMG = f'<robndbox>{format_tags("cx cy w h angle", [*BOX, RADIANS])}</robndbox>'
BNDBOX = f'<bndbox>{format_tags("xmin ymin xmax ymax", UPRIGHT)}</bndbox>'


def create_voc_files(shape):
    return {'a.xml': f'<annotation><object><name>ship</name>{shape}</object></annotation>'}


def create_coco_files(**fields):
    return {'all.json': create_coco(['a.png'], **fields)}


FORMATS = dict(
    rbox_ssdd=create_voc_files(f'<rotated_bndbox>{CORNER_TAGS}</rotated_bndbox>'),
    rolabelimg=create_voc_files(ROLABELIMG),
    voc_with_both_boxes=create_voc_files(BNDBOX + ROLABELIMG),
    dota={'labelTxt/a.txt': ' '.join(map(str, POINTS)) + ' ship 0'},
    yolo_obb={'labels/a.txt': ' '.join(map(str, [0, *(PAIRS / (WIDTH, HEIGHT)).flat]))},
    coco_clockwise=create_coco_files(bbox=[*BOX, DEGREES]),
    coco_detectron2=create_coco_files(bbox=[*BOX, -DEGREES], bbox_mode=4),
    coco_radians_with_polygon=create_coco_files(bbox=[*BOX, -RADIANS], segmentation=[POINTS]),
    coco_corners=create_coco_files(bbox=POINTS),
    coco_polygon=create_coco_files(bbox=[5, 0, 30, 23], segmentation=[POINTS]),
    labelme={'images/a.json': create_labelme(dict(shape_type='polygon', points=PAIRS.tolist()))},
)


def read_record(root, files):
    write_files(root, {'images/a.png': None, **files})
    return get_image_records(SSDDDataset(root, 'all'))[0]


def assert_is_the_ship(record):
    (box,) = record.select_boxes(is_rotated=True).boxes
    assert shapely.hausdorff_distance(to_polygon(box), shapely.Polygon(PAIRS)) < 1e-3


@pytest.mark.parametrize('name', FORMATS)
def test_rotated_box_has_the_annotated_corners(name, tmp_path):
    assert_is_the_ship(record := read_record(tmp_path, FORMATS[name]))
    assert record.select_boxes(is_rotated=False).boxes[0] == pytest.approx(UPRIGHT, abs=1e-3)


@pytest.mark.parametrize(
    'shape', [dict(bbox=POINTS), dict(bbox=[*BOX, RADIANS]), dict(bbox=UPRIGHT, mask=[POINTS])]
)
def test_instances_of_mmrotate_datasets_are_read(shape):
    assert_is_the_ship(ImageRecord.from_instances('', [dict(shape, bbox_label=0)]))


@pytest.mark.parametrize(
    'segmentation', [[], [[24, 12, 40, 12, 40, 36, 24, 36]], [[1, 2, 3]], [['a']], dict(counts='')]
)
def test_labels_without_an_oblique_polygon_stay_upright(segmentation, tmp_path):
    record = read_record(tmp_path, create_coco_files(segmentation=segmentation))
    assert record.select_boxes(is_rotated=True).boxes.tolist() == [[24, 12, 40, 36]]


def test_training_on_rotated_boxes_needs_rotated_labels(tmp_path):
    write_files(tmp_path, {'images/a.png': None, **create_voc_files(BNDBOX)})
    with pytest.raises(InputError, match='loads rotated boxes, but these annotations have only'):
        SSDDDataset(tmp_path, 'all', pipeline=[dict(type='mmdet.LoadAnnotations', box_type='rbox')])


def test_official_rotated_boxes_cover_their_corners(real_data):
    root = real_data / 'layouts/official_rbox'
    for record in get_image_records(SSDDDataset(root, 'all')):
        shapes = etree.parse(next(root.rglob(f'{record.key}.xml'))).iter('rotated_bndbox')
        for box, shape in zip(record.rotated_boxes, shapes, strict=True):
            points = [[float(shape.findtext(axis + n)) for axis in 'xy'] for n in '1234']
            assert shapely.hausdorff_distance(to_polygon(box), shapely.Polygon(points)) < 2
