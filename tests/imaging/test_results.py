"""Which output gets which treatment, in every rank and layout that can be written."""

import io

import numpy as np
import onnx
import pytest
import rasterio
import tifffile
from harness import add_model, assert_refused, command, identity, model, noise, saved, serve, tensor
from PIL import Image

TO_LAST, TO_FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"
TWO = model(
    """(float[n, 3, h, w] x) => (float[n, 3, h, w] y, float[n, 3] box) {
      y = Identity(x) box = ReduceMean<axes=[2,3], keepdims=0>(x)
    }"""
)
PLANE = model(
    "(float[n, 3, h, w] x) => (float[n, h, w] y) { y = ReduceMean<axes=[1], keepdims=0>(x) }"
)


def on_a_volume(nodes, result):
    """Every second voxel of a volume whose sizes say nothing of its layout, and then the nodes."""
    return model(
        f"(float[1, 8, 6, 8, 4] x) => ({result} y) {{ c = Conv<strides=[2,2,2]>(x, w) {nodes} }}",
        w=np.eye(3, 8, dtype=np.float32)[..., None, None, None],
        first=np.int64(0),
        same=[1, 3, 3, 4, 2],
    )


MODELS = {
    "own_argmax": on_a_volume("y = ArgMax<axis=1, keepdims=0>(c)", "int64[1, 3, 4, 2]"),
    "one_channel": on_a_volume("y = Gather<axis=1>(c, first)", "float[1, 3, 4, 2]"),
    "over_time": on_a_volume("y = ReduceMax<axes=[2], keepdims=0>(c)", "float[1, 3, 4, 2]"),
    "reshaped": on_a_volume("y = Reshape(c, same)", "float[1, 3, 3, 4, 2]"),
    "any": identity("n, c, h, w"),
    "volume": identity("n, c, d, h, w"),
    "volume_last": identity("n, d, h, w, 3"),
    "volume_classes": model(
        "(float[n, 3, d, h, w] x) => (int64[n, d, h, w] y) { y = ArgMax<axis=1, keepdims=0>(x) }"
    ),
    "to_last": model(f"(float[n, 3, h, w] x) => (float[n, h, w, 3] y) {{ y = {TO_LAST}(x) }}"),
    "to_first": model(f"(float[n, h, w, 3] x) => (float[n, 3, h, w] y) {{ y = {TO_FIRST}(x) }}"),
    # Its sizes say nothing of its layout.
    "cube_to_last": model(
        f"""(float[1, 3, 3, 3] x) => (float[1, 3, 3, 3] y) {{
          c = Conv(x, w) t = {TO_LAST}(c) y = Relu(t)
        }}""",
        w=np.eye(3, dtype=np.float32)[..., None, None],
    ),
}
POSTPROCESS = {
    "unnamed": "postprocess { activation: SOFTMAX }",
    "unnamed_threshold": "postprocess { threshold: 0.5 }",
    "named": 'postprocess { output: "y" activation: SOFTMAX }',
    "each": 'postprocess { activation: SOFTMAX } postprocess { output: "box" threshold: 0.5 }',
    "argmax": "postprocess { argmax: true }",
    "twice": 'postprocess { output: "y" } postprocess { output: "y" }',
    "unknown": 'postprocess { output: "z" }',
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for name, source in MODELS.items():
        add_model(repository, name, source)
    for name, config in POSTPROCESS.items():
        add_model(repository, name, TWO, image_pbtxt=config)
    with serve(repository) as running:
        yield running


def as_tiff(server, name, x, **parameters):
    return tifffile.imread(io.BytesIO(server.infer(name, x, encoding="tiff", **parameters)[0]))


def levels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(("classes", "no_data"), [(3, 255), (255, 255), (300, 65535)])
def test_a_pixel_with_a_nan_for_a_score_has_no_class(server, classes, no_data):
    x = noise(1, classes, 4, 5)
    x[0, :, 0, 0] = x[0, 0, 1, 1] = x[0, -1, 2, 2] = np.nan
    want = np.where(np.isnan(x).any(1), no_data, x.argmax(1))
    np.testing.assert_array_equal(server.infer("any", x, argmax=True), want)
    file = server.infer("any", x, argmax=True, encoding="tiff")[0]
    with tifffile.TiffFile(io.BytesIO(file)) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), want[0])
        assert tiff.pages[0].nodata == no_data
    np.testing.assert_array_equal(
        server.infer("any", x, threshold=0.0), np.where(np.isnan(x), 255, x > 0)
    )


def test_a_nan_is_refused_where_every_value_is_a_class(server):
    x = noise(1, 256, 2, 2)
    file = server.infer("any", x, argmax=True, encoding="tiff")[0]
    assert "GDAL_NODATA" not in tifffile.TiffFile(io.BytesIO(file)).pages[0].tags
    x[0, 0, 0, 0] = np.nan
    assert_refused(lambda: server.infer("any", x, argmax=True), "INVALID_ARGUMENT", "NaN", "256")


