"""Each stated limit, the log, and shutdown."""

import json
import queue

import grpc
import numpy as np
import pytest
from harness import add_model, assert_refused, identity, model, noise, serve, tensor, wait_until
from large_image_calls import call, chunk, start
from large_models import barrier_net, centring_net, endless, held_until, running, scene

MIB = 2**20


def mebibytes(count):
    return np.zeros((1, 3, 256, count * 1024 // 3), np.float32)


def status_of(replies):
    with pytest.raises(grpc.RpcError) as caught:
        list(replies)
    return caught.value.code().name, caught.value.details()


def test_message_size_and_rank(tmp_path):
    add_model(tmp_path, "same", identity())
    add_model(tmp_path, "deep", identity("a, b, c, d, e"))
    with serve(tmp_path, "--max-message-bytes", "2MiB", "--max-tensor-rank", 4) as server:
        assert_refused(lambda: server.infer("same", mebibytes(3)), "RESOURCE_EXHAUSTED", "2097152")
        deep = noise(1, 1, 1, 1, 1)
        assert_refused(
            lambda: server.infer("deep", deep), "RESOURCE_EXHAUSTED", "--max-tensor-rank"
        )
        assert server.infer("same", mebibytes(1)).shape == mebibytes(1).shape


def test_buffers_in_flight_are_bounded(tmp_path):
    add_model(tmp_path, "same", identity(), config_pbtxt=held_until(3))
    add_model(
        tmp_path, "grow", model("(float[1] x) => (float[n] y) { y = Expand(x, n) }", n=[10**7])
    )
    with serve(tmp_path, "--max-queue-bytes", "32MiB") as server:
        assert_refused(
            server.submit("same", mebibytes(33)).result, "RESOURCE_EXHAUSTED", "33554432"
        )
        refused = server.submit("grow", noise(1))
        assert_refused(refused.result, "RESOURCE_EXHAUSTED", "--max-queue-bytes")
        waiting = [server.submit("same", mebibytes(8)) for _ in range(2)]
        wait_until(lambda: server.metric("queue_depth", model="same") == 2)
        assert (
            server.metric("memory_bytes", kind="messages")
            == server.metric("queue_bytes")
            > 15 * MIB
        )
        refused = server.submit("same", mebibytes(9))
        assert_refused(refused.result, "UNAVAILABLE", "--max-queue-bytes")
        for future in waiting:
            future.call.cancel()
        wait_until(lambda: server.metric("queue_bytes") == 0)


def test_spill_is_bounded_for_plans_and_for_uploads(tmp_path):
    add_model(tmp_path, "barrier", barrier_net())
    add_model(tmp_path, "centring", centring_net())
    with serve(tmp_path, "--device-memory-limit", "8MiB", "--max-spill-bytes", "4MiB") as server:
        refused = server.submit("barrier", scene(2000, 500))
        assert_refused(refused.result, "RESOURCE_EXHAUSTED", "--max-spill-bytes")
        assert server.metric("device_busy_seconds_total") == 0

        upload = [chunk(offset * MIB, MIB) for offset in range(48)]
        with call(server, [start("centring", (1, 3, 4096, 1024)), *upload]) as replies:
            code, message = status_of(replies)
        assert code == "RESOURCE_EXHAUSTED" and "--max-spill-bytes" in message
        assert server.infer("barrier", scene(600, 500)).shape == (1, 3, 600, 500)


def test_streams_are_counted_and_a_stalled_one_is_ended(tmp_path):
    add_model(tmp_path, "same", identity())
    with serve(tmp_path, "--max-streams", 1, "--stall-timeout-secs", 2) as server:
        silence = queue.Queue()
        silence.put(start())
        with call(server, iter(silence.get, None)) as stalled:
            assert next(stalled).HasField("accepted")
            with call(server, [start()]) as second:
                assert status_of(second)[0] == "RESOURCE_EXHAUSTED"
            code, message = status_of(stalled)
        silence.put(None)
        assert code == "DEADLINE_EXCEEDED" and "--stall-timeout-secs" in message
        wait_until(lambda: server.metric("queue_bytes") == 0)


def test_a_client_that_stops_reading_loses_its_stream(tmp_path):
    add_model(tmp_path, "same", identity())
    with serve(tmp_path, "--stall-timeout-secs", 1) as server:
        upload = (chunk(offset * MIB, MIB) for offset in range(768))
        messages = (
            message for part in ([start(shape=(1, 3, 2**16, 1024))], upload) for message in part
        )
        with call(server, messages) as unread:
            wait_until(lambda: server.metric("requests_total", model="same"))
            assert status_of(unread)[0] == "CANCELLED"
        wait_until(lambda: server.metric("queue_bytes") == 0)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_outside_text_stays_text_in_the_log(tmp_path, log_format):
    name = 'a"\n2026-01-01 error forged\x1b[31m{}%v'
    add_model(tmp_path, name, identity(), config_pbtxt="instance_group {}")
    with serve(tmp_path, "--log-format", log_format) as server:
        assert server.infer(name, noise(1, 3, 2, 2)).shape == (1, 3, 2, 2)
        log = server.log()
    assert "forged" in log and "\x1b" not in log and "\n2026-01-01 error" not in log
    if log_format == "json":
        records = [json.loads(line) for line in log.splitlines()]
        assert all(record.keys() == {"time", "level", "message"} for record in records)
        assert {record["level"] for record in records} == {"info", "warning"}


def test_shutdown_closes_idle_streams_and_does_not_wait_for_them(tmp_path):
    add_model(tmp_path, "same", identity())
    events = queue.Queue()
    with serve(tmp_path, "--exit-timeout-secs", 3600) as server:
        server.client.start_stream(lambda result, error: events.put(error))
        server.client.async_stream_infer("same", [tensor("x", noise(1, 3, 2, 2))])
        assert events.get(timeout=60) is None
        server.process.terminate()
        assert "shutting down" in events.get(timeout=60).message()
        assert server.process.wait(60) == 0


def test_work_that_outlasts_the_grace_period_is_stopped(tmp_path):
    slow, inputs = endless()
    add_model(tmp_path, "slow", slow)
    with serve(tmp_path, "--exit-timeout-secs", 1) as server, running(server, "slow", inputs):
        server.process.terminate()
        assert server.process.wait(60) == 0
