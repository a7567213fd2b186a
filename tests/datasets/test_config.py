import pytest
from dataset_files import BOXES, create_coco, write_files, write_voc_dataset
from mmdet.datasets import BaseDetDataset

from mmdet_sar_adv.datasets import get_image_records
from mmdet_sar_adv.datasets.config import build_dataset, override_dataset_root, resolve_class_names
from mmdet_sar_adv.errors import InputError

SHIP_FIRST, DOCK_FIRST = ('ship', 'dock'), ('dock', 'ship')


def write_coco_config(root, json_classes=('ship',), config_classes=('ship',), **fields):
    content = create_coco(['a.png'], json_classes, **fields)
    write_files(root, {'images/a.png': None, 'annotations/test.json': content})
    return dict(
        type='CocoDataset',
        data_root=str(root),
        ann_file='annotations/test.json',
        data_prefix=dict(img='images/'),
        metainfo=dict(classes=config_classes),
        test_mode=True,
    )


def read_ship_label(config, data, checkpoint_classes):
    classes = resolve_class_names(config, checkpoint_classes)
    dataset = build_dataset(override_dataset_root(config, data, None, 'test', classes))
    (label,) = get_image_records(dataset)[0].labels
    assert dataset.metainfo['classes'][label] == 'ship'
    return label


def test_nested_wrappers_yield_every_dataset(tmp_path):
    a, b, c = (
        dict(
            type='SSDDDataset',
            data_root=write_voc_dataset(tmp_path / stem, stem, val=stem),
            split='all',
        )
        for stem in 'abc'
    )
    inner = dict(type='ConcatDataset', datasets=[dict(type='RepeatDataset', times=2, dataset=b), c])
    config = dict(
        type='RepeatDataset', times=3, dataset=dict(type='ConcatDataset', datasets=[a, inner])
    )
    for each in (config, override_dataset_root(config, None, 'val', 'test')):
        dataset = build_dataset(each)
        assert [record.key for record in get_image_records(dataset)] == ['a', 'b', 'c']
        assert dataset.metainfo['classes'] == ('ship',)


def test_dataset_without_class_names_gets_them_from_labels_or_checkpoint(tmp_path):
    class UnnamedDataset(BaseDetDataset):
        METAINFO = dict(classes=())

        def load_data_list(self):
            return [dict(img_path='a.png', instances=[dict(bbox=BOXES[0], bbox_label=1)])]

    config = dict(type=UnnamedDataset)
    assert build_dataset(config).metainfo['classes'] == ('0', '1')
    assert read_ship_label(config, None, DOCK_FIRST) == 1
    coco_config = write_coco_config(tmp_path, DOCK_FIRST, ())
    assert build_dataset(coco_config).metainfo['classes'] == DOCK_FIRST


@pytest.mark.parametrize('uses_data', [False, True])
@pytest.mark.parametrize(('fields', 'ignore_flag'), [(dict(ignore=1), 0), (dict(iscrowd=1), 1)])
def test_instances_match_the_ground_truth_of_coco_metric(tmp_path, uses_data, fields, ignore_flag):
    config = write_coco_config(tmp_path, area=99.5, **fields)
    dataset = build_dataset(
        override_dataset_root(config, tmp_path if uses_data else None, None, 'test')
    )
    expected = dict(bbox=BOXES[0], bbox_label=0, ignore_flag=ignore_flag, area=99.5)
    assert dataset.get_data_info(0)['instances'] == [expected]


def test_coco_class_name_mismatch_names_both_lists(tmp_path):
    with pytest.raises(InputError, match=r"\['ship'\].*\['boat'\]"):
        build_dataset(write_coco_config(tmp_path, config_classes=('boat',)))


@pytest.mark.parametrize(
    ('json_classes', 'checkpoint_classes', 'expected_label'),
    [
        (SHIP_FIRST, DOCK_FIRST, 0),
        (SHIP_FIRST, None, 0),
        (DOCK_FIRST, SHIP_FIRST, 1),
        (('ship',), SHIP_FIRST, 0),
    ],
)
def test_data_option_keeps_the_labels_of_coco_dataset(
    tmp_path, json_classes, checkpoint_classes, expected_label
):
    config = write_coco_config(tmp_path / 'coco', json_classes, DOCK_FIRST)
    for data in (None, tmp_path / 'coco', write_voc_dataset(tmp_path / 'voc', 'a', test='a')):
        assert read_ship_label(config, data, checkpoint_classes) == expected_label
    moved = (tmp_path / 'coco').rename(tmp_path / 'moved')
    assert read_ship_label(config, moved, checkpoint_classes) == expected_label


def test_ambiguous_coco_order_is_rejected(tmp_path):
    config = write_coco_config(tmp_path / 'partial', ('ship',), DOCK_FIRST)
    with pytest.raises(InputError, match=r"\['ship'\].*\['dock', 'ship'\].*SSDDDataset"):
        read_ship_label(config, None, DOCK_FIRST)
    config = write_coco_config(tmp_path / 'other', SHIP_FIRST, DOCK_FIRST) | dict(
        ann_file='absent.json'
    )
    with pytest.raises(InputError, match=r"\['ship', 'dock'\].*\['dock', 'ship'\].*ann_file"):
        read_ship_label(config, tmp_path / 'other', DOCK_FIRST)
    assert read_ship_label(dict(config, type='SSDDDataset'), tmp_path / 'other', DOCK_FIRST) == 1


@pytest.mark.parametrize('dataset_type', ['SSDDDataset', 'XMLDataset', 'MSTARDataset'])
def test_conflicting_config_and_checkpoint_orders_are_rejected(dataset_type):
    config = dict(type=dataset_type, metainfo=dict(classes=DOCK_FIRST))
    with pytest.raises(
        InputError, match=r"\['dock', 'ship'\], but the checkpoint \['Ship', 'dock'\]"
    ):
        resolve_class_names(config, ('Ship', 'dock'))
    assert resolve_class_names(config, ('a', 'b')) == DOCK_FIRST
    assert resolve_class_names(dict(type=dataset_type), 'ship') == ('ship',)
