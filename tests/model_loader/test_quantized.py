"""Models as ONNX Runtime's quantiser writes them, beside its own results."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import command, model, noise
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

IMAGE = noise(1, 3, 96, 80)
SEGMENTER = model(
    """(float[1, 3, h, w] x) => (float[1, 4, a, b] y) {
      c = Conv<pads=[1,1,1,1]>(x, first, bias) r = Relu(c)
      d = Conv<group=16, pads=[1,1,1,1]>(r, depthwise) s = Add(d, r)
      p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s)
      e = Conv<pads=[1,1,1,1]>(p, dense) g = Sigmoid(e) silu = Mul(e, g)
      u = Resize(silu, , two) l = LeakyRelu<alpha=0.1>(r) j = Concat<axis=1>(u, l)
      m = AveragePool<kernel_shape=[2,2], strides=[2,2]>(j) y = Conv<group=2>(m, grouped)
    }""",
    first=noise(16, 3, 3, 3) / 5,
    bias=noise(16),
    depthwise=noise(16, 1, 3, 3) / 3,
    dense=noise(16, 16, 3, 3) / 12,
    two=np.float32([1, 1, 2, 2]),
    grouped=noise(4, 16, 3, 3) / 12,
)
CLASSIFIER = model(
    """(float[1, 3, h, w] x) => (float[1, 6] y) {
      c = Conv<strides=[2,2]>(x, first, bias) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p)
      h1 = Gemm<transB=1>(f, hidden, shift) m = MatMul(h1, last) y = Softmax(m)
    }""",
    first=noise(16, 3, 3, 3) / 5,
    bias=noise(16),
    hidden=noise(8, 16) / 4,
    shift=noise(8),
    last=noise(8, 6) / 4,
)


def calibrated(source, file, form, **options):
    """The weights have seven bits, or ONNX Runtime's own sums could saturate."""
    samples = iter([{"x": IMAGE}])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    original = file.with_name("float.onnx")
    onnx.save(source, original)
    quantize_static(original, file, reader, QuantFormat[form], reduce_range=True, **options)
    return file


def as_written(file):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, options).run(None, {"x": IMAGE})[0]


def result_of(file, *flags):
    np.save(file.with_name("x.npy"), IMAGE)
    command("infer", file, file.with_name("x.npy"), "-o", file.with_name("y.npy"), *flags)
    return np.load(file.with_name("y.npy"))


def steps_of(file, *flags):
    plan = json.loads(command("inspect", file, "--shape=1x3x96x80", "--json", *flags).stdout)
    return [step for step in plan["steps"] if step["op"] != "Copy"]


def assert_about_equal(got, want):
    """A value that falls near a tie may round either way, and its neighbours then follow."""
    assert np.linalg.norm(got - want) <= 0.01 * np.linalg.norm(want)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [("QInt8", "QInt8", False), ("QUInt8", "QInt8", True), ("QUInt8", "QUInt8", False)],
)
def test_a_static_model_runs_on_bytes(tmp_path, form, activations, weights, per_channel):
    options = {
        "activation_type": QuantType[activations],
        "weight_type": QuantType[weights],
        "per_channel": per_channel,
    }
    file = calibrated(CLASSIFIER, tmp_path / "classifier.onnx", form, **options)
    assert_about_equal(result_of(file), as_written(file))
    layers = [step for step in steps_of(file) if step["op"] in ("Conv", "MatMul")]
    assert [step["kernel"][:3] for step in layers] == ["int"] * 3

    file = calibrated(SEGMENTER, tmp_path / "segmenter.onnx", form, **options)
    whole = result_of(file)
    assert_about_equal(whole, as_written(file))
    assert [step["op"] for step in steps_of(file) if step["type"] != "uint8"] == [
        "DequantizeLinear"
    ]
    split = ["--devices=cpu:0,cpu:1", "--shard-min-pixels=100", "--device-memory-limit=512KiB"]
    assert "Exchange" in {step["op"] for step in steps_of(file, *split)}
    np.testing.assert_array_equal(result_of(file, *split), whole)
    assert_about_equal(result_of(file, "--cpu-kernels=onednn"), whole)


@pytest.mark.parametrize("source", [SEGMENTER, CLASSIFIER], ids=["segmenter", "classifier"])
def test_a_dynamic_model(tmp_path, source):
    original, file = tmp_path / "float.onnx", tmp_path / "dynamic.onnx"
    onnx.save(source, original)
    quantize_dynamic(original, file, weight_type=QuantType.QUInt8)
    assert_about_equal(result_of(file), as_written(file))
    layers = [step for step in steps_of(file) if step["op"] in ("Conv", "MatMul")]
    assert layers and "ref:double" not in {step["kernel"] for step in layers}


def test_bf16_runs_where_the_processor_has_it_and_is_refused_elsewhere(tmp_path):
    onnx.save(SEGMENTER, file := tmp_path / "float.onnx")
    arguments = ["inspect", file, "--shape=1x3x96x80", "--precision=bf16"]
    hidden = command(*arguments, status=1, env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert "AVX512_BF16 or AMX" in hidden.stderr
    assert not any("bf16" in step["kernel"] for step in steps_of(file))
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the processor has no bf16")
    assert "bf16-" in command(*arguments).stdout
    assert_about_equal(result_of(file, "--precision=bf16"), as_written(file))
