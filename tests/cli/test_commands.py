"""The command line."""

import json
import socket
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import (
    DENOISER,
    ROOT,
    Server,
    add_model,
    assert_close,
    classifier,
    command,
    identity,
    model,
    noise,
    onnxruntime_result,
)
from PIL import Image

PHOTOGRAPH = ROOT / "examples" / "noisy_cat.png"


def write_model(folder, source):
    onnx.save(source, folder / "net.onnx")
    return folder / "net.onnx"


def test_help_version_and_wrong_usage():
    assert all(name in command("--help").stdout for name in ("serve", "infer", "inspect", "status"))
    assert command("--version").stdout.startswith("convserve 0.")
    for arguments in ([], ["serve"], ["sevre"], ["infer", DENOISER], ["selftest", "--threads", 0]):
        assert command(*arguments, status=2).stdout == ""


def test_selftest_passes_and_absent_devices_are_refused():
    assert " 0 failed" in command("selftest").stdout
    assert "cuda:99" in command("selftest", "--devices", "cuda:99", status=1).stderr
    assert "cannot be mixed" in command("selftest", "--devices", "cpu,cuda:0", status=1).stderr
    assert "fp32 or bf16" in command("selftest", "--precision", "fp16", status=1).stderr


def test_an_image_gives_the_same_file_locally_and_through_a_server(tmp_path):
    local = command("infer", DENOISER, PHOTOGRAPH, "-o", tmp_path / "local.png")
    assert local.stdout == "" and "451x300" in local.stderr and "values 0..1" in local.stderr
    with Server(DENOISER) as server:
        remote = command(
            "infer", "denoise:1", PHOTOGRAPH, "-o", tmp_path / "remote.png", "--url", server.url
        )
        assert "READY" in command("status", "--url", server.url).stdout
    assert remote.stderr == local.stderr
    assert (tmp_path / "remote.png").read_bytes() == (tmp_path / "local.png").read_bytes()

    x = np.asarray(Image.open(PHOTOGRAPH), np.float32).transpose(2, 0, 1)[None] / 255
    want = onnxruntime_result(DENOISER, noisy=x)[0].transpose(1, 2, 0).clip(0, 1) * 255
    np.testing.assert_allclose(Image.open(tmp_path / "local.png"), want, atol=0.51)


def test_status_fails_when_nothing_answers():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{held.getsockname()[1]}"
        assert url in command("status", "--url", url, status=1).stderr


@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_npy_files_however_they_were_saved(tmp_path, stored):
    x = noise(2, 3, 9, 7)
    np.save(tmp_path / "x.npy", stored(x))
    command("infer", DENOISER, tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), onnxruntime_result(DENOISER, noisy=x))


def test_top_k_with_the_labels_beside_the_model(tmp_path):
    file = add_model(
        tmp_path, "net", classifier(), labels_txt="".join(f"é {i}\n" for i in range(10))
    )
    x = noise(1, 3, 8, 8)
    np.save(tmp_path / "x.npy", x)
    best = np.argsort(-onnxruntime_result(file, x=x)[0])
    for source, flags, count in ((file, ["--top-k", 2], 2), (tmp_path / "net", [], 5)):
        lines = command("infer", source, tmp_path / "x.npy", *flags).stdout.splitlines()
        assert [line.split(None, 2)[1:] for line in lines] == [
            [str(i), f"é {i}"] for i in best[:count]
        ]


def test_masks_and_an_image_config(tmp_path):
    file, pixels = write_model(tmp_path, identity()), np.asarray(Image.open(PHOTOGRAPH))
    command("infer", file, PHOTOGRAPH, "-o", tmp_path / "best.tif", "--argmax")
    np.testing.assert_array_equal(Image.open(tmp_path / "best.tif"), pixels.argmax(2))
    (tmp_path / "byte.pbtxt").write_text("preprocess { value_range: BYTE }")
    flags = ["--threshold", 99.5, "--image-config", tmp_path / "byte.pbtxt"]
    command("infer", file, PHOTOGRAPH, "-o", tmp_path / "above.png", *flags)
    np.testing.assert_array_equal(Image.open(tmp_path / "above.png"), pixels > 99.5)


def test_several_jobs_go_to_a_folder_and_a_bad_one_spoils_no_other(tmp_path):
    file = write_model(tmp_path, identity())
    (tmp_path / "cut.png").write_bytes(PHOTOGRAPH.read_bytes()[:5000])
    np.save(tmp_path / "x.npy", noise(1, 3, 4, 4))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    inputs = [tmp_path / "cut.png", PHOTOGRAPH, tmp_path / "short.npy", tmp_path / "x.npy"]
    errors = command("infer", file, *inputs, "-o", tmp_path / "out", status=1).stderr
    assert "cut.png" in errors and "needs 192 bytes, but 191 came" in errors
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["noisy_cat.png", "x.npy"]
    assert "overwrite" in command("infer", file, *inputs, "-o", tmp_path, status=2).stderr
    assert ".png" in command("infer", file, PHOTOGRAPH, "-o", tmp_path / "y.gif", status=2).stderr


