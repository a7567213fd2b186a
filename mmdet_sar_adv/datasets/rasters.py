"""Reading and writing the files that an 8-bit loader cannot represent.

These are high-bit-depth, complex, multi-band and georeferenced images, and raw MSTAR files.
rasterio is imported on first use, so that JPEG and 8-bit PNG files do not need it.
"""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

_TIFF_SIGNATURES, _BIGTIFF_SIGNATURES = (b'II*\0', b'MM\0*'), (b'II+\0', b'MM\0+')
_PNG_SIGNATURE, _MSTAR_SIGNATURE = b'\x89PNG', b'[PhoenixHeader'
_MSTAR_TAGS_MARKER = b'\n[mmdet_sar_adv tags]'
_MAX_BAND_COUNT = 16
_BAND_PROPERTIES = ('colorinterp', 'descriptions', 'units', 'scales', 'offsets')
_GDAL_ONLY_COMPRESSIONS = ('ZSTD', 'LZMA', 'WEBP', 'JXL', 'LERC', 'LERC_DEFLATE', 'LERC_ZSTD')
_DISPLAY_LAYOUTS = ('gray', 'palette', 'gray alpha', 'red green blue', 'red green blue alpha')


@dataclass(frozen=True, eq=False)
class Raster:
    """The stored samples of an image file, with the metadata that gives them meaning.

    Attributes:
        pixels: (H, W, bands) samples in the stored type and band order.
        suffix: The file name suffix of the format that ``encode`` writes.
        encode: Returns the bytes of a file like the original, given ``pixels`` and ``tags``.
        is_integer: Whether the file stores integers, which may be complex.
        tags: The dataset's metadata items.
        nodata: The stored value of pixels without data.
        valid_mask: (H, W) booleans from a mask band; None if the file has none.
        alpha_bands: The indices of the bands that hold opacity.
        scales: For each band, the factor from stored to physical values. Empty means 1.
        offsets: For each band, the term added after the scale. Empty means 0.
        descriptions: For each band, its name, unit and metadata as free text.
    """

    pixels: np.ndarray
    suffix: str
    encode: Callable[[np.ndarray, Mapping[str, str]], bytes]
    is_integer: bool
    tags: Mapping[str, str] = field(default_factory=dict)
    nodata: float | None = None
    valid_mask: np.ndarray | None = None
    alpha_bands: Sequence[int] = ()
    scales: Sequence[float] = ()
    offsets: Sequence[float] = ()
    descriptions: Sequence[str] = ()


class RasterHeader(NamedTuple):
    """The (height, width) of a raster, and whether its samples are ``uint8``."""

    size: tuple[int, int]
    is_8bit: bool = False


def _read_prefix(path: str | Path, byte_count: int = 32) -> bytes:
    with open(path, 'rb') as file:
        return file.read(byte_count)


def is_mstar(path: str | Path) -> bool:
    """Return whether the file is a raw MSTAR chip or scene."""
    return _read_prefix(path).lstrip().startswith(_MSTAR_SIGNATURE)


def _read_mstar_layout(path: Path) -> tuple[tuple[int, int], int, str]:
    """Return the (height, width), the byte offset of the magnitudes and their dtype."""
    fields = dict(re.findall(rb'^(\w+)= *(\d+)\s*$', _read_prefix(path, 8192), re.MULTILINE))
    # Only full scenes have a native header, and they store 16-bit integers.
    native_length = int(fields.get(b'native_header_length', 0))
    size = int(fields[b'NumberOfRows']), int(fields[b'NumberOfColumns'])
    offset = int(fields[b'PhoenixHeaderLength']) + native_length
    return size, offset, '>u2' if native_length else '>f4'


def _encode_mstar(
    pixels: np.ndarray, tags: Mapping[str, str], header: bytes, phase: bytes, dtype: str
) -> bytes:
    trailer = _MSTAR_TAGS_MARKER + json.dumps(tags).encode() if tags else b''
    return header + pixels.astype(dtype).tobytes() + phase + trailer


def _read_mstar(path: Path) -> Raster:
    size, offset, dtype = _read_mstar_layout(path)
    data, _, trailer = path.read_bytes().partition(_MSTAR_TAGS_MARKER)
    pixels = np.frombuffer(data, dtype, size[0] * size[1], offset).reshape(*size, 1)
    header, phase = data[:offset], data[offset + pixels.nbytes :]
    encode = partial(_encode_mstar, header=header, phase=phase, dtype=dtype)
    native_pixels, tags = pixels.astype(dtype[1:]), json.loads(trailer or '{}')
    return Raster(
        native_pixels, path.suffix, encode, dtype == '>u2', tags, descriptions=['amplitude']
    )


def _encode_8bit_png(pixels: np.ndarray, tags: Mapping[str, str]) -> bytes:
    return cv2.imencode('.png', pixels[..., ::-1])[1].tobytes()


