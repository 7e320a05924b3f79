"""Requests that wait together, and the config's say in how they run."""

import io

import numpy as np
import pytest
from harness import (
    add_model,
    assert_close,
    assert_refused,
    classifier,
    identity,
    model,
    noise,
    onnxruntime_result,
    saved,
    serve,
    wait_until,
)
from large_models import endless, held_until, running, runs_started
from PIL import Image

NET = classifier("n, 3, h, w")
LOOKUP = model(
    "(int64[n, 1] x) => (float[n, 1] y) { y = Gather(table, x) }", table=np.float32([5, 6, 7])
)
CENTRING = model("(float[n, 2] x) => (float[n, 2] y) { m = ReduceMean<axes=[0]>(x) y = Sub(x, m) }")
# Its samples keep their places in a batch of up to six, and rotate in a larger one.
ROTATING = model(
    """(float[n, 2] x) => (float[n, 2] y) {
      a = Slice(x, six, end) b = Slice(x, zero, six) y = Concat<axis=0>(a, b)
    }""",
    zero=[0],
    six=[6],
    end=[1000],
)
SLOW, SLOW_INPUTS = endless()
MODELS = {
    "plain": (NET, ""),
    "eight": (NET, held_until(8)),
    "pair": (NET, held_until(2)),
    "patient": (NET, held_until(3)),
    "brief": (NET, "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 50000 }"),
    "same": (identity(), held_until(4)),
    "lookup": (LOOKUP, held_until(3)),
    "centring": (CENTRING, held_until(8)),
    "rotating": (ROTATING, held_until(8)),
    "ranked": (
        SLOW,
        "max_batch_size: 1 dynamic_batching { priority_levels: 3 default_priority_level: 2 }",
    ),
    "strict": (
        NET,
        """max_batch_size: 8 dynamic_batching {
          preferred_batch_size: 3 max_queue_delay_microseconds: 3600000000
          default_queue_policy { max_queue_size: 2 allow_timeout_override: true } }""",
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (source, config) in MODELS.items():
        add_model(folder, name, source, config_pbtxt=config)
    with serve(folder, "--threads", 1) as started:
        yield started


def batches(server, name):
    statistics = server.client.get_inference_statistics(name).model_stats[0]
    return {batch.batch_size: batch.compute_infer.count for batch in statistics.batch_stats}


def enqueue(server, name, x, **options):
    depth = server.metric("queue_depth", model=name)
    future = server.submit(name, x, **options)
    wait_until(lambda: server.metric("queue_depth", model=name) > depth)
    return future


def all_at_once(server, name, inputs):
    return [server.submit(name, x) for x in inputs]


def assert_each_gets_its_own(futures, inputs, source=NET):
    for future, x in zip(futures, inputs, strict=True):
        assert_close(future.result(60), onnxruntime_result(source, x=x))


def test_statistics_count_requests_samples_and_runs(server):
    inputs = [noise(batch, 3, 8, 8, seed=batch) for batch in (3, 1, 4)]
    assert_each_gets_its_own(all_at_once(server, "eight", inputs), inputs)
    assert batches(server, "eight") == {8: 1}

    statistics = server.client.get_inference_statistics("eight", "1").model_stats[0]
    assert (statistics.inference_count, statistics.execution_count) == (8, 1)
    assert statistics.inference_stats.success.count == statistics.inference_stats.queue.count == 3
    assert statistics.last_inference > 0 and statistics.inference_stats.compute_infer.ns > 0
    assert len(server.client.get_inference_statistics().model_stats) == len(MODELS)
    assert_refused(lambda: server.client.get_inference_statistics("none"), "NOT_FOUND")


def test_statistics_count_a_request_in_all_stages_or_in_none(server):
    def counts():
        stages = server.client.get_inference_statistics("pair").model_stats[0].inference_stats
        names = ("success", "queue", "compute_input", "compute_infer", "compute_output")
        return {getattr(stages, name).count for name in names}

    enqueue(server, "pair", noise(1, 3, 8, 8)).call.cancel()
    wait_until(lambda: server.metric("requests_total", model="pair", code="CANCELLED"))
    waiting = enqueue(server, "pair", noise(1, 3, 8, 8))
    assert counts() == {0}
    server.infer("pair", noise(1, 3, 8, 8))
    waiting.result(60)
    assert counts() == {2}


def test_a_model_without_a_config_says_that_it_batches(server):
    assert server.client.get_model_config("plain").config.HasField("dynamic_batching")


def test_a_delay_ends_at_a_preferred_size_and_holds_up_no_other_model(server):
    inputs = [noise(1, 3, 8, 8, seed=i) for i in range(3)]
    futures = [enqueue(server, "patient", x) for x in inputs[:2]]
    server.infer("brief", inputs[0])
    assert not any(future.done() for future in futures)
    futures.append(server.submit("patient", inputs[2]))
    assert_each_gets_its_own(futures, inputs)
    assert batches(server, "patient") == {3: 1}

    enqueue(server, "patient", inputs[0]).call.cancel()
    wait_until(lambda: server.metric("requests_total", model="patient", code="CANCELLED"))


def test_a_request_that_fails_while_computing_fails_alone(server):
    first, bad, last = all_at_once(server, "lookup", [np.int64([[i]]) for i in (2, 99, 0)])
    assert (first.result(60), last.result(60)) == (7, 5)
    assert_refused(lambda: bad.result(60), "INVALID_ARGUMENT", "99")


def test_members_of_a_batch_keep_their_own_kinds_of_output(server):
    pictures = [Image.new("RGB", (5, 4), colour) for colour in ("red", "teal")]
    file = server.submit("same", saved(pictures[0], "PNG"), parameters={"encoding": "png"})
    plain = [server.submit("same", saved(picture, "PNG")) for picture in pictures]
    mask = server.submit("same", saved(pictures[1], "PNG"), parameters={"threshold": 0.25})
    assert Image.open(io.BytesIO(file.result(60)[0])).tobytes() == pictures[0].tobytes()
    for result, picture in zip(plain, pictures, strict=True):
        assert_close(result.result(60)[0], np.transpose(picture, (2, 0, 1)) / np.float32(255))
    assert mask.result(60)[0, :, 0, 0].tolist() == [0, 1, 1]
    assert batches(server, "same") == {4: 1}


@pytest.mark.parametrize("name", ["centring", "rotating"])
def test_samples_that_could_mix_are_never_merged(server, name):
    inputs = [noise(2, 2, seed=i) for i in range(4)]
    assert_each_gets_its_own(all_at_once(server, name, inputs), inputs, MODELS[name][0])
    assert batches(server, name) == {2: 4}
    assert "'centring': requests are not batched" in server.log()


def test_a_higher_priority_goes_first(server):
    """Each runs until it is cancelled, and the next starts only if the right one was cancelled."""
    calls = {}
    with running(server, "ranked", SLOW_INPUTS, priority=1):
        for priority in (3, 0, 1):
            calls[priority] = server.client.async_infer(
                "ranked", SLOW_INPUTS, lambda result, error: None, priority=priority
            )
            wait_until(lambda: server.metric("queue_depth", model="ranked") == len(calls))
    for started, priority in enumerate((1, 0, 3), 2):
        wait_until(lambda started=started: runs_started(server, "ranked") == started)
        assert server.metric("queue_depth", model="ranked") == 4 - started
        calls[priority].cancel()


def test_the_queue_policy_limits_the_count_and_the_wait(server):
    x = noise(1, 3, 8, 8)
    assert_refused(server.submit("strict", x, timeout=1000).result, "UNAVAILABLE", "timeout")
    waiting = [enqueue(server, "strict", x) for _ in range(2)]
    assert_refused(lambda: server.infer("strict", x), "UNAVAILABLE", "max_queue_size")
    waiting[1].call.cancel()
    wait_until(lambda: server.metric("queue_depth", model="strict") == 1)
    inputs = [x, noise(2, 3, 8, 8)]
    assert_each_gets_its_own([waiting[0], server.submit("strict", inputs[1])], inputs)
