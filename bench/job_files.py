"""Made-up images at the sizes of real ones, any part of which can be drawn by itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import tifffile
from numpy.typing import NDArray
from rasterio.transform import Affine
from rasterio.windows import Window

SCENE_SIDE = 30000
SCENE_GRID = Affine(3, 0, 450_000, 0, -3, 5_300_000)
# Blue, green, red and near-infrared of water, forest and bare ground.
REFLECTANCES = np.array(
    [[700, 600, 400, 200], [300, 600, 400, 3600], [1300, 1600, 1900, 2500]], np.uint16
)
SLIDE_HEIGHT, SLIDE_WIDTH = 35907, 48211
# Glass, tissue and nuclei.
STAINS = np.array([[232, 230, 234], [214, 140, 180], [90, 50, 135]], np.uint8)
TEXTURE_SIDE = 2048

Pixels = NDArray[Any]


def smooth_noise(seed: int, grain: float) -> Pixels:
    """Repeats at its edges, and has a deviation of 1. `grain` is about the size of its blobs."""
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(TEXTURE_SIDE), np.fft.fftfreq(TEXTURE_SIDE)))
    white = np.random.default_rng(seed).standard_normal((TEXTURE_SIDE, TEXTURE_SIDE))
    field = np.fft.irfft2(np.fft.rfft2(white) / (1 + (frequency * grain) ** 2) ** 1.5)
    return np.asarray(field / field.std(), np.float32)


COARSE, FINE = smooth_noise(0, 500), smooth_noise(1, 45)
GRAIN = np.random.default_rng(2).integers(0, 16, (TEXTURE_SIDE, TEXTURE_SIDE, 4), np.uint8)


def sample(texture: Pixels, rows: Pixels, columns: Pixels) -> Pixels:
    return np.asarray(texture.take(rows % TEXTURE_SIDE, 0).take(columns % TEXTURE_SIDE, 1))


def scene_part(rows: Pixels, columns: Pixels) -> tuple[Pixels, Pixels]:
    """The pixels, which are 0 outside a tilted swath, and their classes."""
    height = sample(COARSE, rows // 15, columns // 15) + sample(FINE, rows, columns) / 6
    classes = (height > -0.6).astype(np.uint8) + (height > 0.7)
    pixels = REFLECTANCES[classes] + 40 * sample(GRAIN, rows, columns).astype(np.uint16)
    pixels[columns + rows[:, None] // 6 < SCENE_SIDE // 6] = 0
    return pixels, classes


def slide_part(rows: Pixels, columns: Pixels) -> tuple[Pixels, Pixels]:
    is_tissue = sample(COARSE, rows // 24, columns // 24) > -0.4
    classes = is_tissue * (1 + (sample(FINE, rows, columns) > 1.1).astype(np.uint8))
    return STAINS[classes] + sample(GRAIN, rows, columns)[..., :3], classes


def save_scene(path: Path) -> None:
    side, tile = SCENE_SIDE, 512
    layout = {
        "tiled": True,
        "blockxsize": tile,
        "blockysize": tile,
        "compress": "zstd",
        "zstd_level": 1,
        "bigtiff": "yes",
    }
    with rasterio.open(
        path, "w", "GTiff", side, side, 4, "EPSG:32633", SCENE_GRID, "uint16", 0, **layout
    ) as file:
        for top in range(0, side, tile):
            pixels = scene_part(np.arange(top, min(top + tile, side)), np.arange(side))[0]
            file.write(pixels.transpose(2, 0, 1), window=Window(0, top, side, len(pixels)))


def save_slide(path: Path) -> None:
    """In Aperio's format, with levels of a quarter and a sixteenth."""
    tile = 240

    def tiles(step: int) -> Iterator[Pixels]:
        for top in range(0, SLIDE_HEIGHT // step, tile):
            rows = np.arange(top, top + tile) * step
            strip = slide_part(rows, np.arange(SLIDE_WIDTH // step) * step)[0]
            yield from (strip[:, left : left + tile] for left in range(0, strip.shape[1], tile))

    heading = f"Aperio Image Library v12\n{SLIDE_WIDTH}x{SLIDE_HEIGHT}|AppMag = 40|MPP = 0.25"
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in (1, 4, 16):
            shape = (SLIDE_HEIGHT // step, SLIDE_WIDTH // step, 3)
            file.write(
                tiles(step),
                shape=shape,
                dtype=np.uint8,
                tile=(tile, tile),
                compression="jpeg",
                compressionargs={"level": 75},
                description=heading,
                metadata=None,
            )
