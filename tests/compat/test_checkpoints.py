import os

import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdet_sar_adv.compat import checkpoints, load_checkpoint_file, use_safe_loader
from mmdet_sar_adv.errors import InputError


@pytest.fixture(params=['installed torch', 'torch before 2.6'], autouse=True)
def select_loader(request, monkeypatch):
    if request.param != 'installed torch' and checkpoints.has_weights_only_default():
        monkeypatch.setattr(checkpoints, 'has_weights_only_default', lambda: False)


class PickledCall:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def test_runner_checkpoint_loads_with_message_hub(tiny_detector):
    log = load_checkpoint_file(tiny_detector.checkpoint)['message_hub']['log_scalars']['train/loss']
    assert isinstance(log, HistoryBuffer)
    assert log.current() < log.max()


def test_pickled_call_is_refused_and_not_executed(tmp_path):
    torch.save(dict(weights=PickledCall(os.mkdir, str(tmp_path / 'ran'))), tmp_path / 'a.pth')
    use_safe_loader()
    with pytest.raises(InputError, match=r'a\.pth: refused.*mkdir'):
        CheckpointLoader.load_checkpoint(str(tmp_path / 'a.pth'))
    assert not (tmp_path / 'ran').exists()


def test_getattr_is_restricted_to_statistic_methods(tmp_path):
    torch.save(dict(weights=PickledCall(getattr, HistoryBuffer, '__init__')), tmp_path / 'a.pth')
    with pytest.raises(InputError, match='getattr'):
        load_checkpoint_file(tmp_path / 'a.pth')


def test_corrupt_file_error_names_path(tmp_path):
    (tmp_path / 'a.pth').write_bytes(b'<html>')
    with pytest.raises(InputError, match=r'a\.pth: not a PyTorch checkpoint'):
        load_checkpoint_file(tmp_path / 'a.pth')
