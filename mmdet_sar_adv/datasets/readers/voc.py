"""Pascal VOC XML, with horizontal boxes, rotated boxes or polygons."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

from lxml import etree

from ...errors import InputError
from ...structures.polygons import fit_rotated_box
from ..images import read_image_size
from ..record import (
    AnnotationIndex,
    Box,
    ImageSize,
    Record,
    compute_bounding_box,
    compute_rotated_corners,
    parse_finite_floats,
    parse_image_size,
    read_annotation,
    translate_parse_errors,
)
from ..tree import DirectoryIndex
from .sidecars import SidecarReader, find_annotation_directories

_CORNER_TAGS = [f'{axis}{corner}' for corner in '1234' for axis in 'xy']
_SHAPE_TAGS = ('robndbox', 'segm', 'rotated_bndbox', 'polygon')
# libxml2 rejects more than 256 levels of nesting, and entity amplification.
_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
)


def _parse_xml(path: Path) -> etree._Element:
    return etree.fromstring(read_annotation(path).lstrip(), _PARSER)


def _get_tag(element: etree._Element) -> str:
    return element.tag.rpartition('}')[2].lower()


def _get_children(element: etree._Element) -> dict[str, etree._Element]:
    return {_get_tag(child): child for child in element}


def _parse_numbers(element: etree._Element, *tags: str) -> list[float]:
    children = _get_children(element)
    if missing_tags := [tag for tag in tags if tag not in children]:
        raise ValueError(f'<{element.tag}> has no <{missing_tags[0]}>')
    return parse_finite_floats([children[tag].text for tag in tags])


def _parse_polygon(children: dict[str, etree._Element]) -> list[float]:
    if 'robndbox' in children:  # roLabelImg
        x, y, width, height, angle = _parse_numbers(
            children['robndbox'], *['cx', 'cy', 'w', 'h', 'angle']
        )
        return compute_rotated_corners(x, y, width, height, math.degrees(angle))
    if 'segm' in children:
        points = ((point.text or '').split(',') for point in children['segm'])
        return parse_finite_floats([value for point in points for value in point])
    for tag in ('rotated_bndbox', 'polygon', 'bndbox'):
        if tag in children:
            return _parse_numbers(children[tag], *_CORNER_TAGS)
    raise ValueError('an <object> has no <bndbox>, <rotated_bndbox> or <segm>')


def _parse_box(element: etree._Element, image: Path, size: ImageSize | None) -> Box:
    children = _get_children(element)
    name = (children['name'].text or '').strip() if 'name' in children else ''
    if not name:
        raise ValueError('an <object> has no <name>')
    if 'bndbox' in children and 'x4' not in _get_children(children['bndbox']):
        box = Box(name, tuple(_parse_numbers(children['bndbox'], 'xmin', 'ymin', 'xmax', 'ymax')))
        if not children.keys().isdisjoint(_SHAPE_TAGS):
            with contextlib.suppress(ValueError):  # the upright box is sufficient
                return box._replace(rotated=fit_rotated_box(_parse_polygon(children)))
        return box
    points = _parse_polygon(children)
    corners = compute_bounding_box(points, size or read_image_size(image))
    return Box(name, corners, is_derived=True, rotated=fit_rotated_box(points))


def _parse_record(path: Path, image: Path) -> Record:
    with translate_parse_errors(path):
        root, size = _parse_xml(path), None
        if (dtd := root.getroottree().docinfo.internalDTD) is not None and dtd.entities():
            raise ValueError('entity declarations are not supported')
        if _get_tag(root) != 'annotation':
            raise ValueError(f'the root element is <{root.tag}>, not <annotation>')
        element = _get_children(root).get('size')
        if element is not None and ''.join(element.itertext()).strip():
            size = parse_image_size(*_parse_numbers(element, 'height', 'width'))
        boxes = [_parse_box(child, image, size) for child in root if _get_tag(child) == 'object']
    return Record(image, boxes, size)


def _is_voc_directory(directory: Path, paths: Sequence[Path]) -> bool:
    """Return False for other XML files named like images, such as Sentinel-1 metadata."""
    try:
        tags = (_get_tag(_parse_xml(path)) for path in paths)
        return directory.name.lower() == 'annotations' or 'annotation' in tags
    except (etree.XMLSyntaxError, InputError):
        return True


def read_voc(tree: DirectoryIndex) -> AnnotationIndex | None:
    """Read the VOC annotation files under ``tree``."""
    directories = find_annotation_directories(tree, '.xml', _is_voc_directory)
    return SidecarReader(tree, 'voc', _parse_record).read(directories) if directories else None