def wrap_8bit_image(image: np.ndarray) -> Raster:
    """Return a grey or BGR ``image`` as a raster with RGB band order that is saved as PNG."""
    return Raster(np.atleast_3d(image)[..., ::-1], '.png', _encode_8bit_png, is_integer=True)


@contextmanager
def _enter_gdal_environment() -> Iterator[None]:
    import rasterio

    options = dict(
        GDAL_DISABLE_READDIR_ON_OPEN=True,  # or reading a directory takes quadratic time
        GDAL_TIFF_INTERNAL_MASK=True,
        GTIFF_POINT_GEO_IGNORE=True,  # or each copy shifts the GCPs of a PixelIsPoint file
    )
    with warnings.catch_warnings(), rasterio.Env(**options):
        warnings.simplefilter('ignore', rasterio.errors.NotGeoreferencedWarning)
        yield


@contextmanager
def _open_dataset(path: Path) -> Iterator['DatasetReader']:
    import rasterio

    driver = 'PNG' if _read_prefix(path).startswith(_PNG_SIGNATURE) else 'GTiff'
    with _enter_gdal_environment(), rasterio.open(path.absolute(), driver=driver) as dataset:
        yield dataset


def _get_georeferencing(dataset: 'DatasetReader') -> dict:
    """Return the keyword arguments of ``rasterio.open`` that reproduce the georeferencing."""
    gcps, gcp_crs = dataset.gcps
    transform = None if dataset.transform.is_identity else dataset.transform
    options = dict(crs=dataset.crs or gcp_crs, transform=transform, gcps=gcps, rpcs=dataset.rpcs)
    return {name: value for name, value in options.items() if value}


def read_exif_orientation(path: str | Path) -> int:
    """Return the EXIF orientation, from 1 to 8, without decoding the pixels."""
    if (prefix := _read_prefix(path)).startswith(_BIGTIFF_SIGNATURES):
        return 1  # Pillow's EXIF parser does not support it
    # Decoders ignore an invalid EXIF block, for which Pillow raises many exception types.
    with open(path, 'rb') as file, suppress(Exception):
        if prefix.startswith(_TIFF_SIGNATURES):
            (exif := Image.Exif()).load_from_fp(file)
        else:
            exif = Image.Image.getexif(Image.open(file))  # the PNG subclass would decode
        if (orientation := exif.get(ExifTags.Base.Orientation, 1)) in range(1, 9):
            return orientation
    return 1


def _read_orientation(path: Path, dataset: 'DatasetReader') -> int:
    """Return the EXIF orientation. As in GDAL, it does not apply to a georeferenced file."""
    return 1 if _get_georeferencing(dataset) else read_exif_orientation(path)


def _apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    array = array.swapaxes(0, 1) if orientation > 4 else array
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return array[::row_step, ::column_step]


def _has_mask_band(dataset: 'DatasetReader') -> bool:
    return [flag.name for flag in dataset.mask_flag_enums[0]] == ['per_dataset']


def _has_gdal_only_compression(dataset: 'DatasetReader') -> bool:
    return dataset.tags(ns='IMAGE_STRUCTURE').get('COMPRESSION') in _GDAL_ONLY_COMPRESSIONS


def _is_display_image(dataset: 'DatasetReader') -> bool:
    """Return whether an 8-bit loader reads all the information in the file."""
    layout = ' '.join(interpretation.name for interpretation in dataset.colorinterp)
    return (
        layout in _DISPLAY_LAYOUTS
        and dataset.dtypes[0] == 'uint8'
        and not _has_gdal_only_compression(dataset)
        and dataset.nodata is None
        and (dataset.scales[0], dataset.offsets[0]) == (1, 0)
        and not (_has_mask_band(dataset) or _get_georeferencing(dataset))
    )


def read_raster_header(path: Path) -> RasterHeader | None:
    """Return the header of a raster, or None for an ordinary 8-bit image."""
    prefix = _read_prefix(path)
    if prefix.lstrip().startswith(_MSTAR_SIGNATURE):
        return RasterHeader(_read_mstar_layout(path)[0])
    is_16bit_png = prefix.startswith(_PNG_SIGNATURE) and prefix[24:25] == b'\x10'
    if not (is_16bit_png or prefix.startswith(_TIFF_SIGNATURES + _BIGTIFF_SIGNATURES)):
        return None
    with _open_dataset(path) as dataset:
        if _is_display_image(dataset):
            return None
        if dataset.count * max(1, len(dataset.subdatasets)) > _MAX_BAND_COUNT:
            raise ValueError(
                f'it has more than {_MAX_BAND_COUNT} bands or pages. tifffile writes each row of '
                "an (H, W, bands) array as a page, unless it is given planarconfig='contig'"
            )
        size = dataset.shape[::-1] if _read_orientation(path, dataset) > 4 else dataset.shape
        return RasterHeader(size, dataset.dtypes[0] == 'uint8')


