"""A pipeline transform that combines the ships of several images."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import get_box_tensor, get_box_type
from mmengine.dataset import BaseDataset

from ..datasets import Scene
from ..datasets.collage import build_collage
from ..errors import InputError, check_number
from ..structures.geometry import is_rotated


def _random_transpose(results: dict, rng: np.random.Generator) -> Scene:
    """Return the image with its boxes, transposed with probability 0.5."""
    is_kept = ~np.asarray(results['gt_ignore_flags'], bool)
    image, boxes = results['img'], np.asarray(get_box_tensor(results['gt_bboxes']))[is_kept]
    if rng.random() < 0.5:
        swapped = np.concatenate([boxes[:, [1, 0, 3, 2]], -boxes[:, 4:]], 1)  # and any angle
        image, boxes = image.swapaxes(0, 1), swapped
    return Scene(image, boxes, results['gt_bboxes_labels'][is_kept])


@TRANSFORMS.register_module()
class ShipCollage(BaseTransform):
    """Tiles an image with crops around the ships of several images.

    An iteration then has several times as many ships at the same cost. Like ``Mosaic``, it belongs
    in the pipeline of a ``MultiImageMixDataset``.

    Args:
        size: The width and height of the result.
        pieces: The minimum and maximum number of crops.
        zoom: The range of the factor on each crop's size.
        gain: The range of the factor on each crop's grey levels.
        density: The other images are drawn in proportion to their box count to this power.

    Example:
        >>> step = dict(type='ShipCollage', size=(512, 384))
    """

    def __init__(
        self,
        size: tuple[int, int],
        pieces: tuple[int, int] = (2, 8),
        zoom: tuple[float, float] = (0.75, 1.33),
        gain: tuple[float, float] = (0.75, 1.25),
        density: float = 0,
    ) -> None:
        for length in size:
            check_number('size', length, minimum=32, integer=True)
        check_number('pieces', pieces[0], minimum=1, maximum=pieces[1], integer=True)
        for name, (minimum, maximum) in dict(zoom=zoom, gain=gain).items():
            check_number(name, minimum, minimum=0.01, maximum=maximum)
        self.size, self.pieces, self.zoom, self.gain = size, pieces, zoom, gain
        check_number('density', density, maximum=2)
        self.density = density
        self._probabilities: np.ndarray | None = None

    def get_indexes(self, dataset: BaseDataset) -> list[int]:
        """Return the random indices of the other images of one collage."""
        other_count = np.random.randint(self.pieces[0] - 1, self.pieces[1])
        if self.density and self._probabilities is None:
            counts = [len(dataset.get_data_info(i)['instances']) for i in range(len(dataset))]
            weights = np.maximum(counts, 1.0) ** self.density
            self._probabilities = weights / weights.sum()
        return np.random.choice(len(dataset), other_count, p=self._probabilities).tolist()

    def transform(self, results: dict) -> dict:
        """Replace the image and its ground truth with a collage."""
        if 'mix_results' not in results or 'gt_bboxes' not in results:
            raise InputError(
                'ShipCollage must be in the pipeline of a MultiImageMixDataset, '
                'whose inner dataset loads images and boxes'
            )
        rng = np.random.default_rng(np.random.randint(2**31))
        scenes = [_random_transpose(each, rng) for each in (results, *results['mix_results'])]
        scene = build_collage(scenes, self.size[::-1], rng, self.zoom, self.gain)
        boxes, labels = scene.get_ground_truth()
        results.update(
            img=scene.image,
            img_shape=scene.size,
            gt_bboxes=get_box_type('rbox' if is_rotated(boxes) else 'hbox')[1](boxes),
            gt_bboxes_labels=labels,
            gt_ignore_flags=np.zeros(len(labels), bool),
        )
        return results
