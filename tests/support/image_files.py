"""Image files in memory, written by other libraries."""

import io
import struct

import numpy as np
import rasterio
import tifffile
from rasterio.transform import Affine

NORTH_UP = Affine(10, 0, 500_000, 0, -10, 4_600_000)


def pixels(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def tiff_file(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def write_geotiff(path, values, tags=None, mask=None, **profile):
    """`values` is [channels, rows, columns]."""
    count, height, width = values.shape
    if not {"gcps", "rpcs"} & set(profile):
        profile = {"crs": "EPSG:32633", "transform": NORTH_UP, **profile}
    driver = profile.pop("driver", "GTiff")
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=values.dtype, **profile
    ) as file:
        file.update_tags(**(tags or {}))
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
    return path


def with_tag(file, name, value):
    """The TIFF, with another value in one of its first page's tags."""
    buffer = io.BytesIO(file)
    with tifffile.TiffFile(buffer) as tiff:
        tiff.pages[0].tags[name].overwrite(value)
    return buffer.getvalue()


def cut_before_directory(file, page):
    with tifffile.TiffFile(io.BytesIO(file)) as tiff:
        return file[: tiff.pages[page].offset + struct.calcsize("H")]


def opened(file):
    return rasterio.open(io.BytesIO(file))


def hole(height=40, width=50):
    where = np.zeros((height, width), bool)
    where[7:21, 9:33] = True
    return where
