"""Tensors in a client's shared memory, over both transports."""

import os
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from harness import add_model, assert_refused, model, noise, serve, times
from tritonclient.utils import InferenceServerException
from web import address

A, B = noise(5), noise(5, seed=1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    both = "(float[n] a, float[n] b) => (float[n] s, float[n] d) { s = Add(a, b) d = Sub(a, b) }"
    add_model(folder, "net", model(both))
    with serve(folder, "--allow-client-shm", "true", "--max-queue-bytes", "64MiB") as running:
        yield running


class Shared:
    """A region that starts off a page's edge, with A at its byte 4."""

    def __init__(self, library, client, file):
        self.library, self.client, self.file = library, client, file
        self.key = "/" + Path(file.name).name
        file.truncate(1003)
        os.pwrite(file.fileno(), A.tobytes(), 7)
        client.register_system_shared_memory("r", self.key, 1000, offset=3)

    def infer(self, source=("r", 20, 4), target=("r", 100, 500)):
        a, b = (self.library.InferInput(name, [5], "FP32") for name in "ab")
        a.set_shared_memory(*source)
        b.set_data_from_numpy(B)
        s, d = (self.library.InferRequestedOutput(name) for name in "sd")
        s.set_shared_memory(*target)
        return self.client.infer("net", [a, b], outputs=[s, d])


@pytest.fixture(params=[tritonclient.grpc, tritonclient.http], ids=["grpc", "http"])
def shared(request, server):
    url = server.url if request.param is tritonclient.grpc else address(server)
    with (
        request.param.InferenceServerClient(url) as client,
        NamedTemporaryFile(dir="/dev/shm") as file,
    ):
        yield Shared(request.param, client, file)
        client.unregister_system_shared_memory()
        client.unregister_cuda_shared_memory()


def refused(phrase):
    return pytest.raises(InferenceServerException, match=phrase)


def test_shared_and_sent_tensors_mix(shared, server):
    np.testing.assert_array_equal(shared.infer().as_numpy("d"), A - B)
    assert os.pread(shared.file.fileno(), 24, 503) == (A + B).tobytes() + bytes(4)
    status = server.client.get_system_shared_memory_status("r").regions["r"]
    assert (status.key, status.offset, status.byte_size) == (shared.key, 3, 1000)


def test_nothing_outside_a_region_is_touched(shared):
    for source in (("r", 20, 981), ("r", 2**63 - 1, 2**63 - 1)):
        with refused("outside"):
            shared.infer(source)
    with refused("shared_memory_byte_size is 19"):
        shared.infer(target=("r", 19))
    with refused("no region 'q'"):
        shared.infer(("q", 20))
    for size, offset in ((1004, 0), (2, 2**64 - 1)):
        with refused("outside"):
            shared.client.register_system_shared_memory("q", shared.key, size, offset)
    with refused("already"):
        shared.client.register_system_shared_memory("r", shared.key, 1)
    with refused("cannot open"):
        shared.client.register_system_shared_memory("q", f"/../shm{shared.key}", 1)


def test_a_client_that_shrinks_its_memory_gets_an_error(shared):
    for size in (400, 0):
        shared.file.truncate(size)
        with refused("shrunk"):
            shared.infer()
        assert os.path.getsize(shared.file.name) == size


def test_a_region_is_claimed_before_it_is_copied(shared):
    shared.file.truncate(1 << 40)
    shared.client.register_system_shared_memory("huge", shared.key, 1 << 40)
    with refused("--max-queue-bytes"):
        shared.infer(("huge", 1 << 40))


def test_it_is_off_by_default(tmp_path):
    add_model(tmp_path, "net", times(2))
    with serve(tmp_path) as server:
        assert_refused(
            lambda: server.client.register_system_shared_memory("r", "/r", 1),
            "UNIMPLEMENTED",
            "--allow-client-shm",
        )
        assert not server.client.get_system_shared_memory_status().regions