# The last is encoded in several blocks of slices.
@pytest.mark.parametrize("size", [(2, 6, 5), (3, 6, 5), (4, 6, 5), (41, 100, 90)])
def test_a_volume_is_a_stack_of_pages(server, size):
    voxels = levels(*size, 3)
    last = voxels[None] / np.float32(255)
    first = np.moveaxis(last, -1, 1).copy()
    for name, x in (("volume", first), ("volume_last", last)):
        np.testing.assert_array_equal(as_tiff(server, name, x), voxels)
        np.testing.assert_array_equal(as_tiff(server, name, x, argmax=True), voxels.argmax(-1))
        np.testing.assert_array_equal(server.infer(name, x, argmax=True)[0], voxels.argmax(-1))
    above = as_tiff(server, "volume", first[:, :1].copy(), threshold=0.5)
    np.testing.assert_array_equal(above, voxels[..., 0] > 127)
    np.testing.assert_array_equal(as_tiff(server, "volume_classes", first), voxels.argmax(-1))


@pytest.mark.parametrize(
    ("name", "parameters", "phrase"),
    [
        ("volume", {"encoding": "png", "argmax": True}, "tiff"),
        ("volume", {"encoding": "jpeg"}, "tiff"),
        ("volume", {"encoding": "tiff", "argmax": True, "pyramid": True}, "pyramid"),
        ("volume_classes", {"argmax": True}, "no channel axis"),
    ],
)
def test_what_a_volume_cannot_become(server, name, parameters, phrase):
    x = noise(1, 3, 3, 4, 5)
    assert_refused(lambda: server.infer(name, x, **parameters), "INVALID_ARGUMENT", phrase)


def test_the_layers_say_which_axis_a_result_has_lost(server):
    x = levels(1, 8, 6, 8, 4) / np.float32(255)
    c = x[0, :3, ::2, ::2, ::2]
    np.testing.assert_array_equal(as_tiff(server, "own_argmax", x), c.argmax(0))
    np.testing.assert_array_equal(as_tiff(server, "one_channel", x), np.round(c[0] * 255))
    np.testing.assert_array_equal(as_tiff(server, "over_time", x, argmax=True), c.max(1).argmax(0))
    np.testing.assert_array_equal(as_tiff(server, "reshaped", x, argmax=True), c.argmax(0))


def test_a_volume_that_is_split_is_written_in_order(tmp_path):
    x = noise(1, 2, 70, 64, 64)
    onnx.save(identity("n, 2, d, h, w"), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", x)
    flags = ["--argmax", "--device-memory-limit", "1MiB"]
    command("infer", "net.onnx", "x.npy", "-o", "mask.tif", *flags, cwd=tmp_path)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "mask.tif"), x[0].argmax(0))


@pytest.mark.parametrize(
    ("name", "size"), [("to_last", (7, 9)), ("to_first", (7, 9)), ("cube_to_last", (3, 3))]
)
def test_an_output_need_not_have_the_inputs_layout(server, name, size):
    pixels = levels(*size, 3)
    file = saved(Image.fromarray(pixels), "PNG")
    np.testing.assert_array_equal(as_tiff(server, name, file), pixels)
    np.testing.assert_array_equal(server.infer(name, file, argmax=True)[0], pixels.argmax(-1))


def test_postprocess_is_for_the_output_that_it_names(server):
    inputs = [tensor("x", saved(Image.new("RGB", (4, 4), (255, 0, 51)), "PNG"))]
    named, each, argmax = (server.client.infer(n, inputs) for n in ("named", "each", "argmax"))
    softmax = np.exp([1, 0, 0.2]) / np.exp([1, 0, 0.2]).sum()
    for reply in (named, each):
        np.testing.assert_allclose(reply.as_numpy("y")[0, :, 0, 0], softmax, rtol=1e-5)
    for reply in (named, argmax):
        np.testing.assert_allclose(reply.as_numpy("box"), [[1, 0, 0.2]], rtol=1e-5)
    assert each.as_numpy("box").tolist() == [[1, 0, 0]]
    assert argmax.as_numpy("y").shape == (1, 4, 4)


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("unnamed", "any of the outputs 'y', 'box'; add `output: \"NAME\"`"),
        ("unnamed_threshold", "any of the outputs"),
        ("twice", "two postprocess blocks"),
        ("unknown", "no output 'z'"),
    ],
)
def test_an_ambiguous_postprocess_is_refused(server, name, phrase):
    assert phrase in server.index()[name].reason


@pytest.mark.parametrize(
    ("source", "flags", "other"), [(identity(), ["--argmax"], "c.png"), (PLANE, [], "c.npy")]
)
def test_a_folder_of_results_keeps_the_scenes_coordinates(tmp_path, source, flags, other):
    onnx.save(source, tmp_path / "net.onnx")
    grid = rasterio.transform.from_origin(5e5, 4e6, 10, 10)
    for name in ("a.tif", "b.gtiff"):
        with rasterio.open(
            tmp_path / name, "w", "GTiff", 8, 8, 3, "EPSG:32633", grid, "uint8"
        ) as file:
            file.write(levels(3, 8, 8))
    Image.new("RGB", (8, 8)).save(tmp_path / "c.jpg")
    command("infer", "net.onnx", "a.tif", "b.gtiff", "c.jpg", *flags, "-o", "out", cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.tif", "b.tif", other]
    for name in ("a.tif", "b.tif"):
        with rasterio.open(tmp_path / "out" / name) as mask:
            assert (mask.crs, mask.transform) == ("EPSG:32633", grid)
