import pytest
from doc_examples import write_config

from mmdet_sar_adv.config_loading import load_config
from mmdet_sar_adv.errors import InputError

LEGACY_PIPELINE = "[dict(type='MultiScaleFlipAug', img_scale=(512, 384), transforms=[])]"


@pytest.mark.parametrize(
    ('code', 'message'),
    [
        ("test_dataloader = None\ndata = dict(test=dict(type='CocoDataset'))", r'2\.x config'),
        (f'test_dataloader = None\ntest_pipeline = {LEGACY_PIPELINE}', r'2\.x config'),
        (f'test_dataloader = dict(dataset=dict(pipeline={LEGACY_PIPELINE}))', r'2\.x config'),
        ("default_scope = 'mmyolo'", 'package mmyolo'),
        ("model = dict(bbox_head=dict(type='mmyolo.YOLOv5Head'))", 'package mmyolo'),
        ("model = dict(backbone=dict(_scope_='mmpretrain'))", 'package mmpretrain'),
        ("custom_imports = dict(imports=['mmyolo.models'])", "No module named 'mmyolo'. Install"),
    ],
)
def test_config_of_other_package_is_identified(tiny_detector, tmp_path, code, message):
    with pytest.raises(InputError, match=rf'config\.py: .*{message}'):
        load_config(write_config(tmp_path / 'config.py', tiny_detector.config, code))


def test_base_config_of_missing_package_names_it(tmp_path):
    with pytest.raises(InputError, match='mmyolo is not installed'):
        load_config(write_config(tmp_path / 'config.py', 'mmyolo::yolov5/yolov5_s.py', ''))


def test_unused_legacy_keys_are_accepted(tiny_detector, tmp_path):
    code = (
        f'data = dict(test=dict(pipeline={LEGACY_PIPELINE}))\nmodel = dict(type="mmdet.RetinaNet")'
    )
    cfg = load_config(write_config(tmp_path / 'config.py', tiny_detector.config, code))
    assert cfg.model.type == 'mmdet.RetinaNet'
