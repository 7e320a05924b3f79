"""Files that are not the models they seem, and shapes that broke other engines."""

import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from harness import add_model, assert_close, command, model, noise, onnxruntime_result, serve

CONV = model("(float[1,3,h,w] x) => (float[1,4,a,b] y) { y = Conv(x, w) }", w=noise(4, 3, 3, 3))


def checkpoint():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"weights": [1]}))
    return buffer.getvalue()


def claiming(*dims):
    source = onnx.ModelProto.FromString(CONV.SerializeToString())
    source.graph.initializer[0].dims[:] = dims
    return source.SerializeToString()


def written(text, **weights):
    return model(text, **weights).SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CONV.SerializeToString()[:300], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (checkpoint(), "PyTorch checkpoint"),
        (pickle.dumps({"weights": [1]}, protocol=2), "PyTorch checkpoint"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), "Keras"),
        (b"\x1c\0\0\0TFL3" + bytes(64), "TensorFlow Lite"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (written("(float[1] x) => (float[1] y) { a = Add(x, y) y = Relu(a) }"), "cycle"),
        (claiming(2**20, 2**20, 3, 3), "bytes, but 432 came"),
        (claiming(2**40, 2**40, 3, 3), "too many elements"),
        (claiming(-4, 3, 3, 3), "negative"),
        (written(f"(float[{2**40},{2**40}] x) => (float[a,b] y) {{ y = Relu(x) }}"), "too many"),
        (
            written("(float[1] x) => (float[a,b] y) { y = Expand(x, s) }", s=[2**40, 2**40]),
            "too many elements",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(tmp_path, content, cause):
    (tmp_path / "net.onnx").write_bytes(content)
    assert cause in command("inspect", tmp_path / "net.onnx", status=1).stderr


def test_axes_with_empty_names_are_not_taken_as_equal(tmp_path):
    source = model(
        """(float[1,3,h,w] x) => (float[1,3,h,w] y) {
          a = Relu(x) b = Resize(a, , s) c = Relu(b) d = Conv(c, k) y = Relu(d)
        }""",
        s=np.float32([1, 1, 2, 2]),
        k=noise(3, 3, 1, 1),
    )
    declared = onnx.shape_inference.infer_shapes(source)
    for value in [*declared.graph.input, *declared.graph.value_info, *declared.graph.output]:
        for axis in value.type.tensor_type.shape.dim[2:]:
            axis.dim_param = ""
    add_model(tmp_path, "net", declared)
    with serve(tmp_path) as server:
        for x in (noise(1, 3, 8, 8), noise(1, 3, 20, 12), noise(1, 3, 8, 8)):
            assert_close(server.infer("net", x), onnxruntime_result(source, x=x))


def test_a_tensor_of_three_billion_elements_inside_a_model(tmp_path):
    spread, gather = noise(128, 1, 1, 1), noise(1, 128, 1, 1, seed=1)
    source = model(
        "(float[1,1,h,w] x) => (float[1,1,h,w] y) { a = Conv(x, s) b = Relu(a) y = Conv(b, g) }",
        s=spread,
        g=gather,
    )
    add_model(tmp_path, "net", source)
    x = noise(1, 1, 4864, 4864)
    with serve(tmp_path) as server:
        got = server.infer("net", x)
    rows = [0, 3449, 3450, 4863]
    assert_close(
        got[0, 0, rows], np.maximum(x[0, 0, rows, :, None] * spread.ravel(), 0) @ gather.ravel()
    )
