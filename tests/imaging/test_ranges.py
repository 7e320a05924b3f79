"""The range of values in which a picture goes in, and in which it comes back."""

import numpy as np
import onnx
import pytest
import tifffile
from harness import command, identity, model
from PIL import Image

CELLS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PIXELS = np.asarray(Image.fromarray(CELLS).resize((64, 48), Image.Resampling.BICUBIC))
IMAGENET = "mean: [0.485, 0.456, 0.406] std: [0.229, 0.224, 0.225]"
CAFFE = "mean: [123.7, 116.3, 103.5] std: [58.4, 57.1, 57.4]"


def affine(scale, shift=0):
    return model(
        "(float[n, c, h, w] x) => (float[n, c, h, w] y) { m = Mul(x, a) y = Add(m, b) }",
        a=np.float32(scale),
        b=np.float32(shift),
    )


@pytest.fixture
def run(tmp_path):
    """Gives the result's pixels, or with status=1 the error."""

    def runner(config, source=None, *flags, pixels=PIXELS, to="out.png", status=0):
        onnx.save(source or identity("n, c, h, w"), tmp_path / "net.onnx")
        tifffile.imwrite(tmp_path / "in.tif", pixels)
        (tmp_path / "config").write_text(config)
        (tmp_path / to).unlink(missing_ok=True)
        arguments = ["net.onnx", "in.tif", "--image-config", "config", "-o", to, *flags]
        done = command("infer", *arguments, cwd=tmp_path, status=status)
        if status:
            assert not (tmp_path / to).exists()
            return done.stderr
        read = tifffile.imread if to.endswith(".tif") else Image.open
        return np.asarray(read(tmp_path / to))

    return runner


@pytest.mark.parametrize(
    "config",
    [
        "",
        "preprocess { value_range: BYTE }",
        "preprocess { value_range: RAW }",
        "preprocess { value_range: BYTE std: [255] }",
        f"preprocess {{ {IMAGENET} }} postprocess {{ {IMAGENET} }}",
        f"preprocess {{ value_range: BYTE {CAFFE} }} postprocess {{ {CAFFE} }}",
        f"""preprocess {{ bands: [2, 1, 0] {IMAGENET} }}
            postprocess {{ {IMAGENET} bands: [2, 1, 0] }}""",
    ],
)
def test_a_picture_comes_back_in_the_range_in_which_it_went_in(run, config):
    np.testing.assert_array_equal(run(config), PIXELS, strict=True)


@pytest.mark.parametrize(("to", "dtype"), [("out.png", np.uint16), ("out.tif", np.float32)])
def test_raw_values_come_back_as_they_were(run, to, dtype):
    deep = PIXELS[..., 0] * np.uint16(15)
    got = run("preprocess { value_range: RAW }", pixels=deep, to=to)
    np.testing.assert_array_equal(got, deep.astype(dtype), strict=True)


def test_an_activation_gives_0_to_1_whatever_went_in(run):
    config = "preprocess { value_range: BYTE } postprocess { activation: SIGMOID }"
    want = 255 / (1 + np.exp(4 - PIXELS / 32))
    np.testing.assert_allclose(run(config, affine(1 / 32, -4)), want, atol=0.51)


@pytest.mark.parametrize(
    ("wrong", "mended"),
    [
        (f"preprocess {{ {CAFFE} }}", f"preprocess {{ value_range: BYTE {CAFFE} }}"),
        ("preprocess { std: [255] }", "preprocess { value_range: BYTE std: [255] }"),
        (f"preprocess {{ value_range: BYTE {IMAGENET} }}", f"preprocess {{ {IMAGENET} }}"),
        ("preprocess { value_range: BYTE std: [0.25] }", "preprocess { value_range: BYTE }"),
        ("preprocess { value_range: RAW mean: [1200] }", "preprocess { value_range: RAW }"),
    ],
)
def test_a_mean_or_std_on_another_scale_is_refused_until_it_is_mended(run, wrong, mended):
    assert "value_range" in run(wrong, status=1)
    undo = next((numbers for numbers in (CAFFE, IMAGENET) if numbers in mended), "")
    np.testing.assert_array_equal(run(f"{mended} postprocess {{ {undo} }}"), PIXELS)


@pytest.mark.parametrize(("scale", "shift"), [(1.2, -0.1), (1.5, 0), (1.9, -0.45)])
def test_overshoot_is_clamped(run, scale, shift):
    want = (PIXELS / 255 * scale + shift).clip(0, 1) * 255
    np.testing.assert_allclose(run("", affine(scale, shift)), want, atol=0.51)


@pytest.mark.parametrize(
    ("before", "source", "mend"),
    [
        ("", affine(255), "value_range: BYTE"),
        ("", affine(4), "std: [0.25]"),
        ("", affine(2, -1), "mean: [0.5] std: [0.5]"),
        ("mean: [0.5]", identity(), "mean: [0.5]"),
        (IMAGENET, identity(), IMAGENET),
        ("value_range: BYTE", affine(1 / 255), "value_range: UNIT"),
    ],
)
def test_values_of_another_range_are_refused_until_it_is_named(run, before, source, mend):
    message = run(f"preprocess {{ {before} }}", source, status=1)
    assert all(phrase in message for phrase in ("value_range", ".npy", "TIFF"))
    got = run(f"preprocess {{ {before} }} postprocess {{ {mend} }}", source)
    np.testing.assert_array_equal(got, PIXELS)


@pytest.mark.parametrize("to", ["out.png", "out.jpg", "out.tif"])
@pytest.mark.parametrize("config", ["", "postprocess { value_range: UNIT }"])
def test_depths_are_kept_only_as_floats(run, config, to):
    assert "value_range" in run(config, affine(80), to=to, status=1)
    got = run("postprocess { value_range: RAW }", affine(80), to="out.tif")
    np.testing.assert_allclose(got, PIXELS / 255 * 80, rtol=1e-6)


def test_a_few_far_values_are_noticed_but_a_lone_one_is_clamped(run):
    sparse = np.zeros((48, 64), np.uint8)
    sparse[7, 7] = 255
    assert run("", affine(80), pixels=sparse).sum() == 255
    sparse[::8, ::8] = 255
    assert "value_range" in run("", affine(80), pixels=sparse, status=1)


def test_a_stated_range_allows_heavy_overshoot(run):
    want = (PIXELS / 255 * 4 - 1.5).clip(0, 1) * 255
    got = run("postprocess { value_range: UNIT }", affine(4, -1.5))
    np.testing.assert_allclose(got, want, atol=0.51)


def test_a_black_picture_is_no_error_but_one_of_nan_is(run):
    black = np.zeros((9, 9), np.uint8)
    assert not run("preprocess { value_range: BYTE }", pixels=black).any()
    assert "NaN" in run("", affine(np.nan), status=1)


@pytest.mark.parametrize(
    ("config", "source"),
    [("", affine(0.4, 1.1)), ("postprocess { value_range: UNIT }", affine(3, 1))],
)
def test_near_depths_are_not_clamped_to_a_white_picture_either(run, config, source):
    assert "value_range" in run(config, source, status=1)
