"""The base class of objectives."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...structures import ImageInstances, Instances
from ...structures.boxes import compute_pairwise_iou

if TYPE_CHECKING:
    from ...victims import DifferentiableBatch, Victim

REPORTED_LOGIT = -3.0  # detectors report nothing below a score of about 0.05


class Objective:
    """A value for each image, which an attack maximises. It is 0 if there is nothing to act on.

    A subclass implements :meth:`of_candidates` for one image, :meth:`evaluate` for a batch, or
    ``__call__`` if it reads something other than candidates.
    """

    def __call__(self, batch: 'DifferentiableBatch', pixels: Tensor, targets: Instances) -> Tensor:
        """Return the (N,) values at (N, C, H, W) ``pixels``."""
        return self.evaluate(batch.predict_candidates(pixels), targets)

    def evaluate(self, candidates: Instances, targets: Instances) -> Tensor:
        """Return the (N,) values of ``candidates`` against the ground truth ``targets``."""
        pairs = ((candidates.get_image(i), targets.get_image(i)) for i in range(len(targets)))
        values = [self.of_candidates(image, target.boxes, target.labels) for image, target in pairs]
        return torch.stack([torch.as_tensor(value).to(candidates.logits) for value in values])

    def of_candidates(self, found: ImageInstances, boxes: Tensor, labels: Tensor) -> Tensor:
        """Return the value of one image's candidates, given its (G, 4 or 5) boxes and labels."""
        raise NotImplementedError

    def at_progress(self, progress: float) -> 'Objective':
        """Return the objective for the step at ``progress`` (0 to 1) of an attack."""
        return self

    def for_victim(self, victim: 'Victim') -> 'Objective':
        """Return the objective for ``victim``, or raise :class:`InputError` if it is undefined."""
        return self


def compute_target_iou(candidates: Instances, targets: Instances) -> Tensor:
    """Return the (N, K, G) IoU with the ground truth; 0 across classes and for padding."""
    is_match = (candidates.labels[..., None] == targets.labels[:, None]) & targets.valid_mask[
        :, None
    ]
    return compute_pairwise_iou(candidates.boxes, targets.boxes) * is_match
