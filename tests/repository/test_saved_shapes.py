"""--cache-dir."""

import json
import signal

import numpy as np
import pytest
from harness import add_model, classifier, command, model, noise, serve, tensor, wait_until

SIDES = 9, 12
# As the first release wrote it. It must open in every later one.
FORMAT_1 = """{"format":1,"model":"0123456789abcdef","devices":"cpu fp32",
"libraries":"convserve 0.1.0 (oneDNN 3.13.4, libvips 8.18.2, ONNX opsets 6 to 27)",
"shapes":[[{"datatype":"FP32","shape":[1,3,9,9]}],[{"datatype":"FP32","shape":[1,3,12,12]}]]}"""


@pytest.fixture
def file(tmp_path):
    add_model(tmp_path / "models", "net", classifier("n, 3, h, w"))
    path = tmp_path / "cache" / "model-net" / "1.json"
    path.parent.mkdir(parents=True)
    return path


def misses_and_log(folder):
    with serve(folder / "models", "--cache-dir", folder / "cache") as server:
        for side in SIDES:
            server.infer("net", noise(1, 3, side, side))
        return server.metric("plan_cache_misses_total"), server.log()


def test_shapes_outlive_a_restart_and_pass_to_a_new_version(tmp_path, file):
    assert misses_and_log(tmp_path)[0] == 2
    misses, log = misses_and_log(tmp_path)
    assert misses == 0 and "planned again" not in log
    add_model(tmp_path / "models", "net", classifier("n, 3, h, w", classes=4), version=2)
    misses, log = misses_and_log(tmp_path)
    assert misses == 0 and "planned again" in log
    assert sorted(path.name for path in file.parent.iterdir()) == ["1.json", "2.json"]


def test_shapes_outlive_a_crash(tmp_path, file):
    with serve(tmp_path / "models", "--cache-dir", tmp_path / "cache") as server:
        server.infer("net", noise(1, 3, 9, 9))
        wait_until(lambda: file.exists() and json.loads(file.read_text())["shapes"])
        server.exit_status = -signal.SIGKILL
        server.process.kill()
    assert misses_and_log(tmp_path)[0] == 1


def test_the_first_format_opens(tmp_path, file):
    file.write_text(FORMAT_1)
    assert misses_and_log(tmp_path)[0] == 0


@pytest.mark.parametrize(
    "damaged", [FORMAT_1[:-9], "", "[]", "\0" * 99, FORMAT_1.replace("[1,3,9,9]", '"wide"')]
)
def test_a_damaged_file_gives_a_warning_and_is_rebuilt(tmp_path, file, damaged):
    file.write_text(damaged)
    misses, log = misses_and_log(tmp_path)
    assert misses == 2 and "is damaged" in log
    assert len(json.loads(file.read_text())["shapes"]) == 2


def test_a_shape_that_no_longer_runs_does_not_fail_the_load(tmp_path, file):
    file.write_text(FORMAT_1.replace("9,9", "1,-5"))
    assert misses_and_log(tmp_path)[0] == 1


def test_a_later_format_is_left_alone(tmp_path, file):
    file.write_text('{"format": 2}')
    assert "later release" in misses_and_log(tmp_path)[1]
    assert file.read_text() == '{"format": 2}'


def test_values_that_decide_a_shape_are_saved_with_it(tmp_path):
    source = model("(float[6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")
    add_model(tmp_path / "models", "net", source)
    for misses in (1, 0):
        with serve(tmp_path / "models", "--cache-dir", tmp_path / "cache") as server:
            inputs = [tensor("x", noise(6)), tensor("to", np.int64([3, 2]))]
            assert server.client.infer("net", inputs).as_numpy("y").shape == (3, 2)
            assert server.metric("plan_cache_misses_total") == misses


def test_a_folder_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    flags = "--model-repository", tmp_path, "--cache-dir", tmp_path / "file" / "cache"
    assert "--cache-dir" in command("serve", *flags, status=1).stderr
