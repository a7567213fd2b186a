import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.structures import Detections, Instances


@given(st.lists(st.lists(st.floats(2**-20, 1, width=32), max_size=6), min_size=1, max_size=4))
def test_detections_survive_padding_and_logits_exactly(score_lists):
    expected = [
        Detections(
            np.arange(4 * len(scores), dtype=np.float32).reshape(-1, 4),
            np.array(sorted(scores, reverse=True), np.float32),
            np.arange(len(scores)),
        )
        for scores in score_lists
    ]
    np.testing.assert_equal(Instances.from_detections(expected).to_detections(), expected)
