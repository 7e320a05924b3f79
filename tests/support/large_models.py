"""Models, and ways to watch a process, for the tests of large requests."""

import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from harness import model, noise, tensor, wait_until

IMAGE = "float[n, 3, h, w]"


def local_net(channels=8, classes=3):
    """A few layers with a stride, a dilation and a skip connection."""
    return model(
        f"""({IMAGE} x) => (float[n, {classes}, h, w] y) {{
          a = Conv<pads=[1,1,1,1]>(x, first) r = Relu(a)
          p = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(r)
          b = Conv<pads=[2,2,2,2], dilations=[2,2]>(p, middle)
          size = Shape(a) u = Resize<mode="linear">(b, , , size) s = Add(a, u)
          y = Conv(s, last)
        }}""",
        first=noise(channels, 3, 3, 3) / 5,
        middle=noise(channels, channels, 3, 3, seed=1) / channels,
        last=noise(classes, channels, 1, 1, seed=2) / channels,
    )


def barrier_net():
    """What comes before its InstanceNorm costs more to compute again than to spill."""
    return model(
        f"""({IMAGE} x) => ({IMAGE} y) {{
          a = Conv<pads=[3,3,3,3]>(x, first) b = Conv<pads=[2,2,2,2]>(a, second)
          y = InstanceNormalization(b, scale, scale)
        }}""",
        first=noise(32, 3, 7, 7) / 10,
        second=noise(3, 32, 5, 5, seed=1) / 30,
        scale=noise(3),
    )


def centring_net():
    """Reads its input twice."""
    return model(f"({IMAGE} x) => ({IMAGE} y) {{ m = GlobalAveragePool(x) y = Sub(x, m) }}")


def endless():
    """A minute of work, which always has to be stopped, in steps so short that it runs whole."""
    steps = " ".join(f"v{i + 1} = Conv<pads=[7,7,7,7]>(v{i}, w)" for i in range(3000))
    text = f"(float[1, 32, h, k] v0) => (float[1, 32, h, k] v3000) {{ {steps} }}"
    return model(text, w=0 * noise(32, 32, 15, 15)), [tensor("v0", noise(1, 32, 112, 112))]


def runs_started(server, name):
    return server.metric("stage_duration_seconds_count", model=name, stage="queue")


def held_until(count):
    """A config whose requests wait in the queue until that many samples have come."""
    return f"""max_batch_size: 8 dynamic_batching {{
      preferred_batch_size: {count} max_queue_delay_microseconds: 3600000000 }}"""


@contextmanager
def running(server, name, inputs, **options):
    """Starts a request for a model that is endless(), and cancels it afterwards."""
    started = runs_started(server, name)
    call = server.client.async_infer(name, inputs, lambda result, error: None, **options)
    wait_until(lambda: runs_started(server, name) > started)
    try:
        yield
    finally:
        call.cancel()


def scene(height, width, batch=1):
    """On a slope, so that statistics taken over a part differ from the whole's."""
    slope = np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    return noise(batch, 3, height, width) + slope


def peak_mib(pid, field="VmHWM"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def skip_if_sanitized():
    """Called just before a bound on resident memory, when all else has been checked."""
    if "ASAN_OPTIONS" in os.environ:
        pytest.skip("AddressSanitizer's own memory would be counted")


def open_files_in(pid, folder):
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            found.append(os.readlink(link))
        except FileNotFoundError:
            continue
    return [name for name in found if name.startswith(str(folder))]
