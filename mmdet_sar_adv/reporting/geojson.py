"""The objects of georeferenced images and their outcomes, as GeoJSON (RFC 7946)."""

import json
import math
from collections.abc import Mapping, Sequence

import numpy as np
import shapely

from ..datasets.georeferencing import unwrap_longitudes
from ..metrics import get_task
from .object_files import describe_objects
from .objects import ObjectTable
from .results import get_row_id
from .survival import build_survival_series

_DECIMALS = 7  # of a degree: about a centimetre


def _build_geometry(corners: np.ndarray) -> dict:
    """Return (4, 2) ``corners`` as a counterclockwise polygon that is cut at the antimeridian."""
    longitudes = unwrap_longitudes(corners[:, 0])
    longitudes -= 360 * ((longitudes.min() + 180) // 360)
    rings = [np.column_stack([longitudes, corners[:, 1]])[[0, 1, 2, 3, 0]]]
    if longitudes.max() > 180:
        polygon = shapely.Polygon(rings[0])
        rings = [
            shapely.get_coordinates(polygon & shapely.box(shift - 180, -90, shift + 180, 90))
            - [shift, 0]
            for shift in (0, 360)
        ]
    polygons = [
        [(ring if shapely.LinearRing(ring).is_ccw else ring[::-1]).round(_DECIMALS).tolist()]
        for ring in rings
    ]
    if len(polygons) > 1:
        return dict(type='MultiPolygon', coordinates=polygons)
    return dict(type='Polygon', coordinates=polygons[0])


def _to_json_numbers(values: np.ndarray) -> list[float | None]:
    return [v if math.isfinite(v) else None for v in values.astype(float).round(6).tolist()]


def format_geojson(rows: Sequence[Mapping], table: ObjectTable) -> str | None:
    """Return a feature for each located object, or None if no image is georeferenced.

    The properties are flat, so that a GIS can style a layer by the outcome in any row.
    """
    if not (indices := np.flatnonzero(np.isfinite(table.corners).all((1, 2))).tolist()):
        return None
    task = get_task(rows[0])
    columns = describe_objects(table, task.has_boxes)
    for row, outcomes in zip(rows, table.rows, strict=True):
        names = ['inconclusive'] * 3 if row.get('dead_gradients') else task.outcome_names
        columns[f'outcome_{get_row_id(row)}'] = [names[i] for i in outcomes.outcomes.tolist()]
        columns[f'score_{get_row_id(row)}'] = _to_json_numbers(outcomes.scores)
    for series in build_survival_series(rows, table):
        key = f'{series.column_name}_{series.name}'
        key += f'_{series.row_indices[0]}' * (key in columns)  # one name under several threats
        columns[key] = _to_json_numbers(series.min_lost_strengths)
    features = [
        dict(
            type='Feature',
            geometry=_build_geometry(table.corners[index]),
            properties={name: values[index] for name, values in columns.items()},
        )
        for index in indices
    ]
    return json.dumps(dict(type='FeatureCollection', features=features), allow_nan=False) + '\n'
