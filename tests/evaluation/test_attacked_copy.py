import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from evaluation_helpers import read_json, run_benchmark
from helpers import compute_metrics

from mmdet_sar_adv.datasets import SSDDDataset, get_image_records
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import write_attacked_copy
from mmdet_sar_adv.files import STAGING_DIRECTORY_NAME


def write_copy(detector, out, data=None, **options):
    return write_attacked_copy(
        detector.config, detector.checkpoint, data or detector.data, out, **options
    )


def test_copy_reads_back_with_its_boxes_and_settings(tiny_detector, scenes, clean, tmp_path):
    write_copy(tiny_detector, out := tmp_path / 'copy', eps=8, steps=3)
    records = get_image_records(SSDDDataset(out, 'test'))
    assert [r.boxes.tolist() for r in records] == [s.boxes.tolist() for s in scenes]
    assert read_json(out / 'attack.json')['attack'] == dict(type='rank', steps=3, eps=8)
    rows = run_benchmark(tiny_detector, tmp_path / 'scored', data=out, attacks=['noise'])['rows']
    assert rows[0]['ap50'] < clean['ap50'] - 0.2
    with pytest.raises(InputError, match='is not empty'):
        write_copy(tiny_detector, out)


@pytest.mark.parametrize('is_single_file', [True, False])
def test_unlabelled_images_are_attacked(tiny_detector, victim, scenes, tmp_path, is_single_file):
    (directory := tmp_path / 'in').mkdir()
    path = shutil.copy(Path(tiny_detector.data, 'images/scene0.png'), directory)
    write_copy(tiny_detector, tmp_path / 'out', path if is_single_file else directory, eps=8)
    result = replace(scenes[0], image=cv2.imread(str(tmp_path / 'out/images/scene0.png')))
    assert compute_metrics(victim, [result])['ap'] < compute_metrics(victim, scenes[:1])['ap'] - 0.2


def test_output_directory_may_be_a_link_and_hold_a_killed_run(tiny_detector, tmp_path):
    stale_directory = tmp_path / 'volume' / STAGING_DIRECTORY_NAME / 'images'
    stale_directory.mkdir(parents=True)
    (stale_directory / 'stale.png').touch()
    (tmp_path / 'link').symlink_to(tmp_path / 'volume')
    inode = (tmp_path / 'volume').stat().st_ino
    write_copy(tiny_detector, tmp_path / 'link', attack='noise')
    assert (tmp_path / 'link').is_symlink()
    assert (tmp_path / 'volume').stat().st_ino == inode  # a mount point cannot be replaced
    assert len(list(tmp_path.glob('volume/**/*.png'))) == 12
    assert not stale_directory.parent.exists()
