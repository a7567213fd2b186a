import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.datasets.collage import build_collage


def build_random_collage(seed, scene_count):
    """Each source has one ship, whose grey level identifies its label."""
    rng, scenes = np.random.default_rng(seed), []
    for label in range(scene_count):
        image = np.zeros((*rng.integers(50, 200, 2), 3), np.uint8)
        (left, top), (width, height) = rng.integers(0, 25, 2), rng.integers(12, 25, 2)
        image[top : top + height, left : left + width] = 100 + 20 * label
        scenes.append(Scene(image, np.array([[left, top, left + width, top + height]]), [label]))
    return build_collage(scenes, (120, 160), rng, zoom=(0.75, 1.33))


@given(st.integers(0, 999), st.integers(1, 8))
def test_boxes_match_their_ships(seed, scene_count):
    collage = build_random_collage(seed, scene_count)
    assert collage.image.shape == (120, 160, 3)
    for box, label in zip(*collage.get_ground_truth(), strict=True):
        (left, top), (right, bottom) = np.ceil(box[:2]).astype(int), box[2:].astype(int)
        assert np.median(collage.image[top:bottom, left:right]) == 100 + 20 * label
        ship_area = (collage.image[..., 0] == 100 + 20 * label).sum()
        assert 0.5 < ship_area / (box[2:] - box[:2]).prod() < 1.5


def test_most_crops_contain_their_ship():
    # 85% of the crops are centred on a ship; crops at random positions contain one far less often.
    for scene_count in (1, 2, 8):
        box_counts = [len(build_random_collage(seed, scene_count).boxes) for seed in range(40)]
        assert max(box_counts) == scene_count
        assert np.mean(box_counts) > 0.8 * scene_count
