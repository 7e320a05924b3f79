"""`convserve infer` on files that it must not hold whole."""

import os
import pty
import re
import signal
import subprocess

import numpy as np
import pytest
import tifffile
from harness import BINARY, add_model, identity, saved, serve, wait_until
from image_jobs import inferring
from large_models import barrier_net, open_files_in, peak_mib, scene, skip_if_sanitized
from PIL import Image

Image.MAX_IMAGE_PIXELS = None
FLAGS = "--device-memory-limit", "16MiB", "--max-image-pixels", 1_000_000


def picture(height, width):
    rows, columns = np.ogrid[:height, :width]
    bands = np.broadcast_arrays(rows % 251, columns % 241, (rows // 3 + columns // 5) % 256)
    return np.stack(bands, -1, dtype=np.uint8, casting="unsafe")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    add_model(repository, "same", identity())
    add_model(
        repository, "small", identity(), image_pbtxt="preprocess { resize_shorter_side: 300 }"
    )
    add_model(repository, "barrier", barrier_net())
    return repository


@pytest.fixture(scope="module", params=["local", "remote"])
def infer(request, models):
    with inferring(request.param, models, *FLAGS) as run:
        yield run


WRITERS = {
    "a.png": lambda path, pixels: Image.fromarray(pixels).save(path),
    "a.jpg": lambda path, pixels: Image.fromarray(pixels).save(path),
    "plain.tif": lambda path, pixels: tifffile.imwrite(path, pixels),
    "strips.tif": lambda path, pixels: Image.fromarray(pixels).save(path, compression="tiff_lzw"),
    "big.tif": lambda path, pixels: tifffile.imwrite(path, pixels, tile=(256, 256), bigtiff=True),
    "planes.tif": lambda path, pixels: tifffile.imwrite(
        path, pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", tile=(64, 128)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_form_streams_past_the_pixel_limit(infer, tmp_path, name):
    pixels = picture(2100, 1901)
    WRITERS[name](tmp_path / name, pixels)
    infer("same", tmp_path / name, "-o", tmp_path / "out.png")
    want = np.asarray(Image.open(tmp_path / name)) if name == "a.jpg" else pixels
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), want)


def test_a_resize_in_blocks_has_no_seam(infer, tmp_path):
    original = Image.fromarray(picture(9000, 1500))
    original.save(tmp_path / "in.tif")
    infer("small", tmp_path / "in.tif", "-o", tmp_path / "out.png")
    want = np.asarray(original.resize((300, 1800), Image.Resampling.BILINEAR), int)
    assert np.abs(np.asarray(Image.open(tmp_path / "out.png")) - want).max() <= 1


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"exif": exif}


@pytest.mark.parametrize(
    ("kind", "options", "phrase"),
    [
        ("JPEG", {"progressive": True}, "progressive"),
        ("JPEG", turned(), "upright"),
        ("WEBP", {}, "WebP"),
    ],
)
def test_a_form_that_cannot_stream_keeps_to_the_pixel_limit(infer, tmp_path, kind, options, phrase):
    (tmp_path / "in").write_bytes(saved(Image.fromarray(picture(1200, 1000)), kind, **options))
    error = infer("same", tmp_path / "in", "-o", tmp_path / "out.png", status=1).stderr
    assert phrase in error and "--max-image-pixels" in error


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_near_its_end_leaves_no_result(infer, tmp_path, name):
    WRITERS[name](tmp_path / name, picture(2100, 1901))
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 9 // 10)
    assert (
        "cut short" in infer("same", tmp_path / name, "-o", tmp_path / "out.tif", status=1).stderr
    )
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_stray_bytes_deep_in_a_jpeg_lose_no_row(infer, tmp_path):
    clean = saved(Image.fromarray(picture(2100, 1901)), "JPEG", restart_marker_rows=1)
    marker = clean.index(b"\xff\xd3", len(clean) // 2)
    (tmp_path / "clean.jpg").write_bytes(clean)
    (tmp_path / "odd.jpg").write_bytes(clean[:marker] + b"stray bytes here" + clean[marker:])
    infer("same", tmp_path / "odd.jpg", "-o", tmp_path / "out.png")
    np.testing.assert_array_equal(
        Image.open(tmp_path / "out.png"), Image.open(tmp_path / "clean.jpg")
    )


@pytest.mark.parametrize(
    "store", [np.ascontiguousarray, np.asfortranarray, lambda x: x.astype(">f4")]
)
def test_a_tensor_in_any_layout(infer, tmp_path, store):
    x = scene(1100, 1303, batch=2)
    np.save(tmp_path / "x.npy", store(x))
    infer("same", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x, strict=True)


def test_neither_side_holds_the_image(models, tmp_path):
    """As float32 it is 1.1 GiB, and as a file 275 MiB."""
    pixels = np.tile(picture(1000, 4000), (24, 1, 1))
    tifffile.imwrite(tmp_path / "in.tif", pixels, tile=(256, 256))
    with serve(models, "--device-memory-limit", "16MiB") as server:
        arguments = ["infer", "same", tmp_path / "in.tif", "-o", tmp_path / "out.tif"]
        with subprocess.Popen([BINARY, *arguments, "--url", server.url]) as client:
            peaks = [0]
            wait_until(lambda: client.poll() is not None or peaks.append(peak_mib(client.pid)))
        assert client.returncode == 0
        server_peak = peak_mib(server.process.pid)
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert result.pages[0].is_tiled and np.array_equal(result.asarray(), pixels)
    skip_if_sanitized()
    assert max(peaks) < 150 and server_peak < 275


def test_a_terminal_shows_progress_and_a_signal_leaves_no_file(models, tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (1, 3, 100_000, 2000))
    del x
    ours, theirs = pty.openpty()
    arguments = ["infer", models / "barrier", tmp_path / "x.npy", "-o", tmp_path / "out" / "y.npy"]
    with subprocess.Popen(
        [BINARY, *arguments, "--device-memory-limit", "64MiB"], stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        while not re.search(rb"\[#* *\] +\d+%  \d+:\d\d left", shown):
            shown += os.read(ours, 1000)
        assert open_files_in(process.pid, tmp_path / "out")
        process.send_signal(signal.SIGKILL)
    os.close(ours)
    assert not list((tmp_path / "out").iterdir())
