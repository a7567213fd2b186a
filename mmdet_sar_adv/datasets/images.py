"""Reading, checking and writing image files of any supported format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import InputError
from ..files import write_bytes
from ..structures.scene import Scene
from .intensity_mapping import IntensityMapping, MappedRaster
from .rasters import (
    Raster,
    RasterHeader,
    read_exif_orientation,
    read_raster,
    read_raster_header,
    wrap_8bit_image,
)

MAX_PIXELS = 500_000_000  # a full Sentinel-1 scene has about 420 million


@contextmanager
def _translate_decode_errors(path: str | Path) -> Iterator[None]:
    pillow_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None  # MAX_PIXELS replaces it
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each decoder raises its own exception types
        cause = getattr(error, 'strerror', None) or error.__cause__ or error
        raise InputError(f'{path}: not a readable image: {cause}') from error
    finally:
        Image.MAX_IMAGE_PIXELS = pillow_limit


def _check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f'more than {MAX_PIXELS:,} pixels')


def _read_header(path: str | Path) -> RasterHeader | None:
    with _translate_decode_errors(path):
        if header := read_raster_header(Path(path)):
            _check_pixel_count(*header.size)
        return header


def _decode_8bit_image(path: str | Path, flags: int) -> np.ndarray:
    if (image := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise ValueError('OpenCV cannot decode it')
    return image


def is_raster(path: str | Path) -> bool:
    """Return whether the file holds more than an ordinary 8-bit loader reads."""
    return _read_header(path) is not None


def read_image_size(
    path: str | Path, decode: bool = False, loader: Callable[[dict], dict] | None = None
) -> tuple[int, int]:
    """Return the (height, width) of the loaded image, that is, after its EXIF orientation.

    Args:
        path: The image file.
        decode: Also decode the pixels, to detect a truncated file.
        loader: The pipeline's loader, since some settings ignore the orientation. By default,
            the result is that of ``LoadImageFromFile()``.
    """
    with _translate_decode_errors(path):
        if header := _read_header(path):
            if decode:
                read_raster(Path(path))
            return header.size
        with Image.open(path) as image:
            _check_pixel_count(*(size := (image.height, image.width)))
            if decode:
                image.draft(None, (1, 1))  # a JPEG decodes at an eighth of its size
                image.load()
        if read_exif_orientation(path) < 5:
            return size
        # Whether the axes are swapped depends on the format and the decoder's version.
        if loader:
            return loader(dict(img_path=str(path)))['img'].shape[:2]
        return _decode_8bit_image(path, cv2.IMREAD_GRAYSCALE).shape[:2]


def read_mapped_raster(path: str | Path, mapping: IntensityMapping) -> MappedRaster:
    """Read any image as a raster, and check that ``mapping`` determines its channels."""
    with _translate_decode_errors(path):
        if is_raster(path):
            raster = read_raster(Path(path))
        else:
            read_image_size(path)
            raster = wrap_8bit_image(_decode_8bit_image(path, cv2.IMREAD_ANYCOLOR))
        mapped_raster = MappedRaster(raster, mapping)
        mapped_raster.channel_bands  # noqa: B018
        return mapped_raster


def read_image(path: Path) -> np.ndarray:
    """Return any image as (H, W, C) uint8 pixels under the default mapping."""
    if is_raster(path):
        return read_mapped_raster(path, IntensityMapping()).render()[0]
    read_image_size(path, decode=True)
    with _translate_decode_errors(path):
        return _decode_8bit_image(path, cv2.IMREAD_COLOR)


def require_8bit_image(path: str | Path) -> None:
    """Raise ``InputError`` for a file whose samples ``LoadImageFromFile`` would truncate."""
    if (header := _read_header(path)) and not header.is_8bit:
        raise InputError(
            f'{path}: has 16-bit or float pixels, which this loader would truncate. '
            "Load with dict(type='LoadSARImage')"
        )


def check_images(paths: Iterable[str | Path]) -> None:
    """Decode each file, so that a corrupt one raises ``InputError`` before a run starts."""
    for path in paths:
        read_image_size(path, decode=True)


def _get_stored_raster(scene: Scene) -> Raster:
    return scene.raster.raster if scene.raster else wrap_8bit_image(scene.image)


def write_scene(directory: Path, scene: Scene) -> str:
    """Write ``scene`` losslessly, and return the file's name.

    A raster keeps its format, type and metadata. Any other image is written as PNG.
    """
    raster = _get_stored_raster(scene)
    write_bytes(
        directory / (name := scene.key + raster.suffix), raster.encode(raster.pixels, raster.tags)
    )
    return name


def read_saved_scene(directory: Path, scene: Scene) -> np.ndarray:
    """Return the (H, W, C) image that :func:`write_scene` saved for a perturbed ``scene``.

    The result is in the grey levels of the clean ``scene``.
    """
    path = directory / (scene.key + _get_stored_raster(scene).suffix)
    if (size := read_image_size(path)) != scene.size:
        raise InputError(f'{path}: has size {size}, not the size of the clean image, {scene.size}')
    if not scene.raster:
        return read_image(path)
    saved_levels = scene.raster.compute_levels(read_mapped_raster(path, scene.raster.mapping))
    delta = np.nan_to_num(saved_levels - scene.raster.compute_levels())
    # The inverse of the rounding towards the clean value, so that the same samples result again.
    return scene.image + np.sign(delta) * np.ceil(np.abs(delta) - 0.01)
