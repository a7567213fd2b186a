"""COCO JSON, where each file defines a split."""

import math
import re
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from ...errors import InputError
from ...structures.polygons import fit_rotated_box, fit_segmentation
from ..merging import (
    add_split_aliases,
    identify_copies,
    merge_splits,
    require_one_image,
    select_annotation_set,
)
from ..record import (
    AnnotationIndex,
    Box,
    ImageSize,
    Record,
    compute_bounding_box,
    compute_rotated_corners,
    parse_finite_floats,
    parse_image_size,
    read_json_object,
    translate_parse_errors,
)
from ..split_names import infer_split_name
from ..tree import DirectoryIndex

_XYXY_MODE, _ROTATED_MODE = 0, 4  # values of Detectron2's bbox_mode


def _normalize_split_name(name: str) -> str:
    return re.sub(r'^instances_|20\d\d$', '', name.lower())


def _get_split_name(path: Path) -> str:
    is_roboflow = path.stem.startswith('_annotations')
    return _normalize_split_name(path.parent.name if is_roboflow else path.stem)


def _find_image(tree: DirectoryIndex, file_name: str, source: Path) -> Path:
    name, split = (
        PurePosixPath(file_name.strip().replace('\\', '/').lower()),
        _get_split_name(source),
    )
    candidates = tree.find_images(name.stem, source.parent, name.parent.parts or (split,))
    if not (candidates := [path for path in candidates if path.name.lower() == name.name]):
        raise InputError(f'{source}: its image {file_name} is missing')
    for is_preferred in (
        lambda path: path.as_posix().lower().endswith(f'/{name}'),
        lambda path: path.parent == source.parent,
        lambda path: path.is_relative_to(source.parent),
        lambda path: path.is_relative_to(source.parent.parent),
        lambda path: _normalize_split_name(path.parent.name) == split,
        lambda path: (
            infer_split_name(Path(path.parent.name)) == (infer_split_name(Path(split)) or None)
        ),
    ):
        if len(candidates) > 1:
            candidates = list(filter(is_preferred, candidates)) or candidates
    return require_one_image(source, candidates, 'Add the directory to file_name')


def get_category_names(content: dict) -> dict[str, str]:
    """Return the class names by category id, in file order. A missing name becomes its index."""
    return {
        str(category['id']): str(category.get('name') or '').strip() or str(index)
        for index, category in enumerate(content['categories'])
    }


def _has_degree_angles(annotations: list[dict]) -> bool:
    """Return whether the fifth bbox values cannot be radians or scores."""
    boxes = (entry.get('bbox') or [] for entry in annotations)
    angles = parse_finite_floats([box[4] for box in boxes if len(box) == 5])
    return all(map(float.is_integer, angles)) or max(map(abs, angles)) > 2 * math.pi


def _parse_shape(name: str, entry: dict, size: ImageSize | None, has_degree_angles: bool) -> Box:
    """Return the upright and the rotated box. Degrees are clockwise, except Detectron2's."""
    values, polygons = parse_finite_floats(entry.get('bbox') or ()), entry.get('segmentation')
    if len(values) == 4:
        x, y, width, height = values
        is_xyxy = entry.get('bbox_mode') == _XYXY_MODE
        corners = tuple(values) if is_xyxy else (x, y, x + width, y + height)
        return Box(name, corners, rotated=fit_segmentation(polygons))
    if len(values) == 8:
        points = values
    elif isinstance(polygons, list) and polygons:
        points = parse_finite_floats([value for polygon in polygons for value in polygon])
    elif len(values) != 5:
        raise ValueError(f'expected a bbox of 4, 5 or 8 numbers, found {values}')
    elif (is_detectron2 := entry.get('bbox_mode') == _ROTATED_MODE) or has_degree_angles:
        corners = compute_bounding_box(compute_rotated_corners(*values), size)  # for either sign
        angle = math.remainder(math.radians(-values[4] if is_detectron2 else values[4]), math.pi)
        return Box(name, corners, True, rotated=(*values[:4], angle))
    else:
        raise ValueError(
            f'the last value of bbox {values} could be degrees, radians or a score. For '
            f'(cx, cy, w, h, degrees), set "bbox_mode": {_ROTATED_MODE} in each annotation; '
            'otherwise add "segmentation" polygons or write (x, y, w, h)'
        )
    return Box(name, compute_bounding_box(points, size), True, rotated=fit_rotated_box(points))


