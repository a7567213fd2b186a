"""The base class of the transforms that perturb pixels."""

from collections import Counter
from pathlib import Path

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.logging import MessageHub
from torch.utils.data import get_worker_info

from ..errors import InputError, check_number
from ..seeds import derive_seed
from ..structures import Scene
from ..victims.samples import find_padding

_MOSAIC_PAD_VALUE = 114


def _get_pad_values(results: dict) -> set[float]:
    """Return the values that earlier transforms may have padded the image with."""
    corners = np.atleast_3d(results['img'])[[0, 0, -1, -1], [0, -1, 0, -1], 0]
    return {_MOSAIC_PAD_VALUE, *(corners.tolist() if 'pad_shape' in results else ())}


class RandomPerturbation(BaseTransform):
    """Perturbs a fraction of the images, at any position between loading and packing.

    Args:
        prob: The probability that an image is perturbed.
        static: Give an image the same perturbation each time it is loaded.
    """

    def __init__(self, prob: float, static: bool) -> None:
        check_number('prob', prob, maximum=1)
        self.prob, self.static = prob, static
        self._visit_counts: Counter[str] = Counter()
        self._epoch: int | None = None
        self._parent_run_info: dict[str, int] = {}

    def __getstate__(self) -> dict:
        # A spawned worker has no message hub to read the seed from.
        return {**vars(self), '_parent_run_info': self._get_run_info()}

    def _get_run_info(self) -> dict[str, int]:
        info = {**self._parent_run_info, **MessageHub.get_current_instance().runtime_info}
        return {name: info[name] for name in ('seed', 'epoch') if name in info}

    def _derive_seed(self, key: str) -> int:
        """Derive a seed from the run's seed and epoch, so that a resumed run reproduces it."""
        info = self._get_run_info()
        if self.static:
            return derive_seed(info.get('seed', 0), key)
        if (epoch := info.get('epoch')) != self._epoch:
            self._epoch, self._visit_counts = epoch, Counter()
        # The epoch never changes in persistent workers and iteration-based loops.
        self._visit_counts[key] += 1
        worker = get_worker_info() if epoch is not None else None
        worker_id = worker and worker.id
        return derive_seed(info.get('seed', 0), key, epoch, self._visit_counts[key], worker_id)

    def perturb_image(self, scene: Scene, results: dict, seed: int) -> np.ndarray:
        """Return the perturbed image of ``scene``, which holds ``results['img']`` without boxes."""
        raise NotImplementedError

    def transform(self, results: dict) -> dict:
        """Perturb ``results['img']`` with probability ``prob``."""
        if 'img' not in results:
            raise InputError(
                f'{type(self).__name__} must come after LoadImageFromFile and before PackDetInputs'
            )
        key = results.get('chip_key') or Path(results.get('img_path') or '').stem
        seed = self._derive_seed(key)
        if np.random.default_rng(seed).random() >= self.prob:
            return results
        image, gain_response = results['img'], results.get('gain_response')
        padding = find_padding(image, _get_pad_values(results))
        scene = Scene(image, key=key, padding=padding, gain_response=gain_response)
        results['img'] = self.perturb_image(scene, results, seed)
        return results
