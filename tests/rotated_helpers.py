"""Rotated boxes for tests, with references that use none of the package's geometry."""

import json
import math
from dataclasses import replace

import cv2
import numpy as np
import shapely
from shapely import affinity

from mmdet_sar_adv.structures import Scene


def to_polygon(box):
    """Rotate x towards y, which is clockwise on the screen."""
    x, y, width, height, angle = map(float, box)
    upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return affinity.rotate(upright, angle, (x, y), use_radians=True)


def to_points(box):
    return shapely.get_coordinates(to_polygon(box))[:4]


def compute_polygon_iou(first, second):
    first, second = to_polygon(first), to_polygon(second)
    intersection = shapely.intersection(first, second, grid_size=1e-7).area
    return intersection / (first.area + second.area - intersection)


def sample_boxes(count, seed=0):
    lower, upper = [0, 0, 4, 2, -4], [50, 50, 60, 20, 4]
    return np.random.default_rng(seed).uniform(lower, upper, (count, 5)).astype(np.float32)


def draw_ships(boxes, size=(96, 96), key=''):
    """Return a scene in which the pixels of each box are bright."""
    image = np.random.default_rng(0).integers(10, 40, size, np.uint8)
    rows, columns = np.indices(size) + 0.5
    for box in boxes:
        image[shapely.contains_xy(to_polygon(box), columns, rows)] = 200
    return Scene(np.dstack([image] * 3), np.array(boxes, np.float32), key=key)


def detect_bright_boxes(image):
    """A rotated detector for the output of ``draw_ships``."""
    count, components = cv2.connectedComponents((image[..., 0] > 120).astype(np.uint8))
    rows = []
    for index in range(1, count):
        points = np.argwhere(components == index)[:, ::-1].astype(np.float32) + 0.5
        center, size, degrees = cv2.minAreaRect(points)
        rows.append([*center, *size, math.radians(degrees), min(0.9, len(points) / 100)])
    return rows


def with_boxes_for(victim, scene):
    """Give ``scene`` oblique boxes if ``victim`` is a rotated detector."""
    if not victim.is_rotated:
        return scene
    lower, upper = scene.boxes[:, :2], scene.boxes[:, 2:]
    angles = np.linspace(0.4, -1.2, len(lower))[:, None]
    return replace(
        scene, boxes=np.hstack([(lower + upper) / 2, (upper - lower) * [1, 0.7], angles])
    )


def write_rotated_dataset(root, scenes):
    """Write the scenes as both splits of a COCO dataset with polygons, as MMRotate's SSDD is."""
    (root / 'images').mkdir(parents=True)
    images, annotations = [], []
    for index, scene in enumerate(scenes):
        height, width = scene.size
        images.append(dict(id=index, file_name=f'{index}.png', height=height, width=width))
        cv2.imwrite(str(root / 'images' / f'{index}.png'), scene.image)
        for box in scene.boxes:
            x1, y1, x2, y2 = to_polygon(box).bounds
            shape = dict(bbox=[x1, y1, x2 - x1, y2 - y1], area=to_polygon(box).area)
            polygons = [to_points(box).ravel().tolist()]
            ids = dict(id=len(annotations) + 1, image_id=index, category_id=1)
            annotations.append(dict(ids, iscrowd=0, segmentation=polygons, **shape))
    content = dict(images=images, annotations=annotations, categories=[dict(id=1, name='ship')])
    for split in ('train', 'test'):
        (root / f'{split}.json').write_text(json.dumps(dict(content, info={})))
    return root
