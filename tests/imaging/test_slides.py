"""Pyramids and scanners' slides, written by tifffile."""

import json
import subprocess

import numpy as np
import pytest
import rasterio
import tifffile
from convserve_client import Client
from harness import (
    BINARY,
    add_model,
    assert_close,
    assert_refused,
    classifier,
    command,
    identity,
    saved,
    serve,
)
from image_jobs import inferring, padded_result, planes, save_svs, unet
from large_models import barrier_net
from PIL import Image

NETS = {up: unet(3, 3, None, up) for up in ("scales", "corners")}
PIXELS = np.random.default_rng(0).integers(0, 256, (701, 903, 3), np.uint8)
LEVELS = [PIXELS, PIXELS[::2, ::2], PIXELS[::4, ::4]]


def save_pyramid(path, form="pages"):
    """Half a micrometre a pixel."""
    options = {"tile": (128, 128), "compression": "zlib", "metadata": None}
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        subifds = 2 if form == "subdirectories" else None
        file.write(PIXELS, subifds=subifds, resolution=(2e4, 2e4), resolutionunit=3, **options)
        for level in LEVELS[1:]:
            file.write(level, subfiletype=1, **options)
        file.write(PIXELS[:50, :200], description="label", metadata=None)
    return path


def micrometres(page):
    assert page.resolutionunit == 3
    return 1e4 / page.resolution[0]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for name, net in NETS.items():
        add_model(folder, name, net)
    add_model(folder, "same", identity())
    add_model(folder, "four_bands", identity("n, 4, h, w"))
    add_model(folder, "barrier", barrier_net())
    add_model(folder, "classifier", classifier("n, 3, h, w"))
    add_model(folder, "resized", identity(), image_pbtxt="preprocess { resize_shorter_side: 99 }")
    return folder


@pytest.fixture(scope="module", params=["local", "remote"])
def infer(request, repository):
    with inferring(request.param, repository, "--device-memory-limit", "16MiB") as run:
        yield run


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return save_pyramid(tmp_path_factory.mktemp("files") / "slide.tif")


@pytest.mark.parametrize("form", ["pages", "subdirectories"])
@pytest.mark.parametrize("level", [0, 2])
def test_a_level_is_picked_and_reported(infer, tmp_path, form, level):
    source = save_pyramid(tmp_path / "in.tif", form)
    said = infer("same", source, "-o", tmp_path / "out.tif", "--level", level).stderr
    assert f"level {level} of 0 to 2" in said and "µm a pixel" in said
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        np.testing.assert_array_equal(file.asarray(), LEVELS[level])
        assert micrometres(file.pages[0]) == pytest.approx(0.5 * 903 / LEVELS[level].shape[1])


def test_a_level_that_is_not_there(infer, slide, tmp_path):
    error = infer("same", slide, "-o", tmp_path / "y.tif", "--level", 3, status=1).stderr
    assert "no level 3" in error and "2 is 226x176" in error
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([PIXELS] * 2), tile=(64, 64))
    Image.fromarray(PIXELS).save(tmp_path / "plain.png")
    for name in ("stack.tif", "plain.png"):
        done = infer("same", tmp_path / name, "-o", tmp_path / "y.tif", "--level", 1, status=1)
        assert "not a pyramid" in done.stderr


def test_an_aperio_slide(infer, tmp_path):
    source = save_svs(tmp_path / "slide.svs")
    for level, page, flags in [(0, 0, ()), (1, 2, ("--region", "20,30,250,150"))]:
        said = infer("same", source, "-o", tmp_path / "out.tif", "--level", level, *flags).stderr
        assert f"level {level} of 0 to 1" in said
        want = tifffile.imread(source, key=page)
        with tifffile.TiffFile(tmp_path / "out.tif") as file:
            got = file.asarray().astype(int)
            assert np.abs(got - (want[30:180, 20:270] if flags else want)).max() <= 1
            assert micrometres(file.pages[0]) == pytest.approx(0.25 * 4**level)


def test_a_damaged_slide_is_an_error(infer, tmp_path):
    content = bytearray(save_svs(tmp_path / "slide.svs").read_bytes())
    start = tifffile.TiffFile(tmp_path / "slide.svs").pages[0].dataoffsets[9]
    content[start : start + 600] = bytes(600)
    (tmp_path / "slide.svs").write_bytes(content)
    done = infer("same", tmp_path / "slide.svs", "-o", tmp_path / "y.tif", status=1)
    assert "damaged" in done.stderr and not (tmp_path / "y.tif").exists()


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(
    "region", [(333, 217, 150, 99), (0, 0, 9, 1), (902, 600, 1, 101), (0, 0, 903, 701)]
)
def test_a_region_has_the_whole_runs_pixels(infer, slide, tmp_path, name, region):
    x, y, width, height = region
    infer(name, slide, "-o", tmp_path / "y.npy", "--region", ",".join(map(str, region)))
    whole = padded_result(NETS[name], planes(PIXELS, 255), 8)
    want = whole[..., y : y + height, x : x + width]
    # ONNX Runtime works out align_corners' positions in float32.
    np.testing.assert_allclose(
        np.load(tmp_path / "y.npy"), want, atol=2e-4 * np.abs(whole).max(), strict=True
    )


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("region", ["400,300,50,50", "400,300,1,1"])
def test_a_region_costs_a_fraction(repository, slide, name, region):
    report = json.loads(
        command("inspect", repository / name, slide, "--json", "--region", region).stdout
    )
    assert report["work_ratio"] < 0.03
    assert np.prod(report["inputs"][0]["shape"][2:]) < 0.06 * PIXELS[..., 0].size


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("TIFF", {}), ("JPEG", {}), ("WEBP", {"lossless": True})]
)
def test_a_region_of_a_file_without_tiles(infer, tmp_path, kind, options):
    (tmp_path / "in").write_bytes(saved(Image.fromarray(PIXELS), kind, **options))
    infer("same", tmp_path / "in", "-o", tmp_path / "out.png", "--region", "500,400,77,55")
    want = np.asarray(Image.open(tmp_path / "in"))[400:455, 500:577]
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), want)


