import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from convserve_client import Client, ServerError
from harness import (
    ROOT,
    add_model,
    assert_close,
    classifier,
    identity,
    model,
    noise,
    onnxruntime_result,
    saved,
    serve,
)
from large_models import IMAGE, centring_net, local_net, scene
from numpy.lib.format import open_memmap
from PIL import Image

PAIR = f"({IMAGE} a, {IMAGE} b) => ({IMAGE} sum, {IMAGE} gap) {{ sum = Add(a, b) gap = Sub(a, b) }}"
RESHAPING_CONFIG = """
    input { name: "x" dims: [3, -1, -1] reshape { shape: [1, 3, -1, -1] } }
    output { name: "y" dims: [3, -1, -1] reshape { shape: [1, 3, -1, -1] } }"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    add_model(repository, "local", local_net())
    add_model(repository, "soft", local_net(), image_pbtxt="postprocess { activation: SOFTMAX }")
    add_model(repository, "centre", centring_net())
    add_model(repository, "pair", model(PAIR))
    add_model(repository, "nhwc", identity("n, h, w, 3"))
    add_model(repository, "reshaped", identity(), config_pbtxt=RESHAPING_CONFIG)
    add_model(repository, "labels", classifier(), labels_txt="\n".join("abcdefghij"))
    signal = "(float[n, 2, t] x) => (float[n, 4, u] y) { y = Conv<strides=[3]>(x, w) }"
    add_model(repository, "signal", model(signal, w=noise(4, 2, 9)))
    reshape = "(float[n] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
    add_model(repository, "reshape", model(reshape))
    flags = (
        "--device-memory-limit",
        "4MiB",
        "--devices",
        "cpu:0,cpu:1",
        "--shard-min-pixels",
        500_000,
    )
    with serve(repository, *flags) as running:
        running.repository = repository
        yield running


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


def picture(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("local", scene(9, 7)),
        ("local", scene(801, 903, batch=2)),
        ("local", scene(60, 70, batch=40)),
        ("local", scene(41, 60_000)),
        ("local", np.asfortranarray(scene(301, 403)).astype(">f4")),
        ("nhwc", noise(1, 700, 901, 3)),
        ("signal", noise(2, 2, 2_000_003)),
    ],
    ids=["whole", "sharded", "batch", "panels", "layout", "nhwc", "signal"],
)
def test_arrays(server, client, name, x):
    fractions = []
    y = client.infer(name, x, progress=fractions.append).output
    source = server.repository / name / "1" / "model.onnx"
    assert_close(y, onnxruntime_result(source, x=np.ascontiguousarray(x, "f4")))
    assert fractions[-1] == 1


def test_paths_and_memory_maps(client, tmp_path):
    x = scene(700, 900)
    np.save(tmp_path / "x.npy", x)
    want = onnxruntime_result(local_net(), x=x)
    assert_close(
        np.load(client.infer("local", tmp_path / "x.npy", tmp_path / "y.npy").output), want
    )
    target = open_memmap(tmp_path / "map.npy", "w+", np.float32, x.shape)
    assert (
        client.infer("local", np.load(tmp_path / "x.npy", mmap_mode="r"), target).output is target
    )
    assert_close(np.load(tmp_path / "map.npy"), want)


def test_an_input_that_is_read_twice_is_spooled(server, client):
    x = scene(3000, 2500)
    assert_close(
        client.infer("centre", x).output, x - x.mean((2, 3), "f8", keepdims=True).astype("f4")
    )
    assert server.metric("spill_bytes_total", model="centre") > 0


def test_several_inputs_and_outputs_of_either_kind(client, tmp_path):
    pixels, b = picture(1500, 1600), scene(1500, 1600)
    a = pixels.transpose(2, 0, 1)[None] / np.float32(255)
    inputs = {"b": b, "a": saved(Image.fromarray(pixels), "TIFF")}
    result = client.infer("pair", inputs, {"gap": tmp_path / "gap.npy", "sum": None})
    assert_close(result.outputs["sum"], a + b)
    assert_close(np.load(tmp_path / "gap.npy"), a - b)
    assert list(client.infer("pair", {"a": b, "b": b}, {"gap": None}).outputs) == ["gap"]
    with pytest.raises(ValueError, match="several outputs"):
        client.infer("pair", inputs, tmp_path / "both.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["gap.npy"]


def test_streamed_results_are_those_of_model_infer(server, client):
    file = saved(Image.fromarray(picture(900, 800)), "PNG")
    for name in ("local", "soft"):
        for form in ({}, {"argmax": True}, {"threshold": 0.3}):
            got = client.infer(name, file, **form).output
            np.testing.assert_array_equal(got, server.infer(name, file, **form), strict=True)
        for encoding in ("png", "jpeg", "tiff"):
            got = client.infer(name, file, encoding=encoding).output
            want = server.infer(name, file, encoding=encoding)[0]
            np.testing.assert_array_equal(Image.open(io.BytesIO(got)), Image.open(io.BytesIO(want)))


def test_classes_and_the_way_back_to_the_image(server, client):
    file = saved(Image.fromarray(picture(1600, 800)), "JPEG")
    result = client.infer("labels", file, classification=3)
    assert list(result.output[0]) == [
        entry.decode() for entry in server.infer("labels", file, classification=3)[0]
    ]
    assert (result.mapping["scale_x"], result.mapping["scale_y"]) == (100, 200)
    assert "resized to 8x8" in result.preprocessing and result.model_version == "1"


def test_reshapes_by_a_config_and_by_an_inputs_values(client):
    x = scene(500, 600)[0]
    np.testing.assert_array_equal(client.infer("reshaped", x).output, x, strict=True)
    inputs = {"x": noise(60_000), "shape": np.array([200, 300])}
    np.testing.assert_array_equal(
        client.infer("reshape", inputs).output, inputs["x"].reshape(200, 300)
    )


def test_a_failure_leaves_no_file_and_spoils_no_older_one(client, tmp_path):
    file = saved(Image.fromarray(picture(2000, 1500)), "PNG")
    (tmp_path / "y.tif").write_text("older")
    with pytest.raises(ServerError, match="cut short") as caught:
        client.infer("local", file[: len(file) * 9 // 10], tmp_path / "y.tif")
    assert caught.value.code == "INVALID_ARGUMENT"
    with pytest.raises(ZeroDivisionError):
        client.infer("local", file, tmp_path / "y.npy", progress=lambda done: 1 / (done < 0.5))
    with pytest.raises(ValueError, match="its array is"):
        client.infer("local", file, np.empty((1, 3, 5, 5), np.float32))
    with pytest.raises(ValueError, match="overwrite"):
        client.infer("local", tmp_path / "y.tif", tmp_path / "y.tif")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_it_installs_with_pip(tmp_path):
    shutil.copytree(ROOT / "clients" / "python", tmp_path / "source")
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, *install, tmp_path / "source"], check=True)
    check = "import convserve_client as c; c.Client().close(); print(c.__file__)"
    found = subprocess.check_output([sys.executable, "-c", check], cwd=tmp_path / "site", text=True)
    assert found.startswith(str(tmp_path / "site"))


def test_a_result_reaches_the_disk_before_its_name_does(client, tmp_path, monkeypatch):
    result, synced = tmp_path / "made" / "y.npy", []

    def fsync(descriptor):
        synced.append((Path(f"/proc/self/fd/{descriptor}").resolve().suffix, result.exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    client.infer("local", noise(1, 3, 8, 8), result)
    assert synced == [("", False), (".partial", False), ("", True)]


def test_the_location_is_kept_only_when_asked_for(client):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[1] = "N"
    file = saved(Image.new("RGB", (8, 8)), "JPEG", exif=exif)
    for keeps in (False, True):
        result = client.infer("nhwc", file, encoding="jpeg", keep_location=keeps).output
        assert bool(Image.open(io.BytesIO(result)).getexif().get_ifd(0x8825)) == keeps


def test_a_palette_gives_a_mask_a_colour_table(client: Client) -> None:
    x = noise(1, 3, 40, 50)
    plain, coloured = (
        Image.open(io.BytesIO(client.infer("local", x, encoding="png", argmax=True, **form).output))
        for form in ({}, {"palette": True})
    )
    assert (plain.mode, coloured.mode) == ("L", "P")
    np.testing.assert_array_equal(coloured, plain)
    assert len(coloured.convert("RGB").getcolors()) == len(plain.getcolors()) > 1
