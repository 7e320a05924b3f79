"""Models that come, change and go while the server runs."""

import shutil
import threading
from contextlib import contextmanager

import numpy as np
import onnx
from harness import (
    Server,
    add_model,
    assert_refused,
    classifier,
    command,
    health,
    model,
    noise,
    serve,
    times,
    wait_until,
)
from large_models import peak_mib

POLL = "--model-control-mode", "poll", "--repository-poll-secs", 1
EXPLICIT = "--model-control-mode", "explicit"
ONE = np.float32([1])


def states(server):
    return {(m.name, m.version): m.state for m in server.client.get_model_repository_index().models}


@contextmanager
def steady_load(server, name):
    answers, failures, stop = [], [], threading.Event()

    def ask():
        while not stop.wait(0.001):
            try:
                answers.append(server.infer(name, ONE)[0])
            except Exception as error:
                failures.append(error)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        wait_until(lambda: answers or failures)
        yield answers
    finally:
        stop.set()
        thread.join()
    assert failures == []


def test_polling_swaps_versions_and_loses_no_request(tmp_path):
    add_model(tmp_path, "net", times(2))
    with serve(tmp_path, *POLL, "--strict-readiness") as server:
        with steady_load(server, "net") as answers:
            whole = times(3).SerializeToString()
            (tmp_path / "net" / "2").mkdir()
            (tmp_path / "net" / "2" / "model.onnx").write_bytes(whole[: len(whole) // 2])
            wait_until(lambda: states(server).get(("net", "2")) == "UNAVAILABLE")
            assert server.infer("net", ONE) == 2 and server.client.is_server_ready()
            assert [s.value for s in server.samples("model_ready", version="2")] == [0]

            (tmp_path / "net" / "2" / "model.onnx").write_bytes(whole)
            wait_until(lambda: answers[-1] == 3)
            assert states(server) == {("net", "2"): "READY"}
            wait_until(lambda: not server.samples("requests_total", version="1"))

            (tmp_path / "net" / "config.pbtxt").write_text("max_batch: 1")
            wait_until(lambda: states(server).get(("net", "")) == "UNAVAILABLE")
            (tmp_path / "net" / "config.pbtxt").unlink()
            onnx.save(times(4), tmp_path / "net" / "2" / "model.onnx")
            wait_until(lambda: answers[-1] == 4)
        assert answers == sorted(answers) and set(answers) == {2, 3, 4}
        assert server.metric("plan_cache_misses_total", version="2") == 0


def test_polling_adds_and_removes_models_and_outlasts_a_missing_repository(tmp_path):
    models = tmp_path / "models"
    add_model(models, "old", times(2))
    with serve(models, *POLL) as server:
        models.rename(tmp_path / "away")
        wait_until(lambda: "the models stay as they are" in server.log())
        assert server.infer("old", ONE) == 2
        add_model(tmp_path / "away", "new", times(5))
        shutil.rmtree(tmp_path / "away" / "old")
        (tmp_path / "away").rename(models)
        wait_until(lambda: states(server) == {("new", "1"): "READY"})
        assert_refused(lambda: server.infer("old", ONE), "NOT_FOUND")
        assert_refused(lambda: server.client.load_model("new"), "UNAVAILABLE", "explicit")


def test_a_kubernetes_volume_is_followed_through_its_links(tmp_path):
    def publish(stamp, factor):
        file = add_model(tmp_path / stamp, "net", times(factor))
        onnx.save(times([factor]), file, save_as_external_data=True, location="w", size_threshold=0)
        (tmp_path / "..next").symlink_to(stamp)
        (tmp_path / "..next").rename(tmp_path / "..data")

    publish("..first", 2)
    (tmp_path / "net").symlink_to("..data/net")
    with serve(tmp_path, *POLL) as server:
        assert server.infer("net", ONE) == 2
        publish("..second", 3)
        wait_until(lambda: server.infer("net", ONE) == 3)


def test_links_do_not_lead_weights_or_labels_out_of_the_repository(tmp_path):
    models = tmp_path / "models"
    for name, target in {"inside": models / "weights", "outside": tmp_path / "weights"}.items():
        file = add_model(models, name, times(2))
        onnx.save(times([2]), file, save_as_external_data=True, location="w", size_threshold=0)
        (file.parent / "w").rename(target)
        (file.parent / "w").symlink_to(target)
    add_model(models, "labelled", classifier())
    (models / "labelled" / "labels.txt").symlink_to(tmp_path / "weights")
    with serve(models) as server:
        assert server.infer("inside", ONE) == 2
        for name in ("outside", "labelled"):
            assert "is a link that does not stay inside" in server.index()[name].reason


def test_explicit_control(tmp_path):
    models = tmp_path / "models"
    for name in ("first", "second", "third"):
        add_model(models, name, times(2))
    add_model(tmp_path, "beside", times(2))
    with serve(models, *EXPLICIT, "--load-model", "first", "--load-model", "third") as server:
        assert server.index()["second"].reason == "unloaded"
        assert_refused(lambda: server.infer("second", ONE), "NOT_FOUND")
        server.client.load_model("second")
        assert server.infer("second", ONE) == 2

        broken = add_model(models, "first", times(3), version=2)
        broken.write_bytes(b"")
        assert_refused(lambda: server.client.load_model("first"), "INVALID_ARGUMENT", "empty")
        assert server.infer("first", ONE) == 2
        onnx.save(times(3), broken)
        server.client.load_model("first")
        assert server.infer("first", ONE) == 3

        server.client.unload_model("third")
        assert not server.client.is_model_ready("third")
        for name in ("../beside", str(tmp_path / "beside"), "first/1", "", "."):
            assert_refused(lambda name=name: server.client.load_model(name), "NOT_FOUND")
        assert_refused(lambda: server.client.load_model("first", config="{}"), "UNIMPLEMENTED")


def test_models_to_load_come_from_a_star_a_variable_or_a_list(tmp_path):
    for name in "abc":
        add_model(tmp_path, name, times(2))
    (tmp_path / "settings.toml").write_text('load-model = ["a", "c"]\nstrict-readiness = true')
    for flags, env, wanted in [
        (["--load-model=*"], {}, "abc"),
        ([], {"CONVSERVE_LOAD_MODEL": "a,b"}, "ab"),
        (["--config", tmp_path / "settings.toml"], {}, "ac"),
    ]:
        with Server("--model-repository", tmp_path, *EXPLICIT, *flags, env=env) as server:
            assert "".join(filter(server.client.is_model_ready, "abc")) == wanted
    serving = "serve", "--model-repository", tmp_path
    assert "'d'" in command(*serving, *EXPLICIT, "--load-model", "d", status=1).stderr
    assert "explicit" in command(*serving, "--load-model", "a", status=2).stderr


def test_unloading_returns_the_memory(tmp_path):
    layers = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(100))
    weights = {f"w{i}": noise(512, 512, seed=i) / 23 for i in range(100)}
    text = f"(float[1, 512] x) => (float[1, 512] y) {{ v0 = Relu(x) {layers} y = Relu(v100) }}"
    add_model(tmp_path, "net", model(text, **weights))
    # AddressSanitizer would hold on to what is freed.
    env = {"ASAN_OPTIONS": "quarantine_size_mb=0:allocator_release_to_os_interval_ms=0"}
    with Server("--model-repository", tmp_path, *EXPLICIT, env=env) as server:
        server.client.load_model("net")
        server.infer("net", noise(1, 512))
        loaded = peak_mib(server.process.pid, "VmRSS")
        server.client.unload_model("net")
        wait_until(lambda: server.metric("device_memory_bytes") == 0)
        wait_until(lambda: peak_mib(server.process.pid, "VmRSS") < loaded - 95)


def test_strict_readiness_fails_until_a_broken_model_is_mended(tmp_path):
    add_model(tmp_path, "good", times(2))
    broken = add_model(tmp_path, "net", times(2))
    broken.write_bytes(b"not a model")
    with serve(tmp_path, *POLL, "--strict-readiness") as server:
        assert not server.client.is_server_ready()
        assert (health(server.url), health(server.url, "liveness")) == ("NOT_SERVING", "SERVING")
        assert "not ready" in command("status", "--url", server.url, status=1).stdout
        onnx.save(times(3), broken)
        wait_until(lambda: health(server.url) == "SERVING")
        port = server.url.rpartition(":")[2]
        assert "is ready" in command("status", env={"CONVSERVE_GRPC_PORT": port}).stdout


def test_configured_shapes_are_warm_and_a_guess_never_fails_a_load(tmp_path):
    sample = 'model_warmup { name: "wide" batch_size: 2 inputs { key: "x" value { dims: %s } } }'
    for name, config in {
        "sampled": "max_batch_size: 4 " + sample % "[3, 9, 11]",
        "preferring": """max_batch_size: 4 input { name: "x" dims: [3, 8, 8] }
            dynamic_batching { preferred_batch_size: 4 }""",
        "mistaken": "max_batch_size: 4 " + sample % "[4, 9, 11]",
    }.items():
        add_model(tmp_path, name, classifier("n, 3, h, w"), config_pbtxt=config)
    below = "(int64[1] x) => (float[1] y) { i = Sub(x, nine) y = Gather(table, i) }"
    add_model(tmp_path, "picky", model(below, nine=[9], table=np.float32([4])))
    with serve(tmp_path) as server:
        server.infer("sampled", noise(2, 3, 9, 11))
        for batch in (1, 4):
            server.infer("preferring", noise(batch, 3, 8, 8))
        assert server.infer("picky", np.int64([9])) == 4
        assert server.metric("plan_cache_misses_total") == 0
        assert "model_warmup 'wide'" in server.index()["mistaken"].reason
