"""The LargeImage service, message by message."""

import queue

import grpc
import numpy as np
import pytest
from convserve_client.messages import InferRequest
from harness import add_model, identity, serve, wait_until
from large_image_calls import call, chunk, start
from large_models import barrier_net, open_files_in, peak_mib, scene, skip_if_sanitized

MIB = 2**20


@pytest.fixture
def server(tmp_path):
    add_model(tmp_path / "models", "same", identity())
    add_model(tmp_path / "models", "barrier", barrier_net())
    (tmp_path / "spill").mkdir()
    flags = "--device-memory-limit", "32MiB", "--spill-dir", tmp_path / "spill"
    with serve(tmp_path / "models", *flags) as running:
        yield running


def test_rows_travel_across_all_channels_in_chunks_cut_anywhere(server):
    x = scene(1200, 1500)
    data = x.transpose(0, 2, 1, 3).tobytes()
    pieces = [
        InferRequest(chunk={"offset": offset, "data": data[offset : offset + 777_777]})
        for offset in range(0, len(data), 777_777)
    ]
    with call(server, [start(shape=x.shape), *pieces]) as replies:
        accepted, *rest = replies
    assert accepted.accepted.input_orders[0].axes == [0, 2, 1, 3]
    (header,) = (reply.output for reply in rest if reply.HasField("output"))
    assert (header.name, header.shape, header.order.axes) == ("y", list(x.shape), [0, 2, 1, 3])
    assert b"".join(reply.chunk.data for reply in rest) == data
    progress = [reply.progress for reply in rest if reply.HasField("progress")]
    assert len(progress) > 2 and progress == sorted(progress) and progress[-1] == 1


@pytest.mark.parametrize(
    ("messages", "code", "phrase"),
    [
        ([], "INVALID_ARGUMENT", "before Start"),
        ([chunk(0, 4)], "INVALID_ARGUMENT", "must be Start"),
        ([start(), start()], "INVALID_ARGUMENT", "only chunks"),
        ([start("nobody")], "NOT_FOUND", "nobody"),
        ([start(datatype="INT8")], "INVALID_ARGUMENT", "expected FP32"),
        ([start(datatype="BYTES")], "INVALID_ARGUMENT", "in chunks"),
        ([start(shape=(1, 3, -4, 4))], "INVALID_ARGUMENT", "negative"),
        ([start(shape=(1, 3, 2**40, 2**40))], "RESOURCE_EXHAUSTED", "too many"),
        ([start(), chunk(0, 100)], "INVALID_ARGUMENT", "100 of the 192 bytes"),
        ([start(), chunk(4, 4)], "INVALID_ARGUMENT", "at offset 4"),
        ([start(), chunk(0, 193)], "INVALID_ARGUMENT", "193 came"),
        ([start(), chunk(0, 4, index=1)], "INVALID_ARGUMENT", "input 1"),
    ],
)
def test_a_wrong_stream_is_refused(server, messages, code, phrase):
    with call(server, messages) as replies, pytest.raises(grpc.RpcError) as caught:
        list(replies)
    assert caught.value.code().name == code and phrase in caught.value.details()
    assert server.infer("same", scene(4, 4)).shape == (1, 3, 4, 4)


def test_what_cannot_fit_is_refused_before_a_chunk_is_sent(server):
    messages = queue.Queue()
    messages.put(start("barrier", (1, 3, 2**36, 2**8)))
    with call(server, iter(messages.get, None)) as replies, pytest.raises(grpc.RpcError) as caught:
        next(replies)
    messages.put(None)
    assert caught.value.code().name == "RESOURCE_EXHAUSTED"
    assert "even when split" in caught.value.details()


def test_a_client_that_does_not_read_is_held_back_and_holds_up_no_one(server):
    shape, sent = (1, 3, 2**16, 4096), []

    def messages():
        yield start(shape=shape)
        for offset in range(0, 4 * np.prod(shape), MIB):
            sent.append(offset)
            yield chunk(offset, MIB)

    with call(server, messages()) as replies:
        wait_until(lambda: len(sent) > 32)
        for _ in range(100):
            assert server.infer("barrier", scene(64, 64)).shape == (1, 3, 64, 64)
        assert len(sent) < 256
        peak = peak_mib(server.process.pid)
        assert server.metric("spill_bytes_total") == 0
        replies.cancel()
        wait_until(lambda: server.metric("requests_total", code="CANCELLED") == 1)
    skip_if_sanitized()
    assert peak < 300


def test_a_client_that_goes_frees_its_memory_and_spill_files(server, tmp_path):
    messages = queue.Queue()
    messages.put(start("barrier", (1, 3, 4000, 4000)))
    for offset in range(0, 8 * MIB, MIB):
        messages.put(chunk(offset, MIB))
    with call(server, iter(messages.get, None)) as replies:
        next(reply for reply in replies if reply.progress > 0)
        assert open_files_in(server.process.pid, tmp_path / "spill")
        assert server.metric("device_memory_bytes") > MIB
    messages.put(None)
    wait_until(lambda: server.metric("requests_total", code="CANCELLED") == 1)
    assert not open_files_in(server.process.pid, tmp_path / "spill")
    assert server.metric("device_memory_bytes") < MIB
