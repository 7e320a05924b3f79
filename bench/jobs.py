"""Runs the jobs of docs/recipes.md at full size, checks them, and draws that page's pictures."""

import argparse
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import job_files as files
import job_nets as nets
import numpy as np
import rasterio
from job_files import Pixels
from PIL import Image, ImageCms
from processes import DENOISER, ROOT, measure, output_of, peak_mib, serve
from rasterio.windows import Window

LIMIT = "--device-memory-limit=1GiB"
MOST_MIB = 2048
# Wider than the U-Net sees, and a multiple of its stride.
MARGIN = 256
# For the three classes, and last for no data.
PALETTE = np.array([[40, 90, 170], [50, 140, 70], [225, 190, 110], *[[0, 0, 0]] * 253], np.uint8)
Image.MAX_IMAGE_PIXELS = None


def require(holds: object, failure: str) -> None:
    if not holds:
        raise SystemExit(failure)


def run(model: Path, source: Path, result: Path, *flags: str) -> None:
    """Locally, and then through a server."""
    spill = f"--spill-dir={source.parent}"
    plan = json.loads(output_of("inspect", model, source, "--json", LIMIT, spill))
    seconds, peak = measure("infer", model, source, "-o", result, LIMIT, spill, *flags)
    print(f"{source.name}, {source.stat().st_size / 2**20:.0f} MiB: {plan['preprocessing']}")
    print(f"  local: {seconds:.0f} s (estimated {plan['estimated_seconds']:.0f}), {peak:.0f} MiB")
    served = result.with_stem("served")
    with serve(model, LIMIT, spill) as server:
        job = [model.name, source, "-o", served, "--url", server.url, *flags]
        seconds, client_peak = measure("infer", *job)
        server_peak = peak_mib(server.pid)
    print(f"  served: {seconds:.0f} s, {server_peak:.0f} MiB on the server, ", end="")
    print(f"{client_peak:.0f} MiB on the client", flush=True)
    require(served.read_bytes() == result.read_bytes(), "the two results differ")
    require(max(peak, server_peak, client_peak) < MOST_MIB, "it took too much memory")


def read(path: Path, window: Window | None = None, side: int | None = None) -> Any:
    """Through GDAL, as [rows, columns, bands]; with `side`, reduced to that height."""
    with rasterio.open(path) as file:
        shape = side and (side, round(side * file.width / file.height))
        return file.read(window=window, out_shape=shape).transpose(1, 2, 0)


def check_last_corner(net: Any, source: Path, white: float, mask: Path) -> None:
    with rasterio.open(source) as file:
        top, left = ((length - 2 * MARGIN) // 32 * 32 for length in file.shape)
        height, width = file.height - top, file.width - left
    window = Window(left, top, width, height)
    padded = np.pad(read(source, window), [(0, -height % 32), (0, -width % 32), (0, 0)], "reflect")
    scores = net(nets.as_batch(padded[None], white))[0, :, MARGIN:height, MARGIN:width].numpy()
    chosen = np.take_along_axis(scores, read(mask, window)[None, MARGIN:, MARGIN:, 0], 0)
    require((scores.max(0) - chosen).max() < 1e-3, "the mask is not PyTorch's")


def draw(name: str, *panels: Pixels) -> None:
    gap = np.full((len(panels[0]), 6, 3), 255, np.uint8)
    row = np.concatenate([part for panel in panels for part in (panel, gap)][:-1], 1)
    Image.fromarray(row).save(ROOT / "docs" / name, quality=85)


def scene(folder: Path) -> None:
    net = nets.segmenter(files.scene_part, 4, 4000)
    config = "any_size: true preprocess { value_range: RAW std: [4000] }"
    nets.export(net, 4, folder / "landcover", config)
    source, mask = folder / "scene.tif", folder / "mask.tif"
    files.save_scene(source)
    run(folder / "landcover", source, mask, "--argmax")
    check_last_corner(net, source, 4000, mask)
    with rasterio.open(mask) as file:
        place = file.crs.to_epsg(), file.transform, file.nodata
    require(place == (32633, files.SCENE_GRID, 255), "the mask is not where the scene is")
    edge = Window(4608, 1024, 300, 300)
    is_missing = (read(source, edge) == 0).all(2)
    require(
        is_missing.any() and np.array_equal(is_missing, read(mask, edge)[..., 0] == 255),
        "no-data is not marked",
    )
    false_colour = (read(source, side=300)[..., :0:-1] / 17).astype(np.uint8)
    draw("scene.jpg", false_colour, PALETTE[read(mask, side=300)[..., 0]])


def slide(folder: Path) -> None:
    net = nets.segmenter(files.slide_part, 3, 255)
    nets.export(net, 3, folder / "nuclei", "any_size: true")
    source, mask, part = folder / "slide.svs", folder / "mask.tif", folder / "part.tif"
    files.save_slide(source)
    run(folder / "nuclei", source, mask, "--argmax", "--pyramid")
    check_last_corner(net, source, 255, mask)
    job = ["infer", folder / "nuclei", source, "-o", part, "--argmax", LIMIT]
    left, top = 3011, 2007
    seconds, peak = measure(*job, f"--region={left},{top},2000,2000")
    region = read(part)
    unlike = np.count_nonzero(region != read(mask, Window(left, top, 2000, 2000)))
    print(f"  a region of 2000x2000: {seconds:.1f} s, {peak:.0f} MiB; ", end="")
    print(f"{unlike} pixels differ from the whole run's")
    require(len(np.unique(region)) > 1, "the region is blank, so it proves nothing")
    require(unlike < 40, "more than near ties differ")
    print("  level 1: {:.0f} s, {:.0f} MiB".format(*measure(*job, "--level=1")))
    near = Window(left, top, 240, 240)
    draw(
        "slide.jpg",
        read(source, side=240),
        PALETTE[read(mask, side=240)[..., 0]],
        read(source, near),
        PALETTE[read(mask, near)[..., 0]],
    )


def photograph(folder: Path) -> None:
    measure("infer", DENOISER, ROOT / "examples" / "noisy_cat.png", "-o", folder / "cat.png")
    cat = Image.open(folder / "cat.png")
    bgr = "any_size: true preprocess { bands: [2, 1, 0] } postprocess { bands: [2, 1, 0] }"
    nets.export(nets.upscaler(np.asarray(cat)), 3, folder / "upscale", bgr)
    small = np.asarray(cat.reduce(4))
    upright = np.pad(
        small, [(0, 6000 - small.shape[0]), (0, 4000 - small.shape[1]), (0, 0)], "wrap"
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    source, result = folder / "photo.jpg", folder / "large.jpg"
    Image.fromarray(np.rot90(upright)).save(source, quality=98, exif=exif, icc_profile=profile)
    run(folder / "upscale", source, result)
    large = Image.open(result)
    kept = large.size, large.getexif()[0x0112], large.info["icc_profile"]
    require(kept == ((16000, 24000), 1, profile), "it is not upright, or has lost its profile")
    enlarged = small.repeat(4, 0).repeat(4, 1)
    draw("photograph.jpg", enlarged, read(result, Window(0, 0, *enlarged.shape[1::-1])))


def main() -> None:
    jobs = {job.__name__: job for job in (scene, slide, photograph)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=list(jobs), help="all, if none is named")
    parser.add_argument("--folder", default="/var/tmp", help="for about 8 GiB of temporary files")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    for name in arguments.jobs or jobs:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            jobs[name](Path(folder))


if __name__ == "__main__":
    main()