def test_named_inputs_and_outputs(tmp_path):
    text = (
        "(float[n] a, float b) => (float[n] sum, float[n] gap) { sum = Add(a, b) gap = Sub(a, b) }"
    )
    write_model(tmp_path, model(text))
    np.save(tmp_path / "a.npy", np.float32([5, 7]))
    np.save(tmp_path / "b.npy", np.float32(2))
    command("infer", "net.onnx", "b=b.npy", "a=a.npy", "-o", "gap=y.npy", cwd=tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [3, 5]
    command("infer", "net.onnx", "a=a.npy", "b=b.npy", "-o", "all", cwd=tmp_path)
    assert np.load(tmp_path / "all" / "a.sum.npy").tolist() == [7, 9]
    assert (
        "NAME=PATH"
        in command("infer", "net.onnx", "a.npy", "-o", "y.npy", cwd=tmp_path, status=2).stderr
    )


def test_inspect_shows_kernels_classes_and_memory():
    plan = json.loads(
        command("inspect", DENOISER, "--shape", "1x3x64x48", "--json", "--profile").stdout
    )
    convs = [step for step in plan["steps"] if step["op"] == "Conv"]
    assert [step["class"] for step in convs] == ["dense", *["grouped", "dense"] * 5, "dense"]
    assert not [step for step in convs if "ref" in step["kernel"]]
    assert all(step["seconds"] > 0 for step in plan["steps"])
    assert plan["multiply_adds"] == 64 * 48 * (2 * 32 * 27 + 5 * 32 * (16 * 9 + 32))
    [device] = plan["devices"]
    assert (device["name"], device["peak_bytes"]) == ("cpu", plan["whole_bytes"])
    assert 0 < device["weight_bytes"] < device["peak_bytes"]
    assert plan["whole_bytes"] > 3 * 32 * 64 * 48 * 4 and plan["work_ratio"] == 1
    table = command("inspect", DENOISER).stdout
    assert "Conv+Relu" in table and "float32 [1,3,256,256]" in table
    assert "[1,4,8,8]" in command("inspect", DENOISER, "--shape", "1x4x8x8", status=1).stderr
    assert "1x3x224x224" in command("inspect", DENOISER, "--shape", "big", status=2).stderr


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    def limit(*flags, **env):
        arguments = ["inspect", DENOISER, "--shape", "1x3x200x2000000000", *flags]
        return command(*arguments, status=1, env=env).stderr.split("the limit is ")[1].split(":")[0]

    file = tmp_path / "server.toml"
    file.write_bytes(
        b'\xef\xbb\xbf# Notepad\r\ngrpc_port = 9\r\ndevice-memory-limit = "1Mi" # small\r\n'
    )
    assert limit("--config", file) == limit(CONVSERVE_CONFIG=str(file)) == "1.0 MiB"
    assert limit("--config", file, CONVSERVE_DEVICE_MEMORY_LIMIT="2GiB") == "2.0 GiB"
    assert limit("--device-memory-limit", "2GB", CONVSERVE_DEVICE_MEMORY_LIMIT="2GiB") == "1.9 GiB"
    assert (
        limit("--config", file, CONVSERVE_DEVICE_MEMORY_LIMIT="tcp://localhost:8001") == "1.0 MiB"
    )


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("treads = 2", "'treads'"),
        ("threads = many", "many"),
        ("threads = [1, 2]", "one value"),
        ("[serve]\nthreads = 2", "top level"),
        ('device-memory-limit = "lots"', "512MiB"),
    ],
)
def test_a_wrong_setting_names_its_file(tmp_path, content, phrase):
    (tmp_path / "server.toml").write_text(content)
    error = command("selftest", "--config", tmp_path / "server.toml", status=2).stderr
    assert "server.toml" in error and phrase in error


def test_the_demo_client_removes_most_of_the_noise(tmp_path):
    with Server(DENOISER) as server:
        flags = [
            "--url",
            server.url,
            "--metrics-url",
            server.metrics_url,
            "--output",
            tmp_path / "demo.png",
        ]
        printed = subprocess.check_output(
            [sys.executable, ROOT / "examples" / "demo.py", *flags], text=True
        )
    assert "compute" in printed
    roughness = np.abs(np.diff(np.asarray(Image.open(tmp_path / "demo.png"), float), axis=0))
    assert roughness[:, -451:].mean() < roughness[:, :451].mean() / 5
