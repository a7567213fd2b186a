import pytest
import torch
from torch import nn

from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import load_victim
from mmdet_sar_adv.weights import load_weights, read_checkpoint


@pytest.mark.parametrize(
    'entries', [dict(meta=None), dict(meta=dict(dataset_meta=None), message_hub=None)]
)
def test_checkpoint_with_none_entries_loads(tiny_detector, tmp_path, entries):
    state = read_checkpoint(tiny_detector.checkpoint)['state_dict']
    torch.save(dict(entries, state_dict=state), tmp_path / 'a.pth')
    model = load_victim(tiny_detector.config, tmp_path / 'a.pth').model
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())


@pytest.mark.parametrize(
    ('key', 'value'), [('weight', 'nan'), ('bias', '-inf'), ('running_var', 'nan')]
)
def test_non_finite_weight_is_named(tmp_path, key, value):
    state = nn.BatchNorm1d(3).state_dict()
    state[key][1] = float(value)
    torch.save(state, tmp_path / 'a.pth')
    with pytest.raises(InputError, match=rf'a\.pth: {key} holds NaN or infinite'):
        load_weights(nn.BatchNorm1d(3), tmp_path / 'a.pth')
