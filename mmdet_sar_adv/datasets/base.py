"""The base class of the datasets that index a directory."""

from pathlib import Path
from typing import Any

from mmdet.datasets import BaseDetDataset

from .loader import LoadSARImage


class DirectoryDataset(BaseDetDataset):
    """Finds its files under ``data_root``, and loads them with ``LoadSARImage``."""

    def __init__(self, data_root: str | Path, **kwargs: Any) -> None:
        # A config that overrides an inherited dataset keeps the paths of the inherited one.
        kwargs.update(ann_file='', data_prefix=dict(img=''))
        super().__init__(data_root=str(data_root), **kwargs)
        transforms = map(LoadSARImage.from_default_loader, self.pipeline.transforms)
        self.pipeline.transforms = list(transforms)
