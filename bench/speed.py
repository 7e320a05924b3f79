"""Measures the figures of docs/speed.md, in about twelve minutes."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tritonclient.grpc as triton
import zoo
from matplotlib import pyplot
from peers import Array, Peer, burst
from processes import ROOT, output_of, serve
from throughput import jpeg_to_label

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


def fixed_copy(name: str, x: Array, folder: Path) -> Path:
    model = onnx.load(zoo.exported(name))
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, x.shape, strict=True):
        axis.dim_value = size
    onnx.save(model, folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


def agrees(got: Array | None, want: Array) -> bool:
    if got is None or got.size != want.size:
        return False
    return bool(np.linalg.norm(got.ravel() - want.ravel()) <= 1e-4 * np.linalg.norm(want))


def race(name: str, x: Array, engines: list[str], threads: int) -> dict[str, float]:
    """Each engine's best median of a round. A peer that disagrees with the first is left out."""
    with ExitStack() as stack:
        file = fixed_copy(name, x, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        peers = {}
        for engine in engines:
            peers[engine] = Peer(engine, file, x, threads)
            stack.callback(peers[engine].close)
        want = peers[engines[0]].result
        server = stack.enter_context(serve(zoo.exported(name), *on_cpu(threads)))
        ours = Served(stack.enter_context(triton.InferenceServerClient(server.url)), name)
        if want is None or not agrees(ours.infer(x), want):
            raise SystemExit(f"{name}: the result is not that of {engines[0]}")
        turns: dict[str, Callable[[], list[float]]] = {
            "convserve": lambda: burst(lambda: ours.compute_seconds(x))
        }
        turns |= {engine: peer.burst for engine, peer in peers.items() if agrees(peer.result, want)}
        rounds = [
            {key: statistics.median(turn()) for key, turn in turns.items()} for _ in range(ROUNDS)
        ]
    return {engine: min(medians[engine] for medians in rounds) for engine in turns}


def on_cpu(threads: int) -> list[str]:
    return ["--devices=cpu", f"--threads={threads}"]


def fma_peak(threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++23", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        source, program = str(ROOT / "bench" / "fma_peak.cpp"), f"{folder}/fma_peak"
        subprocess.run(["g++", *flags, source, "-o", program], check=True)
        return float(subprocess.check_output([program, str(threads)]))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def milliseconds(times: dict[str, float], engines: list[str]) -> list[str]:
    return [f"{times[engine] * 1e3:.1f}" if engine in times else "-" for engine in engines]


def draw(results: dict[str, dict[str, float]], file: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(9, 3.6), layout="constrained")
    for place, engine in enumerate(["convserve", *RIVALS, "ncnn"]):
        speeds = [
            min(times[rival] for rival in RIVALS) / times.get(engine, np.inf)
            for times in results.values()
        ]
        axes.bar(np.arange(len(results)) + (place - 1.5) / 5, speeds, 0.2, label=engine)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(results)), results, rotation=25, ha="right")
    axes.set_ylabel("Speed over the faster of\nONNX Runtime and OpenVINO")
    axes.legend(frameon=False, ncols=2, loc="upper left")
    figure.savefig(file, dpi=110)


def models(threads: int) -> None:
    engines = ["convserve", *RIVALS, "ncnn"]
    peak = fma_peak(threads)
    print(f"FMA peak on {threads} threads: {2 * peak / 1e9:.0f} GFLOP/s")
    print_row("Model, side", *engines, "Gain", "Share of peak")
    results, gains = {}, []
    for name, side in zoo.SIDES.items():
        times = results[name] = race(name, noise(1, side), engines[1:], threads)
        shape = f"--shape=1x3x{side}x{side}"
        plan = json.loads(
            output_of("inspect", zoo.exported(name), shape, "--json", "--devices=cpu")
        )
        gains.append(min(times[rival] for rival in RIVALS) / times["convserve"])
        share = plan["multiply_adds"] / times["convserve"] / peak
        print_row(
            f"{name}, {side}", *milliseconds(times, engines), f"{gains[-1]:.2f}x", f"{share:.0%}"
        )
    print(f"geometric mean {statistics.geometric_mean(gains):.2f}x")
    draw(results, ROOT / "out" / "speed.png")


def batches(threads: int) -> None:
    engines = ["convserve", "ONNX Runtime", "PyTorch"]
    print_row("ResNet-50, batch", *(f"{engine}, ms for each image" for engine in engines))
    for batch in (1, 2, 4, 8, 16):
        times = race("resnet50", noise(batch, 224), engines[1:], threads)
        print_row(batch, *milliseconds({key: t / batch for key, t in times.items()}, engines))


def overheads(threads: int) -> None:
    with (
        serve(zoo.exported("resnet50"), *on_cpu(threads)) as server,
        triton.InferenceServerClient(server.url) as client,
    ):
        ours, x = Served(client, "resnet50"), noise(1, 224)
        ours.infer(x)

        def outside() -> float:
            totals = ours.totals()
            return (
                float(totals.success.ns - totals.compute_infer.ns - totals.compute_input.ns) / 1e9
            )

        def added_by(request: Array, total: Callable[[], float]) -> float:
            before = total()
            ours.infer(request)
            return total() - before

        def planning() -> float:
            return server.metric("stage_duration_seconds_sum", stage="compile")

        spent = statistics.median(added_by(x, outside) for _ in range(100))
        planned = [added_by(noise(1, side), planning) for side in range(160, 480, 17)]
    print(f"ResNet-50 at 224, outside computing and decoding: {spent * 1e3:.2f} ms")
    print(f"  a new shape is planned in {statistics.median(planned) * 1e3:.0f} ms, ", end="")
    print(f"at most {max(planned) * 1e3:.0f} ms")


PARTS = {"models": models, "batches": batches, "overheads": overheads, "jpeg": jpeg_to_label}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="all by default")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    packages = ("onnxruntime", "openvino", "ncnn", "torch")
    print(", ".join(f"{package} {version(package)}" for package in packages))
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.threads)


if __name__ == "__main__":
    main()
