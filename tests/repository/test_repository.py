"""Model folders and their config files."""

import shutil

import numpy as np
import onnx
import pytest
from harness import (
    ROOT,
    Server,
    add_model,
    assert_close,
    assert_refused,
    classifier,
    command,
    identity,
    model,
    noise,
    onnxruntime_result,
    saved,
    serve,
    tensor,
    times,
)
from PIL import Image


def test_layouts_and_versions(tmp_path):
    onnx.save(times(2), tmp_path / "plain.onnx")
    for version in (2, 9, 10):
        add_model(tmp_path, "latest", times(version), version)
        add_model(
            tmp_path, "all", times(version), version, config_pbtxt="version_policy { all {} }"
        )
    (tmp_path / ".git").mkdir()
    (tmp_path / "README.md").write_text("not a model")
    with serve(tmp_path) as server:
        x = np.float32([1])
        assert sorted(server.index()) == ["all", "latest", "plain"]
        assert [server.infer(name, x)[0] for name in ("plain", "latest", "all")] == [2, 10, 10]
        assert server.client.infer("all", [tensor("x", x)], "9").as_numpy("y") == 9
        assert list(server.client.get_model_metadata("all").versions) == ["2", "9", "10"]
        assert not server.client.is_model_ready("latest", "9")


def test_broken_models_are_listed_with_reasons_and_stop_no_other(tmp_path):
    add_model(tmp_path, "good", times(2))
    # This reason is longer than gRPC lets a status be.
    chain = " ".join(f"x{i + 1} = com.microsoft.Unknown{i}(x{i})" for i in range(600))
    many = f"(float[n] x0) => (float[n] y) {{ {chain} y = Det(x600) }}"
    add_model(tmp_path, "many", model(many))
    add_model(tmp_path, "clash", classifier("1, 4, 8, 8"))
    add_model(tmp_path, "double", identity(element="double"))
    add_model(tmp_path, "typo", times(2), config_pbtxt="\nmax_batchsize: 4")
    add_model(tmp_path, "renamed", times(2), config_pbtxt='name: "other"')
    add_model(tmp_path, "shape", classifier(), config_pbtxt='input { name: "x" dims: [3, 9] }')
    add_model(tmp_path, "mean", classifier(), image_pbtxt="preprocess { mean: [1, 2] }")
    escape = 'output { name: "y" label_filename: "../good/1/model.onnx" }'
    add_model(tmp_path, "escape", classifier(), config_pbtxt=escape)
    (tmp_path / "empty").mkdir()
    reasons = {
        "many": "Det (1 node, 'y')",
        "clash": "expected 3 input channels",
        "double": "DOUBLE",
        "typo": "line 2",
        "renamed": "'other'",
        "shape": "[3,9]",
        "mean": "mean and std need 1 or 3",
        "escape": "inside the model's folder",
        "empty": "empty/1/model.onnx",
    }
    with serve(tmp_path) as server:
        index = server.index()
        for name, reason in reasons.items():
            assert index[name].state == "UNAVAILABLE" and reason in index[name].reason
            assert_refused(lambda name=name: server.infer(name, noise(1)), "UNAVAILABLE", name)
        assert index["many"].reason.count("Unknown") == 600
        assert server.client.is_server_ready() and server.infer("good", np.float32([2])) == 4
        assert "Unknown599" in command("status", "--url", server.url).stdout


def test_a_triton_config_with_reshape(tmp_path):
    config = """name: "net" platform: "onnxruntime_onnx" max_batch_size: 0
        input [{ name: "x" data_type: TYPE_FP32 format: FORMAT_NCHW
                 dims: [3, 8, 8] reshape { shape: [1, 3, 8, 8] } }]
        output [{ name: "y" data_type: TYPE_FP32 dims: [10] reshape { shape: [1, 10] } }]
        instance_group [{ count: 2 kind: KIND_GPU }]"""
    source, x = classifier("1, 3, 8, 8"), noise(3, 8, 8)
    add_model(tmp_path, "net", source, config_pbtxt=config)
    with serve(tmp_path) as server:
        assert list(server.client.get_model_metadata("net").inputs[0].shape) == [3, 8, 8]
        assert_close(server.infer("net", x), onnxruntime_result(source, x=x[None])[0])
        assert server.log().count("instance_group has no effect") == 1


def test_the_sample_configs_load_and_take_effect(tmp_path):
    source = classifier("n, 3, 224, 224", 1000, ("image", "scores"))
    labels = "".join(f"label {i}\n" for i in range(1000))
    for version in (1, 2, 3):
        add_model(tmp_path, "net", source, version, labels_txt=labels)
    for name in ("config.pbtxt", "image.pbtxt"):
        shutil.copy(ROOT / "config" / name, tmp_path / "net")
    with serve(tmp_path, "--config", ROOT / "config" / "server.toml") as server:
        assert list(server.client.get_model_metadata("net").versions) == ["2", "3"]
        file = saved(Image.new("RGB", (300, 200), "teal"), "JPEG")
        scores = server.client.infer("net", [tensor("image", file)]).as_numpy("scores")
        assert scores.shape == (1, 1000) and scores.sum() == pytest.approx(1)
        too_many = [tensor("image", [file] * 17)]
        assert_refused(lambda: server.client.infer("net", too_many), "INVALID_ARGUMENT", "17", "16")
        assert "warning" not in server.log()


def test_external_weights_are_found_beside_the_model_and_nowhere_else(tmp_path):
    x, file = noise(1, 3, 8, 8), tmp_path / "net.onnx"
    onnx.save(classifier(), file, save_as_external_data=True, location="w.bin", size_threshold=0)
    with Server(file) as server:
        assert_close(server.infer("net", x), onnxruntime_result(classifier(), x=x))
    assert "Conv" in command("inspect", "net.onnx", cwd=tmp_path).stdout

    outside = onnx.load(file, load_external_data=False)
    outside.graph.initializer[0].external_data[0].value = "../w.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "net.onnx").write_bytes(outside.SerializeToString())
    assert "inside" in command("inspect", tmp_path / "inner" / "net.onnx", status=1).stderr
    (tmp_path / "w.bin").write_bytes(b"short")
    assert "cut short" in command("inspect", file, status=1).stderr
    (tmp_path / "w.bin").unlink()
    assert "w.bin" in command("serve", file, "--grpc-port=0", "--metrics-port=0", status=1).stderr


def test_weights_that_are_also_inputs_cannot_be_overridden(tmp_path):
    source = times(2)
    source.graph.input.append(onnx.helper.make_tensor_value_info("k", onnx.TensorProto.FLOAT, []))
    add_model(tmp_path, "net", source)
    with serve(tmp_path) as server:
        assert server.infer("net", np.float32([3])) == 6
        inputs = [tensor("x", noise(1)), tensor("k", np.array(5, np.float32))]
        assert_refused(lambda: server.client.infer("net", inputs), "INVALID_ARGUMENT", "'k'")


def test_float16_weights_stored_as_bit_patterns(tmp_path):
    source = model("(float16[1, 3, 1, 1] x) => (float16[1, 1, 1, 1] y) { y = Conv(x, w) }")
    bits = [15360, 49152, 14336]
    half = onnx.TensorProto.FLOAT16
    source.graph.initializer.add(name="w", data_type=half, dims=[1, 3, 1, 1], int32_data=bits)
    add_model(tmp_path, "net", source)
    with serve(tmp_path) as server:
        assert server.infer("net", np.ones((1, 3, 1, 1), np.float16)) == -0.5
