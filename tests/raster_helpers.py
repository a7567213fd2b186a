"""Writers and loaders that the raster tests share."""

import warnings
from contextlib import contextmanager

import numpy as np
import rasterio
import tifffile

from mmdet_sar_adv.datasets import ImageRecord
from mmdet_sar_adv.datasets.images import write_scene
from mmdet_sar_adv.datasets.loader import LoadSARImage

GEO_TAGS = [(33550, 'd', 3, (10, 10, 0)), (33922, 'd', 6, (0, 0, 0, 500000, 4000000, 0))]


def generate_amplitude(shape=(40, 60), seed=0):
    return np.random.default_rng(seed).gamma(2, 400, shape) + 1


def generate_complex(shape=(40, 60), seed=0):
    phase = np.random.default_rng(seed + 1).uniform(-np.pi, np.pi, shape)
    return (generate_amplitude(shape, seed) * np.exp(1j * phase)).astype(np.complex64)


def write_with_tifffile(path, pixels, **options):
    layout = dict(planarconfig='contig') if pixels.ndim == 3 else {}
    tifffile.imwrite(path, pixels, **{'photometric': 'minisblack', **layout, **options})
    return path


@contextmanager
def open_with_gdal(path, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter('ignore', rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, *args, **kwargs) as dataset:
            yield dataset


def write_with_gdal(path, pixels, properties=None, **options):
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    shape = dict(zip(('count', 'height', 'width'), bands.shape, strict=True))
    with open_with_gdal(path, 'w', **{'dtype': bands.dtype, **shape, **options}) as dataset:
        for name, value in (properties or {}).items():
            setattr(dataset, name, value)
        dataset.write(bands)
    return path


def write_mstar(path, magnitude, native_header=b''):
    text = (
        '\n[PhoenixHeaderVer01.04]\nPhoenixHeaderLength= 00256\n'
        f'native_header_length= {len(native_header)}\nNumberOfColumns= {magnitude.shape[1]}\n'
        f'NumberOfRows= {magnitude.shape[0]}\n[EndofPhoenixHeader]\n'
    )
    samples = np.stack([magnitude, magnitude[::-1]]).astype('>u2' if native_header else '>f4')
    path.write_bytes(text.encode().ljust(256) + native_header + samples.tobytes())
    return path


def load_scene(path, **settings):
    return ImageRecord.from_instances(path, ()).load(LoadSARImage(**settings))


def perturb_scene(scene, eps=4, signs=None):
    """Move each pixel by ``eps`` levels, with random signs unless they are given."""
    if signs is None:
        signs = np.random.default_rng(0).choice([-1, 1], scene.image.shape)
    return scene.with_image((scene.image.astype(int) + eps * signs).clip(0, 255).astype(np.uint8))


def save_scene(scene, directory):
    return directory / 'saved' / write_scene(directory / 'saved', scene)


def compute_max_difference(first, second):
    return np.abs(np.subtract(first, second, dtype=float)).max()
