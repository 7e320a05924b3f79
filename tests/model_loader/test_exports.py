"""Models in the forms that exporters and quantisers leave them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
from harness import assert_close, command, model, noise, onnxruntime_result
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

ZOO = sorted((Path(onnx.__file__).parent / "backend" / "test" / "data" / "light").glob("*.onnx"))
HEADER = '<ir_version: 9, opset_import: ["": 17, "own": 1]>'
FUNCTION = '<domain: "own", opset_import: ["": 17, "own": 1]>'


def infer(folder, file, x, *flags):
    np.save(folder / "x.npy", x)
    command("infer", file, folder / "x.npy", "-o", folder / "y.npy", *flags)
    return np.load(folder / "y.npy")


def with_functions(folder, *functions):
    graph = "graph (float[n] x) => (float[n] y) { y = own.f0<slope=0.5>(x) }"
    parts = [f"{HEADER} {graph}", *(f"{FUNCTION} {function}" for function in functions)]
    onnx.save(onnx.parser.parse_model("\n".join(parts)), folder / "net.onnx")
    return folder / "net.onnx"


def test_functions_are_inlined_with_their_attributes(tmp_path):
    file = with_functions(
        tmp_path,
        "f0 <slope> (a) => (b) { t = own.f1<k: float = @slope>(a) b = own.f1<k = 0.25>(t) }",
        "f1 <k> (a) => (b) { t = LeakyRelu<alpha: float = @k>(a) b = Add(t, t) }",
    )
    assert infer(tmp_path, file, np.float32([-8, 3])).tolist() == [-4, 12]


def test_a_functions_default_attribute_applies(tmp_path):
    file = with_functions(
        tmp_path,
        "f0 <slope> (a) => (b) { t = own.f1(a) b = own.f1<k: float = @slope>(t) }",
        "f1 <k: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }",
    )
    assert infer(tmp_path, file, np.float32([-8, 3])).tolist() == [-1, 3]


def forwarding(i):
    call = f"own.f{i + 1}<v: floats = @v>"
    return f"f{i} <v> (a) => (b) {{ t = {call}(a) b = {call}(t) }}"


def doubling(i):
    return f"f{i} <slope> (a) => (b) {{ t = own.f{i + 1}(a) b = own.f{i + 1}(t) }}"


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (["f0 <slope> (a) => (b) { b = own.f0(a) }"], "calls itself"),
        ([*map(doubling, range(40)), "f40 (a) => (b) { b = Neg(a) }"], "expand to more than"),
        (
            [
                f"f0 <slope> (a) => (b) {{ b = own.f1<v = {[0.5] * 50000}>(a) }}",
                *map(forwarding, range(1, 16)),
                "f16 <v> (a) => (b) { b = Constant<value_floats: floats = @v>() }",
            ],
            "expand to more than",
        ),
        ([*map(doubling, range(12)), "f12 (a) => (b) { b = LRN<size=255>(a) }"], "steps"),
        (
            [
                "f0 <slope, unset> (a) => (b) { b = own.f1<k: float = @unset>(a) }",
                "f1 <k: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }",
            ],
            "absent attribute",
        ),
        (["f0 <slope> (a) => (b) { b = Det(a) }"], "Det"),
    ],
)
def test_functions_that_cannot_be_inlined_or_run(tmp_path, functions, cause):
    assert cause in command("inspect", with_functions(tmp_path, *functions), status=1).stderr


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [QuantType.QInt8, QuantType.QUInt8])
def test_a_model_from_onnx_runtimes_quantiser(tmp_path, per_channel, activations):
    source = model(
        """(float[1, 3, h, w] x) => (float[1, 4, a, b] y) {
          c = Conv<pads=[1,1,1,1]>(x, first, bias) r = Relu(c)
          d = Conv<group=16, pads=[1,1,1,1]>(r, depthwise) s = Add(d, r)
          p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s) y = Conv<group=2>(p, grouped)
        }""",
        first=noise(16, 3, 3, 3),
        bias=noise(16),
        depthwise=noise(16, 1, 3, 3),
        grouped=noise(4, 8, 3, 3),
    )
    x, file = noise(1, 3, 200, 120), tmp_path / "int8.onnx"
    samples = iter([{"x": x}])
    quantize_static(
        source,
        file,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        QuantFormat.QDQ,
        per_channel=per_channel,
        activation_type=activations,
    )
    # The evaluator has these two operators only from this opset on.
    quantised = onnx.version_converter.convert_version(onnx.load(file), 21)
    [want] = ReferenceEvaluator(quantised).run(None, {"x": x})
    step = np.diff(np.unique(want)).min()
    for limit in ("1GiB", "1MiB"):
        got = infer(tmp_path, file, x, "--device-memory-limit", limit)
        # A value that falls on a tie may round either way.
        assert np.abs(got - want).max() < 1.01 * step and np.mean(got != want) < 0.002


@pytest.mark.parametrize("file", ZOO, ids=lambda file: file.stem)
def test_the_old_model_zoo(tmp_path, file):
    """Their weights are all alike, so this shows little more than that they load and run."""
    graph = onnx.load(file).graph
    [image] = {value.name for value in graph.input} - {value.name for value in graph.initializer}
    x = noise(1, 3, 224, 224)
    assert_close(infer(tmp_path, file, x), onnxruntime_result(file, **{image: x}))
