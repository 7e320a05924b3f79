"""Requests that are split, sent through Triton's client."""

import io
import json
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import (
    add_model,
    assert_close,
    assert_refused,
    command,
    model,
    noise,
    onnxruntime_result,
    serve,
    wait_until,
)
from large_models import barrier_net, local_net, open_files_in, peak_mib, scene, skip_if_sanitized
from PIL import Image

MIB = 2**20


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    add_model(repository, "local", local_net())
    add_model(repository, "barrier", barrier_net())
    add_model(repository, "classes", local_net(classes=100))
    attention = """(float[1, 3, h, w] x) => (float[1, 3, p] y) {
        v = Reshape(x, flat) t = Transpose<perm=[0,2,1]>(v) scores = MatMul(t, v)
        p = Softmax(scores) y = MatMul(v, p) }"""
    add_model(repository, "attention", model(attention, flat=np.array([1, 3, -1])))
    return repository


def test_concurrent_requests_share_one_limit(models):
    inputs = [scene(301 + 50 * i, 703, batch=1 + i % 2) for i in range(6)]
    with serve(models, "--device-memory-limit", "3MiB") as server, ThreadPoolExecutor(12) as pool:
        jobs = [(name, x) for x in inputs for name in ("local", "barrier")]
        results = list(pool.map(lambda job: server.infer(*job), jobs))
        assert 0 < server.metric("device_memory_peak_bytes") <= 3 * MIB
    for (name, x), y in zip(jobs, results, strict=True):
        assert_close(y, onnxruntime_result(models / name / "1" / "model.onnx", x=x))


def test_models_whose_weights_do_not_fit_together_take_turns(tmp_path):
    text = "(float[1, 256, 8, 8] x) => (float[1, 256, 6, 6] y) { y = Conv(x, w) }"
    nets = {str(i): model(text, w=noise(256, 256, 3, 3, seed=i)) for i in range(3)}
    for name, net in nets.items():
        add_model(tmp_path, name, net)
    x = noise(1, 256, 8, 8)
    with serve(tmp_path, "--device-memory-limit", "4MiB") as server:
        for name in "012021":
            assert_close(server.infer(name, x), onnxruntime_result(nets[name], x=x))
        assert server.metric("device_memory_peak_bytes") <= 4 * MIB
        assert server.metric("plan_cache_evictions_total") > 0


def test_only_large_images_are_sharded_and_inspect_foretells_their_traffic(models):
    flags = ["--devices", "cpu:0,cpu:1,cpu:2", "--shard-min-pixels", 50_000]
    flags += ["--device-memory-limit", "4MiB"]
    x = scene(901, 1003)
    with serve(models, *flags) as server:
        server.infer("barrier", scene(40, 40))
        assert server.metric("halo_bytes_total") == 0
        assert_close(server.infer("barrier", x), onnxruntime_result(barrier_net(), x=x))
        arguments = ["inspect", models / "barrier", "--shape", "1x3x901x1003", *flags]
        plan = json.loads(command(*arguments, "--json").stdout)
        assert server.metric("halo_bytes_total", model="barrier") == plan["halo_bytes"] > 0
        assert server.metric("spill_bytes_total") == plan["spill_bytes"] == x.nbytes
        assert [sample.value > 0 for sample in server.samples("device_busy_seconds_total")] == [
            True
        ] * 3
    assert plan["barriers"] == [{"op": "Moments", "node": "y"}] and plan["work_ratio"] == 1
    assert all(0 < device["peak_bytes"] <= 4 * MIB for device in plan["devices"])
    assert plan["whole_bytes"] > 32 * x.nbytes / 3
    table = command(*arguments).stdout
    assert all(word in table for word in ("unsplit", "cpu:2", "halos", "barrier", "work ratio"))


def test_small_requests_spread_over_the_devices(models):
    x = scene(200, 200)
    with serve(models, "--devices", "cpu:0,cpu:1") as server, ThreadPoolExecutor(8) as pool:
        for y in pool.map(lambda _: server.infer("barrier", x), range(24)):
            assert_close(y, onnxruntime_result(barrier_net(), x=x))
        assert all(sample.value > 0 for sample in server.samples("device_busy_seconds_total"))
        assert server.metric("halo_bytes_total") == 0


@pytest.mark.parametrize("encoding", [{}, {"encoding": "png"}])
def test_a_mask_never_needs_all_of_its_scores_at_once(models, encoding):
    x = scene(1000, 1000)
    with serve(models, "--device-memory-limit", "32MiB") as server:
        mask = server.infer("classes", x, argmax=True, **encoding)
        peak = peak_mib(server.process.pid)
    mask = np.asarray(Image.open(io.BytesIO(mask[0]))) if encoding else mask[0]
    want = onnxruntime_result(local_net(classes=100), x=x)[0].argmax(0)
    assert (mask == want).mean() > 0.9999
    skip_if_sanitized()
    assert peak < 300


def test_what_cannot_be_split_is_refused_by_name_before_any_work(models):
    with serve(models, "--device-memory-limit", "64MiB") as server:
        phrases = "Softmax 'p'", "16.0 GiB", "cannot be split", "--device-memory-limit"
        assert_refused(
            lambda: server.infer("attention", scene(256, 256)), "RESOURCE_EXHAUSTED", *phrases
        )
        assert server.metric("device_busy_seconds_total") == 0


def test_spill_files_go_on_success_error_and_kill(models, tmp_path):
    x = scene(1500, 1500)
    with serve(models, "--device-memory-limit", "8MiB", "--spill-dir", tmp_path) as server:
        pid = server.process.pid
        server.infer("barrier", x)
        assert server.metric("spill_bytes_total") == x.nbytes and not open_files_in(pid, tmp_path)

        # To the server, a limit on the size of its files looks like a full disk.
        usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (MIB, usual[1]))
        phrases = "cannot write a spill file", str(tmp_path), "--spill-dir"
        assert_refused(lambda: server.infer("barrier", x), "RESOURCE_EXHAUSTED", *phrases)
        assert not open_files_in(pid, tmp_path)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)

        with ThreadPoolExecutor(1) as pool:
            pool.submit(server.infer, "barrier", x)
            wait_until(lambda: open_files_in(pid, tmp_path))
            server.exit_status = -signal.SIGKILL
            server.process.kill()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--devices", "cpu:0,cpu:0"], "twice"),
        (["--devices", "cpu:x"], "not a device"),
        (["--devices", "cpu:0,"], "not a device"),
        (["--spill-dir", "/no/such/folder"], "/no/such/folder"),
    ],
)
def test_wrong_devices_and_folders_stop_the_server_at_once(models, flags, phrase):
    assert phrase in command("serve", "--model-repository", models, *flags, status=1).stderr
