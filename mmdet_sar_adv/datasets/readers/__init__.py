"""One reader for each annotation format. Each returns an index, or None if its format is absent."""

from ..record import AnnotationIndex
from ..tree import DirectoryIndex
from .coco import read_coco
from .dota import read_dota
from .labelme import read_labelme
from .voc import read_voc
from .yolo import read_yolo

# In order of precedence, for directories that contain several formats.
READERS = (read_voc, read_coco, read_dota, read_yolo, read_labelme)


def find_index(tree: DirectoryIndex) -> AnnotationIndex | None:
    """Read the annotations of a data directory, or return None if it has none."""
    readers = [read_yolo] if tree.yaml_file else READERS
    index = next(filter(None, (read(tree) for read in readers)), None)
    if index is not None:
        annotated = {record.image.stem.lower() for record in index.records}
        index.unlabelled = [
            paths[0] for stem, paths in tree.images.items() if stem not in annotated
        ]
    return index