def parse_boxes(content: dict) -> dict[str, list[Box]]:
    """Return the boxes by image id. As in pycocotools, an ``ignore`` field has no effect."""
    names, annotations = get_category_names(content), content.get('annotations') or []
    sizes = {
        str(entry['id']): parse_image_size(entry.get('height'), entry.get('width'))
        for entry in content['images']
    }
    if len(sizes) < len(content['images']):
        ((image_id, _),) = Counter(str(entry['id']) for entry in content['images']).most_common(1)
        raise ValueError(f'two images have the id {image_id}')
    boxes: dict[str, list[Box]] = {image_id: [] for image_id in sizes}
    has_degree_angles = _has_degree_angles(annotations)
    for entry in annotations:
        for key, valid_ids in (('image_id', sizes), ('category_id', names)):
            if str(entry[key]) not in valid_ids:
                raise ValueError(f'an annotation has the unknown {key} {entry[key]}')
        image_id, area = str(entry['image_id']), entry.get('area')
        name = names[str(entry['category_id'])]
        boxes[image_id].append(
            _parse_shape(name, entry, sizes[image_id], has_degree_angles)._replace(
                is_crowd=int(entry.get('iscrowd') or 0) == 1,
                area=None if area in (None, '', []) else parse_finite_floats([area])[0],
            )
        )
    return boxes


def _parse_records(tree: DirectoryIndex, path: Path, content: dict) -> list[Record]:
    records, boxes = [], parse_boxes(content)
    for entry in content['images']:
        try:
            image = _find_image(tree, entry['file_name'], path)
        except InputError as error:
            records.append(Record(path.parent / entry['file_name'], [], error=str(error)))
        else:
            size = parse_image_size(entry.get('height'), entry.get('width'))
            records.append(Record(image, boxes[str(entry['id'])], size, entry['id'], source=path))
    return records


def read_coco(tree: DirectoryIndex) -> AnnotationIndex | None:
    """Read every COCO file under ``tree``. Each split has the boxes of its own file."""
    paths = tree.find_files('.json')
    # The official SSDD download contains three releases of the same images.
    paths = [p for p in paths if 'bbox_ssdd' in str(p.relative_to(tree.root)).lower()] or paths
    records, classes = {}, {}
    for path in paths:
        try:
            content = read_json_object(path, 'images')
        except InputError:
            if path.stem.lower() in tree.images and not infer_split_name(Path(path.stem)):
                continue  # the annotation or metadata of one image
            raise
        if content is not None:
            with translate_parse_errors(path):
                records[path] = _parse_records(tree, path, content)
                classes[path] = list(get_category_names(content).values())
    if not records:
        return None

    name_counts, candidates = Counter(map(_get_split_name, records)), defaultdict(list)
    for path in records:
        name = _get_split_name(path)
        if name_counts[name] > 1 and not infer_split_name(Path(name)):  # test/annotations.json
            name = infer_split_name(path.parent.relative_to(tree.root)) or name
        candidates[name].append(path)
    sources = {
        name: select_annotation_set(tree.root, {path: records[path] for path in paths})
        if len(paths) > 1
        else paths[0]
        for name, paths in candidates.items()
    }
    splits = {name: records[path] for name, path in sources.items()}
    identify_copies(splits.values())
    class_names = [name for path in sources.values() for name in classes[path]]
    index = AnnotationIndex('coco', merge_splits(splits), splits, class_names, {*sources.values()})
    add_split_aliases(
        index, {name: path.relative_to(tree.root).with_suffix('') for name, path in sources.items()}
    )
    return index
