"""What Prometheus sees, and what happens when requests pile up."""

import functools
import itertools
import queue

from harness import (
    DENOISER,
    add_model,
    assert_refused,
    classifier,
    command,
    noise,
    saved,
    serve,
    tensor,
    wait_until,
)
from large_models import endless, held_until, running, runs_started
from PIL import Image


def test_every_stage_and_outcome_is_recorded_before_the_reply(tmp_path):
    add_model(tmp_path, "net", classifier("n, 3, h, w"))
    with serve(tmp_path, "--plan-cache-size", 2, "--device-memory-limit", "1GiB") as server:
        for side in (8, 9, 8, 10, 8):
            server.infer("net", noise(2, 3, side, side))
        server.infer("net", saved(Image.new("RGB", (9, 9)), "PNG"))
        assert_refused(lambda: server.infer("net", noise(1)), "INVALID_ARGUMENT")
        assert_refused(lambda: server.infer("made up", noise(1)), "NOT_FOUND")

        def of_net(name, **labels):
            return server.metric(name, model="net", version="1", **labels)

        outcomes = {
            (s.labels["model"], s.labels["code"]): s.value for s in server.samples("requests_total")
        }
        assert outcomes == {("net", "OK"): 6, ("net", "INVALID_ARGUMENT"): 1, ("", "NOT_FOUND"): 1}
        assert of_net("request_duration_seconds_count") == 7
        for stage, count in {
            "queue": 6,
            "decode": 6,
            "compile": 4,
            "compute": 6,
            "encode": 6,
        }.items():
            assert of_net("stage_duration_seconds_count", stage=stage) == count
        assert 0 < of_net("stage_duration_seconds_sum") <= of_net("request_duration_seconds_sum")
        assert [of_net(f"plan_cache_{kind}_total") for kind in ("hits", "misses", "evictions")] == [
            2,
            4,
            2,
        ]
        assert (of_net("batch_size_sum"), of_net("queue_depth")) == (11, 0)

        buckets = server.samples("request_duration_seconds_bucket", model="net")
        bounds = [float(bucket.labels["le"]) for bucket in buckets]
        assert (bounds[0], bounds[-2]) == (0.0001, 600)
        used, peak, limit = (
            server.metric(f"device_memory_{kind}bytes", device="cpu")
            for kind in ("", "peak_", "limit_")
        )
        assert 0 < used <= peak <= limit == 2**30
        assert server.metric("device_busy_seconds_total", device="cpu") > 0


def test_a_fixed_shape_is_planned_at_load_without_counting_as_a_request(tmp_path):
    add_model(tmp_path, "net", classifier("1, 3, 8, 8"))
    with serve(tmp_path) as server:
        server.infer("net", noise(1, 3, 8, 8))
        assert server.metric("plan_cache_hits_total") == 1
        assert server.metric("plan_cache_misses_total") == 0


def test_a_full_queue_refuses_and_cancelling_frees_the_device(tmp_path):
    slow, slow_inputs = endless()
    add_model(tmp_path, "slow", slow)
    add_model(tmp_path, "net", classifier(), config_pbtxt=held_until(3))
    x = noise(1, 3, 8, 8)
    with serve(tmp_path, "--max-queue-size", 2, "--exit-timeout-secs", 1) as server:
        for _ in range(2):
            server.submit("net", x)
        wait_until(lambda: server.metric("queue_depth", model="net") == 2)
        assert_refused(lambda: server.infer("net", x), "UNAVAILABLE", "--max-queue-size")
        with running(server, "slow", slow_inputs):
            wait_until(lambda: server.metric("executors") == 1)
        wait_until(lambda: server.metric("executors") == 0)
        wait_until(lambda: server.metric("requests_total", model="slow"))
        assert server.metric("requests_total", model="slow", code="CANCELLED") == 1


def test_a_deadline_stops_the_run(tmp_path):
    slow, inputs = endless()
    add_model(tmp_path, "slow", slow)
    with serve(tmp_path) as server:
        # On a busy machine, a deadline may pass before its request has arrived, or begun to run.
        for seconds in (2**i for i in itertools.count()):
            call = functools.partial(server.client.infer, "slow", inputs, client_timeout=seconds)
            assert_refused(call, "DEADLINE_EXCEEDED")
            if runs_started(server, "slow"):
                break
        server.client.infer("slow", [tensor("v0", noise(1, 32, 1, 1))])
        assert server.metric("requests_total", model="slow", code="OK") == 1


def test_sigterm_lets_an_accepted_request_finish(tmp_path):
    add_model(tmp_path, "net", DENOISER)
    inputs, results = [tensor("noisy", noise(4, 3, 512, 512))], queue.Queue()
    with serve(tmp_path) as server:
        server.client.async_infer("net", inputs, lambda result, error: results.put(error))
        wait_until(lambda: server.metric("plan_cache_misses_total"))
        server.process.terminate()
        assert results.get(timeout=60) is None
        assert server.process.wait(60) == 0


def test_a_taken_port_is_an_error(tmp_path):
    with serve(tmp_path) as server:
        grpc_port = server.url.rpartition(":")[2]
        metrics_port = server.metrics_url.rpartition(":")[2].partition("/")[0]
        for ports, flag in (((grpc_port, 0), "--grpc-port"), ((0, metrics_port), "--metrics-port")):
            flags = ["--grpc-port", ports[0], "--metrics-port", ports[1]]
            assert flag in command("serve", "--model-repository", tmp_path, *flags, status=1).stderr
