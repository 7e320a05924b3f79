"""Results that are brought back to the picture's own pixels."""

import io

import numpy as np
import pytest
import rasterio
from harness import add_model, assert_refused, command, identity, model, saved, serve
from PIL import Image
from rasterio.transform import Affine

STRETCH = "resize { height: 16 width: 24 }"
HALVES = model(
    """(float[n, 3, h, w] x) => (float[n, 3, a, b] y) {
      y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)
    }"""
)
OWN_ARGMAX = model(
    "(float[n, 3, 16, 24] x) => (int64[n, 16, 24] y) { y = ArgMax<axis=1, keepdims=0>(x) }"
)
MODELS = {
    "fixed": (identity("n, 3, 16, 24"), ""),
    "last": (identity("n, 16, 24, 3"), STRETCH),
    "halves": (HALVES, ""),
    "boxed": (identity(), "resize { height: 24 width: 24 letterbox: true pad_value: 255 }"),
    "cropped": (identity(), "center_crop { height: 10 width: 20 }"),
    "own_argmax": (OWN_ARGMAX, ""),
    "flipped": (
        model(
            "(float[n, 3, h, w] x) => (float[n, 3, a, w] y) { y = Slice(x, from, to, axis, step) }",
            **{"from": [-2], "to": [0], "axis": [2], "step": [-1]},
        ),
        "",
    ),
}


def photograph(height=40, width=60):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def enlarged(planes, size):
    filter_ = Image.Resampling.BILINEAR
    return np.stack([Image.fromarray(plane).resize(size, filter_) for plane in planes])


def planes_of(picture):
    return np.float32(picture).transpose(2, 0, 1) / 255


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sized")
    for name, (source, steps) in MODELS.items():
        config = f"preprocess {{ {steps} }} postprocess {{ to_image_size: true }}"
        add_model(folder, name, source, image_pbtxt=config)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository) as running:
        yield running


def test_scores_are_interpolated_and_the_mask_is_taken_afterwards(server):
    file = saved(photograph(), "PNG")
    small = planes_of(photograph().resize((24, 16), Image.Resampling.BILINEAR))
    scores = server.infer("fixed", file)
    np.testing.assert_allclose(scores[0], enlarged(small, (60, 40)), atol=1.1 / 255)
    np.testing.assert_array_equal(server.infer("last", file), scores.transpose(0, 2, 3, 1))
    for name in ("fixed", "last"):
        np.testing.assert_array_equal(server.infer(name, file, argmax=True), scores.argmax(1))
    np.testing.assert_array_equal(server.infer("fixed", file, threshold=0.5), scores > 0.5)
    assert server.infer("fixed", small[None]).shape == (1, 3, 16, 24)


def test_a_models_own_stride_is_undone(server):
    halves = planes_of(photograph()).reshape(3, 20, 2, 30, 2).mean((2, 4))
    got = server.infer("halves", saved(photograph(), "PNG"))[0]
    np.testing.assert_allclose(got, enlarged(halves, (60, 40)), atol=1e-5)


def test_a_letterbox_does_not_bleed_into_the_picture(server):
    got = server.infer("boxed", saved(Image.new("RGB", (96, 32), (51, 0, 0)), "PNG"))
    assert got.shape == (1, 3, 32, 96)
    np.testing.assert_allclose(got.max((0, 2, 3)), [0.2, 0, 0], atol=1e-6)


def test_what_was_cropped_away_has_no_data(server):
    file = saved(photograph(), "PNG")
    want = np.full((3, 40, 60), np.nan, np.float32)
    want[:, 15:25, 20:40] = planes_of(photograph())[:, 15:25, 20:40]
    np.testing.assert_allclose(server.infer("cropped", file)[0], want, atol=1e-6)
    mask = server.infer("cropped", file, argmax=True)[0]
    np.testing.assert_array_equal(mask, np.where(np.isnan(want[0]), 255, want.argmax(0)))


def test_classes_are_never_mixed(server):
    pixels = np.zeros((160, 240, 3), np.uint8)
    pixels[:, :120, 0] = pixels[:, 120:, 2] = 255
    got = server.infer("own_argmax", saved(Image.fromarray(pixels), "PNG"))
    np.testing.assert_array_equal(got, pixels.argmax(2)[None], strict=True)


def test_a_batch_of_several_sizes_needs_files(server):
    files = [saved(photograph(), "PNG"), saved(photograph(33, 21), "PNG")]
    masks = server.infer("fixed", files, argmax=True, encoding="png")
    for file, mask in zip(files, masks, strict=True):
        alone = server.infer("fixed", file, argmax=True)[0]
        np.testing.assert_array_equal(Image.open(io.BytesIO(mask)), alone)
    assert_refused(lambda: server.infer("fixed", files), "INVALID_ARGUMENT", "60x40 and 21x33")


def test_a_result_without_a_known_place_is_refused(server):
    file = saved(photograph(), "PNG")
    assert_refused(lambda: server.infer("flipped", file), "INVALID_ARGUMENT", "Slice")


def test_a_large_scene_keeps_its_grid_and_its_holes(repository, tmp_path):
    grid = Affine(10, 0, 500_000, 0, -10, 4_600_000)
    pixels = np.full((3, 3000, 2000), 9, np.uint8)
    pixels[1] = 200
    pixels[:, 2900:, :7] = 0
    profile = {"width": 2000, "height": 3000, "count": 3, "dtype": "uint8", "nodata": 0}
    with rasterio.open(tmp_path / "in.tif", "w", crs="EPSG:32633", transform=grid, **profile) as to:
        to.write(pixels)
    flags = tmp_path / "in.tif", "--argmax", "-o", tmp_path / "mask.tif"
    command("infer", repository / "fixed", *flags)
    with rasterio.open(tmp_path / "mask.tif") as mask:
        assert mask.transform == grid
        np.testing.assert_array_equal(mask.read(1), np.where(pixels[0] == 0, 255, 1))
