"""Many callers at once: none is shut out, and the limits bound them all."""

import os
import queue
import socket
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from convserve_client.messages import InferRequest
from harness import (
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
    wait_until,
)
from large_image_calls import call, chunk, start
from large_models import endless, running
from PIL import Image
from tritonclient.grpc import service_pb2

MIB = 2**20
RESIZE = "preprocess { resize { height: 32 width: 32 } }"


def test_an_endless_run_gives_way_to_other_models_and_to_its_own_small_requests(tmp_path):
    slow, inputs = endless()
    add_model(tmp_path, "slow", slow)
    add_model(tmp_path, "net", classifier())
    x = noise(1, 3, 8, 8)
    with serve(tmp_path, "--threads", 1) as server, running(server, "slow", inputs):
        assert_close(server.infer("net", x), onnxruntime_result(classifier(), x=x))
        server.client.infer("slow", [tensor("v0", noise(1, 32, 1, 1))])
        assert server.metric("requests_total", model="slow") == 1
        assert server.metric("turn_wait_seconds_total", model="net") > 0


@pytest.mark.parametrize("executors, alone, beside_three", [("auto", 4, 4), (2, 2, 2), (1, 4, 1)])
def test_executors_follow_the_load_unless_they_are_fixed(tmp_path, executors, alone, beside_three):
    slow, inputs = endless()
    add_model(tmp_path, "slow", slow)
    for name in "abc":
        add_model(tmp_path, name, slow)
    with serve(tmp_path, "--threads", 4, "--executors", executors) as server, ExitStack() as stack:
        assert server.metric("device_threads") == 4
        stack.enter_context(running(server, "slow", inputs))
        wait_until(lambda: server.metric("executor_threads") == alone)
        for name in "abc":
            stack.enter_context(running(server, name, inputs))
        wait_until(lambda: server.metric("executors") == beside_three)
        wait_until(lambda: server.metric("executor_threads") == 4)


def test_a_bad_count_of_executors_is_named():
    assert "neither auto" in command("serve", "--executors", "0", status=2).stderr


def test_the_default_limits_leave_a_tenth_of_memory_with_the_transport_counted(tmp_path):
    with serve(tmp_path) as server:
        limits = server.metric("device_memory_limit_bytes") + 2 * server.metric("queue_limit_bytes")
    assert limits <= 0.9 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def test_streams_that_send_nothing_hold_no_memory_and_no_place_in_the_queue(tmp_path):
    add_model(tmp_path, "same", identity())
    of_a_file = InferRequest(start={"model_name": "same", "inputs": [{"file_size": 10**9}]})
    with serve(tmp_path, "--max-queue-size", 1) as server, ExitStack() as stack:
        for opening in [of_a_file, start(shape=(1, 3, 8000, 8000))] * 4 + [start()]:
            messages = queue.Queue()
            messages.put(opening)
            replies = stack.enter_context(call(server, iter(messages.get, None)))
            stack.callback(messages.put, None)
            if opening is not of_a_file:
                assert next(replies).HasField("accepted")
                wait_until(lambda: server.metric("queue_depth") == 0)
        assert server.metric("queue_bytes") < 1000
        assert server.metric("memory_bytes", kind="devices") == 0
        assert_close(server.infer("same", noise(1, 3, 4, 4)), noise(1, 3, 4, 4))
        messages.put(chunk(0, 192))
        messages.put(None)
        assert sum(len(reply.chunk.data) for reply in replies) == 192


def test_idle_connections_do_not_block_a_scrape(tmp_path):
    with serve(tmp_path) as server, ExitStack() as stack:
        port = int(server.metrics_url.rpartition(":")[2].partition("/")[0])
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(40)
        ]
        assert server.metric("device_healthy") == 1
        for connection in idle:
            connection.settimeout(120)
            connection.makefile("rb").read()


def test_decoders_take_turns_at_the_memory_and_none_is_refused(tmp_path):
    add_model(tmp_path, "same", identity(), image_pbtxt=RESIZE)
    file = saved(Image.new("RGB", (2000, 2000), "teal"), "JPEG", progressive=True)
    larger = saved(Image.new("RGB", (4000, 4000)), "JPEG", progressive=True)
    with serve(tmp_path, "--max-queue-bytes", "64MiB", "--threads", 4) as server:
        futures = [server.submit("same", file) for _ in range(8)]
        assert {future.result(60).shape for future in futures} == {(1, 3, 32, 32)}
        refused = server.submit("same", larger)
        assert_refused(refused.result, "RESOURCE_EXHAUSTED", "decoding", "--max-queue-bytes")


