from pathlib import Path

import pytest

from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.files import atomic_write_directory, lock_directory, require_empty_directory


def write_outputs(directory):
    with atomic_write_directory(directory) as staging_directory:
        (staging_directory / 'images').mkdir()
        (staging_directory / 'attack.json').touch()


def list_visible_names(directory):
    return sorted(path.name for path in directory.glob('[!.]*'))


def test_lock_is_exclusive_also_through_a_link(tmp_path):
    (tmp_path / 'link').symlink_to(tmp_path / 'out')
    with lock_directory(tmp_path / 'link'), pytest.raises(InputError, match='locked by another'):
        write_outputs(tmp_path / 'out')
    write_outputs(tmp_path / 'out')
    assert list_visible_names(tmp_path / 'out') == ['attack.json', 'images']


def test_failed_directory_write_leaves_no_output(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_write_directory(tmp_path) as staging_directory:
        (staging_directory / 'partial.png').touch()
        raise KeyboardInterrupt
    require_empty_directory(tmp_path)
    assert not list(tmp_path.rglob('*.png'))


def test_interrupted_move_is_completed_by_the_next_run(tmp_path, monkeypatch):
    rename = Path.rename

    def interrupt_second_move(path, target):
        if path.is_file():
            raise KeyboardInterrupt
        rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, 'rename', interrupt_second_move)
        write_outputs(tmp_path)
    assert list_visible_names(tmp_path) == ['images']
    with pytest.raises(InputError, match='is not empty'):
        write_outputs(tmp_path)
    assert list_visible_names(tmp_path) == ['attack.json', 'images']
