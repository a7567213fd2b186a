import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms, box_iou

from mmdet_sar_adv.structures.boxes import compute_nms_mask, compute_pairwise_iou, find_first_true


def sample_boxes(seed, count):
    corners, sizes = torch.rand(2, 3, count, 2, generator=torch.Generator().manual_seed(seed))
    return torch.cat([60 * corners, 60 * corners + 2 + 20 * sizes], 2)


@given(st.integers(0, 999))
def test_iou_equals_torchvision(seed):
    first, second = sample_boxes(seed, 9), sample_boxes(seed + 1, 7)
    expected = torch.stack(list(map(box_iou, first, second)))
    torch.testing.assert_close(compute_pairwise_iou(first, second), expected)


def test_iou_of_empty_boxes_is_zero():
    assert compute_pairwise_iou(torch.zeros(1, 4), torch.zeros(1, 4)) == 0


@given(st.integers(0, 999), st.sampled_from([0.3, 0.5, 0.7]))
def test_nms_mask_equals_greedy_nms(seed, threshold):
    boxes, indices = sample_boxes(seed, 150), torch.arange(150)
    labels, valid_mask = (indices % 2).expand(3, -1), (indices % 7 > 0).expand(3, -1)
    for image, keep in zip(
        boxes, compute_nms_mask(boxes, labels, valid_mask, threshold), strict=True
    ):
        valid = indices[valid_mask[0]]
        expected = valid[batched_nms(image[valid], -valid.float(), labels[0, valid], threshold)]
        assert indices[keep].tolist() == expected.tolist()


def test_find_first_true_keeps_the_order():
    mask = torch.tensor([[False, True, False, True, True]])
    assert find_first_true(mask, 4).tolist() == [[1, 3, 4, 0]]
