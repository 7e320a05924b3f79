"""Times one model on the server and on other engines, in alternation."""

import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tritonclient.grpc as triton
from peers import Array, Peer, burst
from processes import serve

ROUNDS = 6
RIVALS = ["ONNX Runtime", "OpenVINO"]


@dataclass
class Served:
    client: Any
    name: str

    def infer(self, x: Array) -> Any:
        tensor = triton.InferInput("x", list(x.shape), "FP32")
        tensor.set_data_from_numpy(x)
        return self.client.infer(self.name, [tensor]).as_numpy("y")

    def totals(self) -> Any:
        return self.client.get_inference_statistics(self.name).model_stats[0].inference_stats

    def compute_seconds(self, x: Array) -> float:
        before = self.totals().compute_infer.ns
        self.infer(x)
        return float(self.totals().compute_infer.ns - before) / 1e9


def noise(batch: int, side: int) -> Array:
    return np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)


def fixed_copy(source: Path, x: Array, folder: Path) -> Path:
    model = onnx.load(source)
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, x.shape, strict=True):
        axis.dim_value = size
    file = folder / f"{source.parents[1].name}.onnx"
    onnx.save(model, file)
    return file


def relative_error(got: Array | None, want: Array) -> float:
    if got is None or got.size != want.size:
        return np.inf
    return float(np.linalg.norm(got.ravel() - want.ravel()) / np.linalg.norm(want))


def race(
    source: Path,
    x: Array,
    engines: list[str],
    threads: int,
    *,
    tolerance: float = 1e-4,
    variants: Mapping[str, Sequence[object]] | None = None,
) -> dict[str, float]:
    """Each engine's best median of a round. A peer that disagrees with the first is left out.

    `variants` gives the arguments of further servers of the same model, which are only timed.
    """
    name = source.parents[1].name
    with ExitStack() as stack:
        file = fixed_copy(source, x, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        peers = {}
        for engine in engines:
            peers[engine] = Peer(engine, file, x, threads)
            stack.callback(peers[engine].close)
        want = peers[engines[0]].result
        ours = {}
        for key, arguments in {"convserve": [source], **(variants or {})}.items():
            server = stack.enter_context(serve(*arguments, *on_cpu(threads)))
            ours[key] = Served(stack.enter_context(triton.InferenceServerClient(server.url)), name)
        if want is None or not relative_error(ours["convserve"].infer(x), want) <= tolerance:
            raise SystemExit(f"{name}: the result is not that of {engines[0]}")
        turns: dict[str, Callable[[], list[float]]] = {
            key: partial(burst, partial(served.compute_seconds, x)) for key, served in ours.items()
        }
        for engine, peer in peers.items():
            if relative_error(peer.result, want) <= tolerance:
                turns[engine] = peer.burst
        rounds = [
            {key: statistics.median(turn()) for key, turn in turns.items()} for _ in range(ROUNDS)
        ]
    return {engine: min(medians[engine] for medians in rounds) for engine in turns}


def on_cpu(threads: int) -> list[str]:
    return ["--devices=cpu", f"--threads={threads}"]


def gain(times: dict[str, float]) -> float:
    return min(times[rival] for rival in RIVALS if rival in times) / times["convserve"]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def milliseconds(times: dict[str, float], engines: list[str]) -> list[str]:
    return [f"{times[engine] * 1e3:.1f}" if engine in times else "-" for engine in engines]
