"""Projection, rounding and random starts, without a model."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.threats import ThreatModel, build_budget

SCENE = Scene(np.full((12, 16), 100, np.uint8), np.array([[2, 3, 9, 8]]))
CPU = torch.device('cpu')


@given(st.floats(1, 20), st.sampled_from([-1, 1]), st.sampled_from(['ships', 'background']))
def test_saturating_step_moves_only_the_region_by_the_floor_of_eps(eps, sign, region):
    budget = build_budget(ThreatModel(eps, region=region), [SCENE], [0], CPU)
    (attacked,) = budget.to_scenes(budget.clean + sign * 100)
    is_ship = np.zeros((12, 16), bool)
    is_ship[3:8, 2:9] = True
    expected = 100 + sign * int(eps) * (is_ship == (region == 'ships'))
    assert np.array_equal(attacked.image, expected)


def test_random_start_depends_on_the_seed_and_not_on_the_batch_index():
    first, second, repeated = build_budget(
        ThreatModel(), [SCENE] * 3, [5, 6, 5], CPU
    ).random_point()
    assert torch.equal(first, repeated)
    assert not torch.equal(first, second)
