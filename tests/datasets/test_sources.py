from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmcv.transforms import LoadImageFromFile

from mmdet_sar_adv.datasets import ImageRecord, get_image_records
from mmdet_sar_adv.datasets.sources import sample_evenly
from mmdet_sar_adv.errors import InputError


class ListDataset(SimpleNamespace):
    def __len__(self):
        return len(self.infos)

    def get_data_info(self, index):
        return self.infos[index]


def test_areas_prefer_the_annotated_area():
    instance = dict(bbox=[0, 0, 10, 20], bbox_label=0)
    record = ImageRecord.from_instances(
        'a.png', [dict(instance, area=7), instance, dict(instance, area=0)]
    )
    assert record.areas.tolist() == [7, 200, 0]
    unannotated = ImageRecord(Path('a.png'), record.boxes, record.labels, record.crowd)
    assert unannotated.areas.tolist() == [200] * 3
    assert ImageRecord.from_instances('a.png', []).areas.shape == (0,)


@given(item_count=st.integers(1, 300), count=st.integers(1, 300))
def test_samples_are_evenly_spaced_over_all_items(item_count, count):
    indices = sample_evenly(range(item_count), count)
    gaps = np.diff([*indices, item_count])
    assert len(indices) == min(count, item_count)
    assert indices[0] == 0 and gaps.min() >= 1 and np.ptp(gaps) <= 1


def test_samples_match_the_stored_format_1_benchmark():
    assert sample_evenly(range(232), 2) == [0, 116]
    assert sample_evenly(range(232), 120)[-1] == 230


def test_load_rejects_an_image_whose_size_differs_from_the_annotation(tmp_path):
    cv2.imwrite(path := str(tmp_path / 'a.png'), np.zeros((6, 10), np.uint8))
    infos = [dict(img_path=path, height=height, width=10) for height in (6, 0, 8)]
    matching, unknown, different = get_image_records(ListDataset(infos=infos))
    loader = LoadImageFromFile()
    assert matching.load(loader).size == unknown.load(loader).size == (6, 10)
    with pytest.raises(InputError, match=r'a\.png: .*\(6, 10\).*\(8, 10\)'):
        different.load(loader)
