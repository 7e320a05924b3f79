"""Measures the figures of docs/speed.md, in about twelve minutes."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
import zoo
from matplotlib import pyplot
from peers import Array
from processes import ROOT, output_of, serve
from race import RIVALS, Served, gain, milliseconds, noise, on_cpu, print_row, race
from throughput import jpeg_to_label


def fma_peak(threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++23", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        source, program = str(ROOT / "bench" / "fma_peak.cpp"), f"{folder}/fma_peak"
        subprocess.run(["g++", *flags, source, "-o", program], check=True)
        return float(subprocess.check_output([program, str(threads)]))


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
        times = results[name] = race(zoo.exported(name), noise(1, side), engines[1:], threads)
        shape = f"--shape=1x3x{side}x{side}"
        plan = json.loads(
            output_of("inspect", zoo.exported(name), shape, "--json", "--devices=cpu")
        )
        gains.append(gain(times))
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
        times = race(zoo.exported("resnet50"), noise(batch, 224), engines[1:], threads)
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
