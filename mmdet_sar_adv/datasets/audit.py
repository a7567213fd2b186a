"""Statistics and problems of a data directory."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from ..errors import InputError
from ..files import write_bytes
from .class_directories import find_chip_splits
from .dataset_yaml import is_dataset_yaml
from .drawing import GROUND_TRUTH_COLOR, create_thumbnail, draw_boxes
from .images import read_image, read_image_size
from .merging import compute_sha256
from .readers import find_index
from .readers.sidecars import METADATA_STEM
from .record import AnnotationIndex, ImageSize, Record
from .sources import sample_evenly
from .splits import get_listed_test_records
from .tree import DirectoryIndex

_SHEET_COLUMN_COUNT, _SHEET_IMAGE_COUNT, _SHEET_CELL_SIZE = 6, 48, 256
_EDGE_TOLERANCE_PIXELS = 1.5  # for coordinates that start at 1
_ANNOTATION_NAME = re.compile(r'.*\.([ct]sv|(geo)?jsonl?|gpkg|[kx]ml|mat|shp|txt|xlsx?)')
PROBLEM_DESCRIPTIONS = dict(
    broken='missing or invalid annotations and images',
    unreadable='unreadable images',
    wrong_size='images whose size differs from the stated size',
    empty_boxes='boxes without area, which are excluded',
    outside_boxes='boxes that extend outside their image',
    repeated_boxes='duplicate boxes within an image',
    unread_annotations='files that may contain annotations and were not read',
    unlabelled='images without an annotation, which are excluded',
    assumed_empty='images without a label file, which count as having no objects',
    test_images_in_train='test images with a copy among the training images',
    duplicates='groups of identical files',
)


def _index_directory(tree: DirectoryIndex) -> AnnotationIndex:
    if index := find_index(tree):
        return index
    if splits := {
        split: [Record(path, [], label=name) for name, paths in chips.items() for path in paths]
        for split, chips in find_chip_splits(tree).items()
    }:
        return AnnotationIndex('chips', list(chain(*splits.values())), splits)
    return AnnotationIndex('images', [Record(path, []) for path in chain(*tree.images.values())])


def _find_box_problems(record: Record, size: ImageSize) -> Iterator[tuple[str, str]]:
    """Yield the kind and the coordinates of each problem."""
    for box, count in Counter(box._replace(area=None) for box in record.boxes).items():
        x1, y1, x2, y2 = box.corners
        overhang = max(-x1, -y1, x2 - size[1], y2 - size[0])
        counts = dict(
            empty_boxes=(x2 <= x1 or y2 <= y1) * count,
            outside_boxes=(overhang > _EDGE_TOLERANCE_PIXELS) * count,
            repeated_boxes=count - 1,
        )
        yield from ((kind, f'{x1:g} {y1:g} {x2:g} {y2:g}') for kind in Counter(counts).elements())


def _find_problems(
    index: AnnotationIndex, root: Path, files: Sequence[Path]
) -> tuple[dict[str, list], dict[Record, ImageSize]]:
    """Return the problems by kind, and the size of each readable image."""

    def get_name(path: Path) -> str:
        return path.relative_to(root).as_posix()

    problems: dict[str, list] = {kind: [] for kind in PROBLEM_DESCRIPTIONS}
    errors = (record.error for record in chain(index.records, *index.splits.values()))
    problems['broken'] = list(dict.fromkeys(filter(None, errors)))
    sizes, records_by_digest = {}, defaultdict(list)
    for record in (record for record in index.records if not record.error):
        try:
            size = sizes[record] = read_image_size(record.image, decode=True)
        except InputError as error:
            problems['unreadable'].append(str(error))
            continue
        records_by_digest[compute_sha256(record.image)].append(record)
        name = get_name(record.image)
        if record.size and record.size != size:
            stated, actual = (f'{width}x{height}' for height, width in (record.size, size))
            problems['wrong_size'].append(f'{name}: {stated} stated, {actual} found')
        for kind, coordinates in _find_box_problems(record, size):
            problems[kind].append(f'{name}: {coordinates}')

    test = {record.identity for record in get_listed_test_records(index)}
    train = {r.identity for r in index.splits.get('train') or index.splits.get('trainval') or ()}
    for group in records_by_digest.values():
        if len(group) > 1:
            problems['duplicates'].append([get_name(record.image) for record in group])
        if any(record.identity in train for record in group):
            problems['test_images_in_train'] += [
                get_name(r.image) for r in group if r.identity in test
            ]
    problems['unread_annotations'] = [
        get_name(path)
        for path in files
        if path not in index.source_files
        and _ANNOTATION_NAME.fullmatch(path.name.lower())
        and not METADATA_STEM.fullmatch(path.stem.lower())
        and path != root / 'attack.json'
    ]
    problems['unlabelled'] = list(map(get_name, index.unlabelled))
    problems['assumed_empty'] = list(map(get_name, index.assumed_empty))
    return problems, sizes


def _summarize_values(values: Sequence[float]) -> dict[str, float] | None:
    if not values:
        return None
    minimum, median, maximum = np.percentile(values, [0, 50, 100]).round(1).tolist()
    return dict(least=minimum, median=median, most=maximum)


def _count_images_and_boxes(records: Sequence[Record]) -> dict[str, int]:
    box_counts = [len(record.boxes) for record in records if not record.error]
    return dict(images=len(box_counts), boxes=sum(box_counts))


def audit_dataset(data: str | Path, sheet: str | Path | None = None) -> dict:
    """Return the output of ``inspect --json``. An image in several splits counts once.

    Args:
        data: A data directory, a YOLO data.yaml or an image file.
        sheet: A new PNG or JPEG file, to receive a contact sheet of images with their boxes.
    """
    if sheet and (Path(sheet).exists() or Path(sheet).suffix.lower() not in ('.png', '.jpg')):
        raise InputError(f'--sheet {sheet}: must be a new file that ends in .png or .jpg')
    if Path(data).is_file() and not is_dataset_yaml(data):
        index = AnnotationIndex('images', [Record(Path(data), [])])
        problems, sizes = _find_problems(index, Path(data).parent, ())
    elif (index := _index_directory(tree := DirectoryIndex(data))).records:
        problems, sizes = _find_problems(index, tree.root, tree.find_files(''))
    else:
        raise InputError(f'{data}: no images found')
    if sheet:
        _write_contact_sheet(Path(sheet), list(sizes))

    boxes = [box for record in index.records for box in record.boxes]
    corners = np.reshape([box.corners for box in boxes], (-1, 4))
    box_sizes = np.sqrt((corners[:, 2:] - corners[:, :2]).clip(0).prod(1))
    class_names = [box.class_name for box in boxes] + [record.label for record in index.records]
    return dict(
        layout=index.layout,
        **_count_images_and_boxes(index.records),
        splits={name: _count_images_and_boxes(records) for name, records in index.splits.items()},
        classes=dict(Counter(filter(None, class_names))),
        sizes=dict(
            image_width=_summarize_values([width for _, width in sizes.values()]),
            image_height=_summarize_values([height for height, _ in sizes.values()]),
            box_side=_summarize_values(box_sizes.tolist()),
        ),
        problems=problems,
    )


def _write_contact_sheet(path: Path, records: Sequence[Record]) -> None:
    records, cell_size = sample_evenly(records, _SHEET_IMAGE_COUNT), _SHEET_CELL_SIZE
    column_count = max(1, min(_SHEET_COLUMN_COUNT, len(records)))
    row_count = max(1, -(-len(records) // column_count))
    sheet = np.full((row_count * cell_size, column_count * cell_size, 3), 40, np.uint8)
    for index, record in enumerate(records):
        thumbnail, scale = create_thumbnail(read_image(record.image), cell_size - 4)
        for box in record.boxes:
            shape = box.rotated if box.is_derived and box.rotated else box.corners
            draw_boxes(thumbnail, shape, GROUND_TRUTH_COLOR, scale)
        title, font = record.image.name[:32], cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(thumbnail, title, (3, 12), font, 0.4, GROUND_TRUTH_COLOR)
        top, left = (cell_size * position + 2 for position in divmod(index, column_count))
        sheet[top : top + thumbnail.shape[0], left : left + thumbnail.shape[1]] = thumbnail
    write_bytes(path, cv2.imencode(path.suffix.lower(), sheet)[1].tobytes())
