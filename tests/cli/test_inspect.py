import json
import shutil

import cv2
from dataset_files import BOXES, create_voc, read_boxes, write_files, write_voc_dataset

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.datasets.audit import audit_dataset


def test_inspect_reports_each_kind_of_problem(tmp_path, capsys):
    root = write_voc_dataset(tmp_path / 'data', 'abcde', train='ab', test='e')
    files = {
        'Annotations/a.xml': create_voc([[5, 5, 5, 9], [50, 5, 90, 9], *BOXES * 2]),
        'Annotations/b.xml': create_voc(size=(9, 9), class_name='tanker'),
        'JPEGImages/c.jpg': b'invalid',
        'Annotations/d.xml': '<annotation',
        'JPEGImages/f.jpg': None,
        'Annotations/no_image.xml': create_voc(),
        'boxes.csv': 'a,1,2,3,4',
    }
    write_files(root, files)
    shutil.copy(root / 'JPEGImages/a.jpg', root / 'JPEGImages/e.jpg')
    command = ['inspect', str(root), '--sheet', str(tmp_path / 'sheet.png')]
    assert main([*command, '--json']) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report['images'], report['boxes'], report['classes']) == (4, 7, dict(ship=6, tanker=1))
    assert {kind: len(items) for kind, items in report['problems'].items()} == dict(
        broken=2, unreadable=1, wrong_size=1, empty_boxes=1, outside_boxes=1, repeated_boxes=1,
        unread_annotations=1, unlabelled=1, assumed_empty=0, test_images_in_train=1, duplicates=1,
    )  # fmt: skip
    assert cv2.imread(str(tmp_path / 'sheet.png')).shape == (256, 768, 3)
    assert main(command) == 2  # the sheet exists
    assert read_boxes(root, 'test') == dict(e=BOXES)  # the invalid files are in other splits


def test_inspect_names_annotations_in_an_unknown_format(tmp_path, capsys):
    write_files(tmp_path, {'a.png': None, 'README.txt': 'Ships'})
    assert main(['inspect', str(tmp_path)]) == 0
    assert 'No problems found' in capsys.readouterr().out
    write_files(tmp_path, {'a.json': dict(regions=[]), 'ships.geojson': {}})
    assert main(['inspect', str(tmp_path)]) == 0
    assert capsys.readouterr().out.endswith('were not read:\n  a.json\n  ships.geojson\n')


def test_inspect_finds_test_images_in_real_ssdd_train_split(real_data):
    report = audit_dataset(real_data / 'ssdd')
    assert (report['images'], report['boxes']) == (1160, 2587)
    assert len(report['problems']['test_images_in_train']) == 10
