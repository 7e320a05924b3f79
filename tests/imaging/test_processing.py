"""image.pbtxt on the way in, and masks and encoded images on the way out."""

import io

import numpy as np
import pytest
import tifffile
from harness import add_model, assert_refused, classifier, identity, model, noise, saved, serve
from PIL import Image

PIXELS = np.random.default_rng(0).integers(0, 256, (61, 90, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
FILE = saved(PICTURE, "PNG")
FILTERS = ["BILINEAR", "BICUBIC", "NEAREST"]
SIZES = [(37, 23), (131, 100)]

CONFIGS = {
    "plain": "",
    "imagenet": """preprocess { resize_shorter_side: 32 center_crop { height: 27 width: 28 }
        mean: [0.4, 0.5, 0.6] std: [0.2] }""",
    "letterbox": """preprocess { resize { height: 45 width: 45 letterbox: true pad_value: 114 }
        value_range: BYTE }""",
    "bgr": """preprocess { bands: [2, 1, 0] value_range: BYTE }
        postprocess { bands: [2, 1, 0] value_range: BYTE }""",
    "sigmoid": "postprocess { activation: SIGMOID threshold: 0.6 }",
    "softmax": "postprocess { activation: SOFTMAX }",
    "argmax": "postprocess { argmax: true }",
    "raw": "postprocess { value_range: RAW }",
    **{
        f"{name}{width}": (
            f"preprocess {{ resize {{ height: {height} width: {width} }} filter: {name} }}"
        )
        for name in FILTERS
        for width, height in SIZES
    },
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for name, config in CONFIGS.items():
        add_model(repository, name, identity(), image_pbtxt=config)
    add_model(repository, "nhwc", identity("n, h, w, 3"))
    add_model(repository, "uint8", identity("n, h, w, 3", "uint8"))
    add_model(repository, "any", identity("n, c, h, w"))
    add_model(repository, "fixed", identity("1, 3, 8, 8"))
    add_model(repository, "classifier", classifier())
    add_model(
        repository, "flat", model("(float[1, 3, 8, 9] x) => (float[1, k] y) { y = Flatten(x) }")
    )
    with serve(repository) as running:
        yield running


def planes(picture):
    return np.asarray(picture).transpose(2, 0, 1)[None]


def mapping(reply, suffix=""):
    parameters = reply.get_response().parameters
    return [
        parameters[key + suffix].double_param
        for key in ("scale_x", "scale_y", "offset_x", "offset_y")
    ]


def opened(files):
    return np.asarray(Image.open(io.BytesIO(files[0])))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", FILTERS)
def test_resizing_matches_pillow(server, name, size):
    want = planes(PICTURE.resize(size, Image.Resampling[name]))
    difference = np.abs(server.infer(f"{name}{size[0]}", FILE) * 255 - want)
    assert difference.max() < 1.01 and difference.mean() < 0.01


def test_shorter_side_crop_and_normalisation(server):
    want = planes(PICTURE.resize((47, 32), Image.Resampling.BILINEAR).crop((10, 2, 38, 29)))
    reply = server.request("imagenet", FILE)
    levels = (reply.as_numpy("y") * 0.2 + np.reshape([0.4, 0.5, 0.6], (3, 1, 1))) * 255
    np.testing.assert_allclose(levels, want, atol=1.01)
    assert mapping(reply) == pytest.approx([90 / 47, 61 / 32, 10 * 90 / 47, 2 * 61 / 32])


def test_letterbox_and_the_way_back_for_each_image(server):
    want = Image.new("RGB", (45, 45), (114,) * 3)
    want.paste(PICTURE.resize((45, 30), Image.Resampling.BILINEAR), (0, 7))
    reply = server.request("letterbox", [FILE, saved(Image.new("RGB", (5, 15)), "PNG")])
    np.testing.assert_allclose(reply.as_numpy("y")[:1], planes(want), atol=1.01)
    assert mapping(reply) == pytest.approx([2, 61 / 30, 0, -7 * 61 / 30])
    assert mapping(reply, ".1") == pytest.approx([1 / 3, 1 / 3, -5, 0])


def test_band_order_on_the_way_in_and_out(server):
    np.testing.assert_array_equal(server.infer("bgr", FILE), planes(PIXELS[..., ::-1]))
    np.testing.assert_array_equal(opened(server.infer("bgr", FILE, encoding="png")), PIXELS)
    grey = PICTURE.convert("L")
    np.testing.assert_array_equal(
        server.infer("bgr", saved(grey, "PNG")), planes(grey.convert("RGB"))
    )


def test_layout_and_type_are_read_from_the_model(server):
    np.testing.assert_allclose(server.infer("nhwc", FILE)[0], PIXELS / 255, rtol=1e-6)
    np.testing.assert_array_equal(server.infer("uint8", FILE)[0], PIXELS, strict=True)
    for name in ("nhwc", "uint8"):
        np.testing.assert_array_equal(opened(server.infer(name, FILE, encoding="png")), PIXELS)
    np.testing.assert_array_equal(server.infer("nhwc", FILE, argmax=True)[0], PIXELS.argmax(2))


def test_only_a_model_without_an_image_output_is_resized_to_fit(server):
    want = planes(PICTURE.resize((9, 8), Image.Resampling.BILINEAR)).reshape(1, -1)
    np.testing.assert_allclose(server.infer("flat", FILE) * 255, want, atol=1.01)
    phrases = "8x8", "90x61", "`resize`", "`any_size`"
    assert_refused(lambda: server.infer("fixed", FILE), "INVALID_ARGUMENT", *phrases)


def test_a_batch_needs_one_size(server):
    assert server.infer("plain", np.array([[FILE], [FILE]], dtype=object)).shape == (2, 3, 61, 90)
    files = [FILE, saved(PICTURE.resize((9, 9)), "PNG")]
    assert_refused(lambda: server.infer("plain", files), "INVALID_ARGUMENT", "image 1", "`resize`")


@pytest.mark.parametrize("name", ["imagenet", "sigmoid", "argmax"])
def test_raw_tensors_are_left_alone(server, name):
    x = noise(1, 3, 5, 6)
    np.testing.assert_array_equal(server.infer(name, x), x, strict=True)


def test_activations_and_masks_from_the_config(server):
    x = planes(PIXELS) / 255
    np.testing.assert_allclose(
        server.infer("softmax", FILE), np.exp(x) / np.exp(x).sum(1), rtol=1e-5
    )
    above = (1 / (1 + np.exp(-x)) > 0.6).astype(np.uint8)
    np.testing.assert_array_equal(server.infer("sigmoid", FILE), above, strict=True)
    np.testing.assert_array_equal(
        server.infer("argmax", FILE), x.argmax(1).astype(np.uint8), strict=True
    )
    assert server.infer("argmax", FILE, argmax=False).dtype == np.float32


@pytest.mark.parametrize(("classes", "dtype"), [(256, np.uint8), (257, np.uint16)])
@pytest.mark.parametrize("encoding", ["png", "tiff"])
def test_masks_keep_their_class_numbers(server, classes, dtype, encoding):
    x = noise(1, classes, 4, 5)
    x[0, -1, 0, 0] = 9
    want = x.argmax(1).astype(dtype)
    np.testing.assert_array_equal(server.infer("any", x, argmax=True), want, strict=True)
    np.testing.assert_array_equal(
        opened(server.infer("any", x, argmax=True, encoding=encoding)), want[0]
    )


def test_encoded_values_are_clamped_and_rounded_unless_raw(server):
    x = np.float32([-1, 0.49 / 255, 0.51 / 255, 2, np.nan]).reshape(1, 1, 1, 5)
    assert opened(server.infer("any", x, encoding="png")).tolist() == [[0, 0, 1, 255, 0]]
    x = noise(2, 3, 4, 5)
    files = server.infer("raw", x, encoding="tiff")
    np.testing.assert_array_equal(tifffile.imread(io.BytesIO(files[1])), x[1].transpose(1, 2, 0))


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 6])
def test_tiff_holds_any_number_of_bands(server, bands):
    levels = np.random.default_rng(0).integers(0, 256, (7, 9, bands), np.uint8)
    file = server.infer("any", planes(levels) / np.float32(255), encoding="tiff")[0]
    np.testing.assert_array_equal(np.atleast_3d(tifffile.imread(io.BytesIO(file))), levels)


def test_jpeg_quality(server):
    good, poor = (server.infer("plain", FILE, encoding="jpeg", quality=q) for q in (100, 10))
    assert len(poor[0]) < len(good[0])
    assert np.abs(opened(good).astype(int) - PIXELS).mean() < 1


@pytest.mark.parametrize(
    ("name", "x", "parameters", "phrase"),
    [
        ("any", noise(1, 1, 4, 4), {"argmax": True}, "threshold"),
        ("any", noise(1, 2, 4, 4), {"argmax": True, "encoding": "jpeg"}, "mask"),
        ("any", noise(1, 5, 4, 4), {"encoding": "png"}, "tiff"),
        ("any", noise(1, 2, 4, 4), {"encoding": "gif"}, "'gif'"),
        ("any", noise(1, 2, 4, 4), {"argmax": True, "threshold": 0.5}, "combined"),
        ("any", noise(1, 2, 4, 4), {"argmax": "yes"}, "bool"),
        ("raw", noise(1, 3, 4, 4), {"encoding": "png"}, "RAW"),
        ("classifier", noise(1, 3, 8, 8), {"encoding": "png"}, "[1,10]"),
    ],
)
def test_results_that_cannot_be_made(server, name, x, parameters, phrase):
    assert_refused(lambda: server.infer(name, x, **parameters), "INVALID_ARGUMENT", phrase)
