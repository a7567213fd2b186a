import numpy as np
import pytest
from raster_helpers import write_with_gdal
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import Affine

from mmdet_sar_adv.datasets.georeferencing import locate_points

PIXELS, POINTS = np.zeros((10, 10), np.uint8), np.array([[0, 0], [10, 5.0]])
TRANSFORM = Affine(10, 0, 500000, 0, -10, 0)  # from the centre of a UTM zone, on the equator


def test_projected_coordinates_become_degrees(tmp_path):
    path = write_with_gdal(tmp_path / 'a.tif', PIXELS, crs='EPSG:32633', transform=TRANSFORM)
    expected = [[15, 0], [15 + 100 / 111275, -50 / 110530]]
    assert locate_points(path, POINTS) == pytest.approx(np.array(expected), abs=1e-7)


def test_control_points_may_cross_the_antimeridian(tmp_path):
    gcps = [
        GroundControlPoint(row, column, longitude, -row / 10)
        for row in (0, 10)
        for column, longitude in ((0, 179.5), (10, -179.5))
    ]
    path = write_with_gdal(tmp_path / 'a.tif', PIXELS, crs='EPSG:4326', gcps=gcps)
    assert locate_points(path, np.array([[2.0, 5]])) == pytest.approx(np.array([[179.7, -0.5]]))


def test_file_without_an_earth_crs_has_no_location(tmp_path):
    assert np.isnan(locate_points(write_with_gdal(tmp_path / 'a.tif', PIXELS), POINTS)).all()
    crs = CRS.from_wkt('LOCAL_CS["range",UNIT["metre",1]]')
    path = write_with_gdal(tmp_path / 'b.tif', PIXELS, crs=crs, transform=TRANSFORM)
    with pytest.warns(UserWarning, match='b.tif: its georeferencing gives no longitude'):
        assert np.isnan(locate_points(path, POINTS)).all()
