"""Images that were attacked earlier."""

from pathlib import Path
from typing import Any

from torch import Tensor

from ...datasets.images import read_saved_scene
from ...errors import InputError
from ...registry import ATTACKS
from ...structures.image_batch import stack_arrays
from ..base import Attack
from ..search import Search


@ATTACKS.register_module()
class Replay(Attack):
    """Reads attacked images, such as those of ``--save-images`` on another detector.

    They must be within the budget. A replay is no evidence about an attack on the victim itself.

    Args:
        images: The directory, with a file for each image's name.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='Replay', eps=4, images='work_dirs/other/images/auto_eps4')
    """

    access, version, uses_model_crop = 'none', 1, False

    def __init__(self, images: str | Path = '', **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.images = Path(images)
        if not images or not self.images.is_dir():
            raise InputError(f'images={str(images)!r}: replay needs a directory of attacked images')

    @property
    def transferred(self) -> bool:
        """The images were not made on the victim."""
        return True

    def search(self, search: Search) -> Tensor:
        """Return the saved image."""
        budget = search.budget
        (scene,) = budget.scenes
        pixels = stack_arrays([read_saved_scene(self.images, scene)], budget.device).float()
        x = pixels[:, : budget.clean.shape[1]]
        if (budget.project(x) - x).abs().max() > 0.5:
            raise InputError(
                f'{self.images}: {scene.key} differs from the clean image by more than '
                f'eps={self.threat.eps:g} allows'
            )
        return x