def _read_bands(dataset: 'DatasetReader') -> np.ndarray:
    """Return (bands, H, W) samples. Further TIFF pages of the same size count as bands."""
    import rasterio

    pages = [dataset.read()]
    for page_number in range(2, len(dataset.subdatasets) + 1):
        with rasterio.open(f'GTIFF_DIR:{page_number}:{dataset.name}') as page:
            if (page.shape, page.dtypes) == (dataset.shape, dataset.dtypes):
                pages.append(page.read())
    return np.concatenate(pages) if pages[1:] else pages[0]


def _encode_with_gdal(
    pixels: np.ndarray,
    tags: Mapping[str, str],
    profile: dict,
    band_properties: dict,
    band_tags: Sequence[dict],
    valid_mask: np.ndarray | None,
) -> bytes:
    from rasterio.crs import CRS
    from rasterio.io import MemoryFile

    height, width, count = pixels.shape
    if 'gcps' in profile:  # rasterio cannot write GCPs with crs=None
        profile = {'crs': CRS(), **profile}
    with _enter_gdal_environment(), MemoryFile() as file:
        with file.open(height=height, width=width, count=count, **profile) as dataset:
            for name, values in band_properties.items():
                setattr(dataset, name, values)
            for band, items in enumerate([tags, *band_tags]):
                dataset.update_tags(band, **items)
            dataset.write(pixels.transpose(2, 0, 1))
            if valid_mask is not None:
                dataset.write_mask(valid_mask)
        return file.read()


def _select_persistent_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Drop the items that describe the old pixel values or page layout."""
    return {
        name: value
        for name, value in tags.items()
        if not name.startswith('STATISTICS_') and not value.startswith(('{"shape"', 'ImageJ='))
    }


def _read_with_gdal(path: Path, dataset: 'DatasetReader') -> Raster:
    orientation = _read_orientation(path, dataset)
    pixels = _apply_orientation(_read_bands(dataset).transpose(1, 2, 0), orientation)
    valid_mask, nodata = None, dataset.nodata
    interpretations = [interpretation.name for interpretation in dataset.colorinterp]
    is_indexed = interpretations == ['palette'] and pixels.shape[2] == 1
    is_indexed = is_indexed and pixels.dtype == np.uint8
    if _has_mask_band(dataset) or (is_indexed and nodata is not None):
        valid_mask = _apply_orientation(dataset.read_masks(1) > 0, orientation)
    if is_indexed:
        palette = np.array(list(dataset.colormap(1).values()), np.uint8)[:, :3]
        pixels, nodata = palette[pixels[..., 0]], None

    profile = dict(driver=dataset.driver, dtype=dataset.dtypes[0], nodata=nodata)
    band_properties, band_tags = {}, []
    if pixels.shape[2] == dataset.count:
        band_properties = {name: getattr(dataset, name) for name in _BAND_PROPERTIES}
        band_tags = [_select_persistent_tags(dataset.tags(band)) for band in dataset.indexes]
    if dataset.driver == 'PNG':
        profile.update(write_metadata_as_text='YES')
    else:
        is_rgb = is_indexed or interpretations[:3] == ['red', 'green', 'blue']
        profile.update(
            _get_georeferencing(dataset),
            photometric='RGB' if is_rgb else 'MINISBLACK',
            interleave='band' if dataset.subdatasets else dataset.profile['interleave'],
            # Lossless, and such that the copy of an 8-bit raster is a raster too.
            compress='zstd' if _has_gdal_only_compression(dataset) else 'deflate',
            bigtiff='IF_SAFER',
        )
    encode = partial(
        _encode_with_gdal,
        profile=profile,
        band_properties=band_properties,
        band_tags=band_tags,
        valid_mask=valid_mask,
    )
    texts = zip(dataset.descriptions, dataset.units, band_tags, strict=False)
    return Raster(
        np.ascontiguousarray(pixels),
        path.suffix,
        encode,
        'int' in dataset.dtypes[0],
        _select_persistent_tags(dataset.tags()),
        nodata,
        valid_mask,
        alpha_bands=[band for band, name in enumerate(interpretations) if name == 'alpha'],
        scales=band_properties.get('scales', ()),
        offsets=band_properties.get('offsets', ()),
        descriptions=[' '.join([name or '', unit or '', *t.values()]) for name, unit, t in texts],
    )


def read_raster(path: Path) -> Raster:
    """Read a file for which :func:`read_raster_header` returns a header."""
    if is_mstar(path):
        return _read_mstar(path)
    with _open_dataset(path) as dataset:
        return _read_with_gdal(path, dataset)
