"""Good, bad and cancelled requests while models reload. Fails on a wrong reply or a leak."""

import argparse
import io
import itertools
import queue
import random
import shutil
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import tritonclient.grpc as triton
from onnx import numpy_helper
from PIL import Image
from processes import peak_mib, serve
from tritonclient.utils import InferenceServerException

CLIENTS = 6
CHANNELS = 16


def publish(repository: Path, version: int, is_broken: bool) -> None:
    """A version multiplies by its number, through three convolutions."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
      net (float[n, 3, h, w] x) => (float[n, 3, h, w] y) {
        a = Conv(x, widen) b = Conv<pads=[1,1,1,1]>(a, middle) y = Conv(b, narrow) }""")
    centre = np.pad(np.eye(CHANNELS)[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
    widen = np.eye(CHANNELS, 3)[..., None, None]
    weights = {"widen": widen, "middle": version * centre, "narrow": widen.swapaxes(0, 1)}
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    content = model.SerializeToString()
    folder = repository / "net" / str(version)
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(content[: len(content) // 2] if is_broken else content)
    shutil.rmtree(folder.with_name(str(version - 3)), ignore_errors=True)


def tensor(value: Any) -> list[Any]:
    is_file = isinstance(value, bytes)
    array = np.array([value], dtype=object) if is_file else value
    item = triton.InferInput("x", list(array.shape), "BYTES" if is_file else "FP32")
    item.set_data_from_numpy(array)
    return [item]


class Client:
    def __init__(self, url: str, seed: int) -> None:
        self.client = triton.InferenceServerClient(url)
        self.random = np.random.default_rng(seed)

    def image(self, least: int, most: int) -> Any:
        height, width = self.random.integers(least, most, 2)
        return self.random.random((1, 3, height, width), np.float32)

    def png(self) -> tuple[bytes, Any]:
        pixels = (self.image(20, 200) * 255).astype(np.uint8)
        file = io.BytesIO()
        Image.fromarray(pixels[0].transpose(1, 2, 0)).save(file, "PNG")
        return file.getvalue(), pixels / 255

    @staticmethod
    def check(reply: Any, x: Any) -> None:
        factor = int(reply.get_response().model_version)
        np.testing.assert_allclose(reply.as_numpy("y") / factor, x, atol=1e-4)

    def expect(self, code: str, name: str, value: Any) -> None:
        try:
            self.client.infer(name, tensor(value))
        except InferenceServerException as error:
            if error.status() == f"StatusCode.{code}":
                return
            raise
        raise AssertionError(f"a request was answered, not refused with {code}")

    def send(self, x: Any) -> None:
        self.check(self.client.infer("net", tensor(x)), x)

    def encoded(self) -> None:
        file, x = self.png()
        self.check(self.client.infer("net", tensor(file)), x)

    def streamed(self) -> None:
        replies: queue.Queue[Any] = queue.Queue()
        self.client.start_stream(lambda result, error: replies.put(error or result))
        inputs = [self.image(16, 18) for _ in range(4)]
        for x in inputs:
            self.client.async_stream_infer("net", tensor(x))
        for x in inputs:
            self.check(replies.get(timeout=60), x)
        self.client.stop_stream()

    def cancelled(self) -> None:
        replies: queue.Queue[Any] = queue.Queue()
        x = self.image(500, 800)
        call = self.client.async_infer(
            "net", tensor(x), lambda result, error: replies.put(error or result)
        )
        time.sleep(self.random.random() / 20)
        call.cancel()
        reply = replies.get(timeout=60)
        if not isinstance(reply, InferenceServerException):
            self.check(reply, x)
        elif reply.status() != "StatusCode.CANCELLED":
            raise reply

    def run(self, deadline: float) -> Counter[str]:
        kinds: dict[str, tuple[int, Callable[[], None]]] = {
            "batched": (30, lambda: self.send(self.image(32, 33))),
            "new shape": (10, lambda: self.send(self.image(8, 200))),
            "split": (1, lambda: self.send(self.image(600, 800))),
            "image": (6, self.encoded),
            "stream": (3, self.streamed),
            "cancelled": (2, self.cancelled),
            "cut image": (3, lambda: self.expect("INVALID_ARGUMENT", "net", self.png()[0][:200])),
            "bad shape": (3, lambda: self.expect("INVALID_ARGUMENT", "net", self.image(4, 9)[0])),
            "no model": (2, lambda: self.expect("NOT_FOUND", str(random.random()), b"")),
        }
        counts: Counter[str] = Counter()
        while time.monotonic() < deadline:
            [kind] = random.choices(list(kinds), [weight for weight, _ in kinds.values()])
            kinds[kind][1]()
            counts[kind] += 1
        return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        repository = Path(folder) / "models"
        publish(repository, 1, is_broken=False)
        flags = ["--model-control-mode=poll", "--repository-poll-secs=1", f"--cache-dir={folder}"]
        limits = ["--devices=cpu", "--device-memory-limit=64MiB"]
        with serve("--model-repository", repository, *flags, *limits) as server:
            deadline = time.monotonic() + seconds
            runs = [pool.submit(Client(server.url, seed).run, deadline) for seed in range(CLIENTS)]
            resident = []
            for tick in itertools.count(1):
                if time.monotonic() > deadline or any(run.done() for run in runs):
                    break
                resident.append(peak_mib(server.pid, "VmRSS"))
                if tick % 8 == 0:
                    publish(repository, 1 + tick // 8, is_broken=tick % 24 == 0)
                time.sleep(0.5)
            counts = sum((run.result() for run in runs), Counter[str]())
    print(f"{counts.total()} requests and {tick // 8} new versions, every reply right")
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    fifths = [statistics.median(part) for part in np.array_split(resident, 5)]
    print("resident MiB in each fifth:", ", ".join(f"{value:.0f}" for value in fifths))
    if fifths[-1] > 1.1 * fifths[1]:
        raise SystemExit("memory grew")


if __name__ == "__main__":
    main()
