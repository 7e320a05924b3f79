"""Other engines, at the model's own precision and on a fixed shape, which is their best case.

Each has a process of its own, which is frozen between its turns so that its threads cannot spin.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Runner = Callable[[], Any]


def with_onnxruntime(file: Path, x: Array, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options)
    return lambda: session.run(None, {"x": x})[0]


def with_openvino(file: Path, x: Array, threads: int) -> Runner:
    # Without this, importing it reports to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    return lambda: request.infer(x, share_inputs=True, share_outputs=True)[0]


def with_ncnn(file: Path, x: Array, threads: int) -> Runner:
    import ncnn

    converter = Path(sys.executable).with_name("pnnx")
    command = [str(converter), file.name, "fp16=0", f"inputshape={list(x.shape)}".replace(" ", "")]
    subprocess.run(command, cwd=file.parent, capture_output=True, check=True)
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(file.with_suffix(".ncnn.param"))) != 0:
        raise RuntimeError("ncnn cannot load the converted model")
    net.load_model(str(file.with_suffix(".ncnn.bin")))

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            return extractor.extract("out0")[1].numpy()[None].copy()

    return run


def with_pytorch(file: Path, x: Array, threads: int) -> Runner:
    import torch
    import zoo

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    image = torch.from_numpy(x).contiguous(memory_format=torch.channels_last)
    net = zoo.network(file.stem).to(memory_format=torch.channels_last)
    frozen = torch.jit.freeze(torch.jit.trace(net, image))
    return lambda: frozen(image).numpy()


ENGINES = {
    "ONNX Runtime": with_onnxruntime,
    "OpenVINO": with_openvino,
    "ncnn": with_ncnn,
    "PyTorch": with_pytorch,
}


def burst(measure: Callable[[], float]) -> list[float]:
    """Times for about a third of a second, after one run that wakes threads and fills caches."""
    measure()
    times, end = [measure()], time.monotonic() + 0.3
    while time.monotonic() < end:
        times.append(measure())
    return times


def work(engine: str, file: Path, x: Array, threads: int, parent: Connection) -> None:
    run = ENGINES[engine](file, x, threads)

    def measure() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    run()
    parent.send(run())
    while parent.recv():
        parent.send(burst(measure))


class Peer:
    """`result` is None if the engine cannot run the model."""

    def __init__(self, engine: str, file: Path, x: Array, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(engine, file, x, threads, theirs))
        self.process.start()
        theirs.close()
        try:
            self.result: Array | None = self.pipe.recv()
            self.signal(signal.SIGSTOP)
        except EOFError:
            self.result = None

    def signal(self, number: int) -> None:
        assert self.process.pid is not None
        os.kill(self.process.pid, number)

    def burst(self) -> list[float]:
        self.signal(signal.SIGCONT)
        self.pipe.send(True)
        times: list[float] = self.pipe.recv()
        self.signal(signal.SIGSTOP)
        return times

    def close(self) -> None:
        self.process.kill()
        self.process.join()
