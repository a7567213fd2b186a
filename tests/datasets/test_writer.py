import json

import numpy as np

from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.datasets.writer import write_split


def test_annotations_hold_crowd_flags_and_annotated_areas(tmp_path):
    image, boxes = np.zeros((20, 30), np.uint8), np.array([[1, 2, 11, 7]])
    scenes = [(Scene(image, boxes, key='a'), [1]), (Scene(image, boxes, [1], 'b'), [0], [12])]
    write_split(tmp_path, 'test', scenes, ['ship', 'dock'])
    annotations = json.loads((tmp_path / 'annotations/test.json').read_text())['annotations']
    assert annotations == [
        dict(id=1, image_id=1, category_id=1, bbox=[1, 2, 10, 5], area=50, iscrowd=1),
        dict(id=2, image_id=2, category_id=2, bbox=[1, 2, 10, 5], area=12, iscrowd=0),
    ]