def test_a_barrier_makes_a_region_read_everything_and_says_so(infer, slide, tmp_path):
    infer("barrier", slide, "-o", tmp_path / "whole.npy")
    said = infer("barrier", slide, "-o", tmp_path / "y.npy", "--region", "8,16,64,32").stderr
    assert "depends on the whole image" in said
    assert_close(np.load(tmp_path / "y.npy"), np.load(tmp_path / "whole.npy")[..., 16:48, 8:72])


@pytest.mark.parametrize(
    ("name", "region", "status", "phrase"),
    [
        ("same", "900,0,4,4", 1, "does not lie in the image, which is 903x701"),
        ("same", f"{2**63 - 1},0,4,4", 1, "does not lie"),
        ("same", "1,2,3", 2, "X,Y,W,H"),
        ("same", "1,2,0,4", 2, "X,Y,W,H"),
        ("resized", "1,2,3,4", 1, "resizing"),
        ("classifier", "1,2,3,4", 1, "image-shaped output"),
    ],
)
def test_regions_that_cannot_be_had(infer, slide, tmp_path, name, region, status, phrase):
    done = infer(name, slide, "-o", tmp_path / "y.npy", "--region", region, status=status)
    assert phrase in done.stderr


def test_level_and_region_from_both_python_clients(repository, slide):
    want = planes(LEVELS[1][20:70, 10:50], 255)
    with serve(repository) as server, Client(server.url) as client:
        reply = server.request(
            "same", slide.read_bytes(), image_level=1, image_region="10,20,40,50"
        )
        assert_close(reply.as_numpy("y"), want)
        assert reply.get_response().parameters["offset_y"].double_param == 20
        result = client.infer("same", slide, level=1, region=(10, 20, 40, 50))
        assert_close(result.output, want)
        assert result.mapping["offset_x"] == 10
        assert_refused(
            lambda: server.infer("same", want, image_region="0,0,1,1"),
            "INVALID_ARGUMENT",
            "encoded image",
        )


def test_a_pyramidal_result(infer, slide, tmp_path):
    infer("same", slide, "-o", tmp_path / "mask.tif", "--argmax", "--pyramid")
    with tifffile.TiffFile(tmp_path / "mask.tif") as file:
        assert [page.shape for page in file.pages] == [(701, 903), (351, 452), (176, 226)]
        assert all(page.is_tiled for page in file.pages) and file.series[0].is_pyramidal
        np.testing.assert_array_equal(file.pages[2].asarray(), PIXELS.argmax(2)[::4, ::4])
        assert micrometres(file.pages[1]) == pytest.approx(1, 0.01)
    with (
        pytest.warns(rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(tmp_path / "mask.tif") as file,
    ):
        assert file.overviews(1) == [2, 4]

    infer("same", slide, "-o", tmp_path / "picture.tif", "--pyramid")
    want = np.asarray(Image.fromarray(PIXELS).reduce(2))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "picture.tif", key=1), want)
    assert "tiff" in infer("same", slide, "-o", tmp_path / "y.png", "--pyramid", status=1).stderr


def test_a_pyramids_levels_and_label_are_not_pages(infer, tmp_path):
    result = tmp_path / "y.tif"
    assert "pages" not in infer("same", save_pyramid(tmp_path / "one.tif"), "-o", result).stderr
    np.testing.assert_array_equal(tifffile.imread(result), PIXELS)


def test_a_large_result_is_a_tiled_compressed_bigtiff(infer, tmp_path):
    pixels = np.broadcast_to(np.arange(5000, dtype=np.uint8)[:, None], (4600, 5000, 3))
    tifffile.imwrite(
        tmp_path / "in.tif",
        pixels,
        tile=(512, 512),
        compression="zstd",
        resolution=(4e4, 4e4),
        resolutionunit=3,
    )
    infer("same", tmp_path / "in.tif", "-o", tmp_path / "out.tif", "--pyramid")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        page = file.pages[0]
        assert file.is_bigtiff and page.is_tiled and page.compression == 8 and len(file.pages) == 6
        assert micrometres(page) == pytest.approx(0.25)
        np.testing.assert_array_equal(page.asarray(), pixels)


def test_a_result_without_room_is_refused_at_the_start(repository, slide, tmp_path):
    # Not with preexec_fn, since gRPC's threads in this process can abort a plain fork of it.
    limited = ["bash", "-c", 'ulimit -f 1024 && exec "$@"', "bash"]
    done = subprocess.run(
        [*limited, BINARY, "infer", repository / "same", slide, "-o", tmp_path / "y.npy"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "takes 7.2 MiB, but there is room for 1.0 MiB" in done.stderr
