"""Writes small datasets for the tests of the readers."""

import json
import zlib

import cv2
import numpy as np

from mmdet_sar_adv.datasets import SSDDDataset, get_image_records

WIDTH, HEIGHT = 64, 48
# The same box in each format.
BOXES = [[24, 12, 40, 36]]
YOLO_LINE = '0 0.5 0.5 0.25 0.5'
COCO_BBOX = [24, 12, 16, 24]


def encode_image(seed=0, size=(HEIGHT, WIDTH), suffix='.png'):
    pixels = np.random.default_rng(seed).integers(0, 255, size, np.uint8)
    return cv2.imencode(suffix, pixels)[1].tobytes()


def write_files(root, files):
    """Write text, bytes, a dict as JSON, or for None an image that is unique to its path."""
    for name, content in files.items():
        path = root / name
        if content is None:
            content = encode_image(zlib.crc32(name.encode()), suffix=path.suffix)
        elif isinstance(content, dict):
            content = json.dumps(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def read_boxes(root, split='all', **options):
    records = get_image_records(SSDDDataset(root, split, **options))
    return {record.path.stem: record.boxes.tolist() for record in records}


def format_tags(names, values):
    return ''.join(f'<{n}>{v}</{n}>' for n, v in zip(names.split(), values, strict=True))


def create_voc(boxes=BOXES, size=None, class_name='ship'):
    shapes = (f'<bndbox>{format_tags("xmin ymin xmax ymax", box)}</bndbox>' for box in boxes)
    objects = ''.join(f'<object><name>{class_name}</name>{shape}</object>' for shape in shapes)
    size = f'<size>{format_tags("height width", size)}</size>' if size else ''
    return f'<annotation>{size}{objects}</annotation>'


def create_coco(file_names, classes=('ship',), **fields):
    """Give each image one ship, whose annotation has ``fields``."""
    ids = range(1, len(file_names) + 1)
    ship = dict(category_id=classes.index('ship') + 1, bbox=COCO_BBOX, area=384, iscrowd=0)
    return dict(
        info={},
        images=[dict(id=i, file_name=file_names[i - 1], height=HEIGHT, width=WIDTH) for i in ids],
        annotations=[{**ship, 'id': i, 'image_id': i, **fields} for i in ids],
        categories=[dict(id=i, name=name) for i, name in enumerate(classes, 1)],
    )


def create_labelme(*shapes, **fields):
    rectangle = dict(label='ship', shape_type='rectangle', points=[[24, 12], [40, 36]])
    return dict(shapes=[{**rectangle, **shape} for shape in shapes or [{}]], **fields)


def write_voc_dataset(root, stems, **split_lists):
    files = {f'ImageSets/Main/{name}.txt': '\n'.join(lines) for name, lines in split_lists.items()}
    for stem in stems:
        files[f'JPEGImages/{stem}.jpg'] = None
        files[f'Annotations/{stem}.xml'] = create_voc(size=(HEIGHT, WIDTH))
    return write_files(root, files)
