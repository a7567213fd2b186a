"""Fixed-shape selection of the best (box, class) pairs of a head."""

import torch
from torch import Tensor

from ..structures import Instances

MAX_CANDIDATES = 1500


def select_class_candidates(boxes: Tensor, logits: Tensor, valid_mask: Tensor) -> Instances:
    """Return the best (box, class) pairs.

    Args:
        boxes: (N, K, 1 or C, 4 or 5), shared by the classes or for each class.
        logits: (N, K, C).
        valid_mask: (N, K).
    """
    labels = torch.arange(logits.shape[2], device=logits.device).expand_as(logits)
    boxes = boxes.expand(*logits.shape, -1)
    fields = boxes, logits, labels, valid_mask[..., None].expand_as(logits)
    return Instances(*(field.flatten(1, 2) for field in fields)).select_topk(MAX_CANDIDATES)


def select_top_priors(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Select from (N, K, C) ``logits``, so that only the best priors need to be decoded.

    Returns:
        The (N, M) prior indices, logits and labels of the best pairs, by descending logit.
    """
    class_count, logits = logits.shape[2], logits.flatten(1)
    logits, indices = logits.topk(min(MAX_CANDIDATES, logits.shape[1]))
    return indices // class_count, logits, indices % class_count
