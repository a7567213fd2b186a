import json
import shutil
from pathlib import Path

import cv2
import pytest
from evaluation_helpers import run_benchmark
from matplotlib.figure import Figure
from raster_helpers import write_with_gdal
from rasterio.transform import Affine


@pytest.fixture(scope='package')
def mixed_run(tiny_detector, tmp_path_factory):
    """Every kind of row on three images: one georeferenced, one inshore, and one with a crowd."""
    root = tmp_path_factory.mktemp('mixed')
    (data := root / 'data').mkdir()
    content = json.loads(Path(tiny_detector.data, 'annotations/test.json').read_text())
    images = content['images'] = content['images'][:3]
    annotations = content['annotations'] = [a for a in content['annotations'] if a['image_id'] < 4]
    annotations.insert(0, dict(annotations[-1], id=99, bbox=[0, 0, 4, 4], iscrowd=1))
    for entry in images[1:]:
        shutil.copy(Path(tiny_detector.data, 'images', entry['file_name']), data)
    pixels = cv2.imread(f'{tiny_detector.data}/images/scene0.png', 0)
    images[0]['file_name'] = '=scene<0>.tif'
    transform = Affine(0.001, 0, 10, 0, -0.001, 50)
    write_with_gdal(data / images[0]['file_name'], pixels, crs='EPSG:4326', transform=transform)
    (data / 'test.json').write_text(json.dumps(content))
    inshore = [a for a in annotations if a['image_id'] == 2]
    (data / 'test_inshore.json').write_text(
        json.dumps(dict(content, images=images[1:2], annotations=inshore))
    )
    attacks = [dict(type='Rank', eps=[12, 2, 6]), 'scatterer', 'rap']
    options = dict(attacks=attacks, eps=None, steps=2, corruptions='contrast', severities=[1, 5])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Figure, 'savefig', lambda *args, **kwargs: None)
        run_benchmark(tiny_detector, root / 'out', data=data, **options)
    return root / 'out'


@pytest.fixture
def copied_run(mixed_run, tmp_path):
    return shutil.copytree(mixed_run, tmp_path / 'run')


@pytest.fixture
def content(mixed_run):
    return json.loads((mixed_run / 'results.json').read_text())