@pytest.mark.parametrize("size", [(1, 1_000_000), (1_000_000, 1), (2, 300_000)])
def test_a_sliver_is_resized_in_little_memory(tmp_path, size):
    config = "preprocess { resize { height: 224 width: 224 } value_range: BYTE }"
    add_model(tmp_path, "same", identity("n, 1, h, w"), image_pbtxt=config)
    ramp = np.linspace(0, 255, size[0] * size[1]).reshape(size[::-1]).astype(np.uint8)
    picture = Image.fromarray(ramp)
    with serve(tmp_path, "--max-queue-bytes", "32MiB") as server:
        got = server.infer("same", saved(picture, "PNG"))[0, 0]
    want = np.asarray(picture.convert("F").resize((224, 224), Image.Resampling.BILINEAR))
    assert np.abs(got - want).max() <= 1


def test_clients_that_do_not_read_are_slowed_and_lose_nothing(tmp_path):
    add_model(tmp_path, "twice", model("(float[n] x) => (float[n] y) { y = Add(x, x) }"))
    inputs = [{"name": "x", "datatype": "FP32", "shape": [MIB // 2]}]
    request = service_pb2.ModelInferRequest(
        model_name="twice", inputs=inputs, raw_input_contents=[bytes(2 * MIB)]
    ).SerializeToString()
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
    with serve(tmp_path, "--max-queue-bytes", "64MiB") as server, ExitStack() as stack:
        streams = []
        for _ in range(8):
            channel = stack.enter_context(grpc.insecure_channel(server.url, options))
            infer = channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")
            streams.append(infer(iter([request] * 30)))
        wait_until(lambda: server.metric("memory_bytes", kind="replies") > 16 * MIB)
        assert server.infer("twice", np.float32([2])) == 4
        assert server.metric("queue_bytes") < 40 * MIB
        parse = service_pb2.ModelStreamInferResponse.FromString
        errors = [parse(reply).error_message for replies in streams for reply in replies]
    assert errors == [""] * 240


def test_a_burst_of_images_waits_for_the_runs_and_none_is_lost(tmp_path):
    config = "preprocess { resize { height: 600 width: 600 } }"
    add_model(tmp_path, "net", classifier("n, 3, h, w", classes=256), image_pbtxt=config)
    file = saved(Image.new("RGB", (8, 8), "teal"), "PNG")
    with serve(tmp_path, "--max-queue-bytes", "32MiB") as server:
        futures = [server.submit("net", file) for _ in range(30)]
        assert {future.result(120).shape for future in futures} == {(1, 256)}


def test_many_models_that_fit_only_alone_all_finish_and_those_that_never_fit_are_refused(tmp_path):
    def wide(channels):
        text = "(float[1, c, h, w] x) => (float[1, k, h, w] y) { a = Conv(x, u) y = Conv(a, v) }"
        return model(text, u=noise(channels, 512, 1, 1), v=noise(512, channels, 1, 1))

    for name, channels in {"a": 1024, "b": 1024, "c": 900, "tiny": 8, "huge": 4096}.items():
        add_model(tmp_path, name, wide(channels))
    names = ["a", "tiny", "b", "huge", "c", "tiny"] * 10
    with serve(tmp_path, "--device-memory-limit", "7MiB", "--threads", 4) as server:
        futures = [server.submit(name, noise(1, 512, 4 + i % 7, 9)) for i, name in enumerate(names)]
        for name, future in zip(names, futures, strict=True):
            if name == "huge":
                assert_refused(lambda f=future: f.result(120), "RESOURCE_EXHAUSTED")
            else:
                assert future.result(120).shape[1] == 512


def test_a_flood_of_large_messages_gets_replies_or_the_documented_refusal(tmp_path):
    source = "(float[1,3,h,w] x) => (float[1,3,1,1] y) { y = GlobalAveragePool(x) }"
    add_model(tmp_path, "net", model(source))
    x = noise(1, 3, 600, 600)
    message = service_pb2.ModelInferRequest(model_name="net", raw_input_contents=[x.tobytes()])
    message.inputs.add(name="x", datatype="FP32", shape=x.shape)
    sent = message.SerializeToString()
    with serve(tmp_path, "--max-queue-bytes", "64MiB") as server, ExitStack() as stack:
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        channels = [
            stack.enter_context(grpc.insecure_channel(server.url, own_connection)) for _ in range(8)
        ]
        method = "/inference.GRPCInferenceService/ModelInfer"
        calls = [each.unary_unary(method).future(sent) for each in channels for _ in range(10)]
        refused = [each for each in calls if each.code() != grpc.StatusCode.OK]
        assert len(refused) < len(calls)
        for each in refused:
            assert each.code() == grpc.StatusCode.UNAVAILABLE
            assert "--max-queue-bytes" in each.details()
