import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from mmdet.utils import reduce_mean

from mmdet_sar_adv.compat import disable_collectives
from mmdet_sar_adv.compat.patches import disable_openmp_dynamic_threads


@pytest.mark.skipif(sys.platform != 'linux', reason="reads torch's OpenMP through its library")
def test_openmp_dynamic_threads_are_disabled():
    openmp = ctypes.CDLL(torch._C.__file__)
    assert not openmp.omp_get_dynamic()
    openmp.omp_set_dynamic(1)
    disable_openmp_dynamic_threads()
    assert not openmp.omp_get_dynamic()


def test_disable_collectives_nests_and_affects_only_its_thread(monkeypatch):
    monkeypatch.setattr(torch.distributed, 'is_initialized', lambda: True)
    monkeypatch.setattr(torch.distributed, 'get_world_size', lambda: 2)
    monkeypatch.setattr(torch.distributed, 'all_reduce', lambda tensor, op: tensor.add_(5))
    local_value = torch.tensor(2.0)
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(reduce_mean, local_value).result() == 6
        with disable_collectives():
            with disable_collectives():
                assert reduce_mean(local_value) == 2
            assert reduce_mean(local_value) == 2
            assert other_thread.submit(reduce_mean, local_value).result() == 6
    assert reduce_mean(local_value) == 6
