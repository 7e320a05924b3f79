"""What a result shows beside the model's values: the input's alpha, and colours for classes."""

import io
import os
import pty
import subprocess

import numpy as np
import pytest
import tifffile
from harness import BINARY, add_model, assert_refused, identity, model, saved, serve
from image_files import pixels
from image_jobs import inferring
from PIL import Image

DOUBLE = "(float[n,{0},h,w] x) => (float[n,{0},a,b] y) {{ y = Resize(x, , s) }}"
MATTE = "(float[n,3,h,w] x) => (float[n,1,h,w] y) { y = ReduceMax<axes=[1]>(x) }"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for channels in (1, 3):
        add_model(
            folder, f"double{channels}", model(DOUBLE.format(channels), s=np.float32([1, 1, 2, 2]))
        )
    add_model(folder, "matte", model(MATTE))
    add_model(folder, "same", identity("n, c, h, w"))
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository) as running:
        yield running


def result(server, name, x, **parameters):
    return Image.open(io.BytesIO(server.infer(name, x, **parameters)[0]))


def doubled_alpha(picture):
    return picture.getchannel("A").resize((2 * picture.width, 2 * picture.height), Image.BILINEAR)


@pytest.mark.parametrize("encoding", ["png", "tiff"])
@pytest.mark.parametrize(
    ("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGBA", "JPEG2000")]
)
def test_an_upscaled_picture_keeps_its_transparency(server, mode, kind, encoding):
    picture = Image.fromarray(pixels(13, 17, 4)).convert(mode)
    file = saved(picture, kind, lossless=True, exact=True)
    got = result(server, f"double{len(mode) - 1}", file, encoding=encoding)
    assert got.mode == mode
    np.testing.assert_allclose(got.getchannel("A"), np.float32(doubled_alpha(picture)), atol=1)
    np.testing.assert_array_equal(np.asarray(got)[::2, ::2, :-1], np.asarray(picture)[..., :-1])


@pytest.mark.parametrize("place", ["local", "remote"])
def test_transparency_in_a_split_run_and_a_region(repository, tmp_path, place):
    picture = Image.fromarray(pixels(900, 1100, 4))
    picture.save(tmp_path / "in.png", compress_level=1)
    with inferring(place, repository, "--device-memory-limit", "4MiB") as infer:
        infer("double3", tmp_path / "in.png", "-o", tmp_path / "all.tif")
        infer("double3", tmp_path / "in.png", "-o", tmp_path / "part.tif", "--region", "9,70,30,40")
    whole = tifffile.imread(tmp_path / "all.tif")
    np.testing.assert_allclose(whole[..., 3], np.float32(doubled_alpha(picture)), atol=1)
    part = tifffile.imread(tmp_path / "part.tif")
    np.testing.assert_array_equal(part[1:-1, 1:-1], whole[141:219, 19:77])


def test_a_mask_a_matte_and_a_jpeg_gain_no_alpha(server):
    file = saved(Image.fromarray(pixels(13, 17, 4)), "PNG")
    assert result(server, "double3", file, encoding="png", argmax=True).mode == "L"
    assert result(server, "matte", file, encoding="png").mode == "L"
    assert result(server, "double3", file, encoding="jpeg").mode == "RGB"


@pytest.mark.parametrize("encoding", ["png", "tiff"])
def test_a_palette_keeps_the_classes_and_tells_them_apart(server, encoding):
    scores = np.eye(60, dtype=np.float32).reshape(1, 60, 6, 10)
    mask = result(server, "same", scores, encoding=encoding, argmax=True, palette=True)
    np.testing.assert_array_equal(np.asarray(mask).ravel(), np.arange(60))
    colours = np.asarray(mask.convert("RGB")).reshape(60, 3).astype(int)
    distances = np.abs(colours[:, None] - colours).sum(2)[np.triu_indices(60, 1)]
    assert distances.min() >= 20 and colours[1:].max(1).min() >= 128


def test_a_palette_for_many_classes_needs_a_tiff(server):
    scores = np.eye(300, dtype=np.float32).reshape(1, 300, 15, 20)
    parameters = {"argmax": True, "palette": True}
    file = server.infer("same", scores, encoding="tiff", **parameters)[0]
    with tifffile.TiffFile(io.BytesIO(file)) as tiff:
        np.testing.assert_array_equal(tiff.asarray().ravel(), np.arange(300))
        assert tiff.pages[0].colormap[:, 299].any()
    assert_refused(
        lambda: server.infer("same", scores, encoding="png", **parameters),
        "INVALID_ARGUMENT",
        "256",
    )


@pytest.mark.parametrize("parameters", [{"encoding": "png"}, {"argmax": True}], ids=str)
def test_a_palette_is_only_for_an_encoded_mask(server, parameters):
    x = np.zeros((1, 3, 2, 2), np.float32)
    assert_refused(
        lambda: server.infer("same", x, palette=True, **parameters), "INVALID_ARGUMENT", "palette"
    )


@pytest.mark.parametrize(
    ("flags", "to_terminal", "is_mentioned"),
    [
        (["--argmax"], True, True),
        (["--argmax"], False, False),
        (["--argmax", "--palette"], True, False),
        ([], True, False),
    ],
)
def test_a_terminal_user_is_told_of_the_palette(
    repository, tmp_path, flags, to_terminal, is_mentioned
):
    Image.fromarray(pixels(5, 7, 3)).save(tmp_path / "in.png")
    reader, writer = pty.openpty() if to_terminal else os.pipe()
    job = [BINARY, "infer", repository / "same", "in.png", "-o", "out.png", *flags]
    subprocess.run(job, stderr=writer, cwd=tmp_path, check=True)
    os.write(writer, b"\0")
    said = b""
    while not said.endswith(b"\0"):
        said += os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    assert (b"--palette" in said) == is_mentioned
    assert (Image.open(tmp_path / "out.png").mode == "P") == ("--palette" in flags)
