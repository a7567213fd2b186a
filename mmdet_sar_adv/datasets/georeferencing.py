"""Converts pixel positions in a georeferenced TIFF file to longitude and latitude."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

_WGS84 = 'EPSG:4326'


def unwrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Shift degrees by whole turns to within 180 of the first one along the last axis."""
    return longitudes - 360 * np.round((longitudes - longitudes[..., :1]) / 360)


def _create_transformer(dataset: 'DatasetReader') -> tuple[Any, Any]:
    """Return the transformer from pixels and the CRS of its output, or (None, None)."""
    from rasterio.control import GroundControlPoint
    from rasterio.transform import AffineTransformer, GCPTransformer, RPCTransformer

    gcps, gcp_crs = dataset.gcps
    if dataset.crs and not dataset.transform.is_identity:
        return AffineTransformer(dataset.transform), dataset.crs
    if gcps and gcp_crs:
        xs = np.array([point.x for point in gcps])
        xs = unwrap_longitudes(xs) if gcp_crs.is_geographic else xs
        gcps = [GroundControlPoint(p.row, p.col, x, p.y) for p, x in zip(gcps, xs, strict=True)]
        try:  # a spline passes through the GCPs, which the default polynomial only approximates
            return GCPTransformer(gcps, tps=True), gcp_crs
        except TypeError:  # rasterio 1.3
            return GCPTransformer(gcps), gcp_crs
    return (RPCTransformer(dataset.rpcs), _WGS84) if dataset.rpcs else (None, None)


def locate_points(path: Path, points: np.ndarray) -> np.ndarray:
    """Return WGS 84 (longitude, latitude) in degrees; NaN if the file is not georeferenced.

    Args:
        path: An image file. A TIFF file may have an affine transform, GCPs or RPCs.
        points: (..., 2) positions (x, y), where (0, 0) is the top left corner of the first pixel.
    """
    unknown = np.full(points.shape, np.nan)
    if path.suffix.lower() not in ('.tif', '.tiff') or not points.size:
        return unknown
    import rasterio.warp

    with warnings.catch_warnings(), rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True):
        warnings.simplefilter('ignore', rasterio.errors.NotGeoreferencedWarning)
        try:
            with rasterio.open(path.absolute(), driver='GTiff') as dataset:
                transformer, crs = _create_transformer(dataset)
            if transformer is None:
                return unknown
            columns, rows = points.reshape(-1, 2).T.tolist()
            with transformer:
                xs, ys = transformer.xy(rows, columns, offset='ul')
            return np.transpose(rasterio.warp.transform(crs, _WGS84, xs, ys)).reshape(points.shape)
        except Exception as error:  # GDAL's exception types are private
            cause = str(error).splitlines()[0][:200]
    warnings.warn(
        f'{path}: its georeferencing gives no longitude and latitude: {cause}', stacklevel=2
    )
    return unknown
