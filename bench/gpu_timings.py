"""The check bundle's steps that time models, from an input on the host to an output there.

On a GPU each command first passes the self-test with the same settings. A missed target is
reported, and does not fail its step.
"""

import re
import shutil
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import gpu_models
import gpu_peers
from gpu_program import BUNDLE, CheckError, Setup, SkipError, finding, report_in, run

# The least speed over eager PyTorch's that is aimed for on a GPU, by batch size.
TARGETS = {1: 2.0, 16: 1.2}
# For each tuning choice: its setting, and the values to compare.
CHOICES = {
    "layout": ("gpu_layout", ["nchw", "nhwc"]),
    "graphs": ("gpu_graphs", ["true", "false"]),
    "heuristic": ("gpu_heuristic", ["a", "b"]),
    "workspace": ("gpu_workspace", ["1MiB", "1GiB", "4GiB"]),
    "pool": ("gpu_memory_pool", ["true", "false"]),
    "fusion": ("gpu_fusion", ["off", "ready", "compiled"]),
}


def profile(setup: Setup, model: Path, batch: int, side: int, **settings: object) -> Any:
    """Logs the costliest kernels, each timed with a wait of its own."""
    report = setup.inspect(model, (batch, 3, side, side), "--profile", **settings)
    costs: Counter[str] = Counter()
    for step in report["steps"]:
        costs[f"{step['op']} on {step['kernel']}"] += round(step["seconds"] * 1e6)
    for kernel, microseconds in costs.most_common(8):
        print(f"{microseconds:8} us  {kernel}")
    return report


def describe(report: Any) -> str:
    plain = sum(step["kernel"].startswith("cuda:conv") for step in report["steps"])
    remark = f" with {plain} convolutions not on cuDNN" if plain else ""
    return f"{report['run_seconds'] * 1e3:.2f} ms{remark}"


def beside_peers(setup: Setup, precision: str) -> None:
    model = gpu_models.resnet(setup.is_short)
    side, batches = (32, [1]) if setup.is_short else (224, [1, 4, 16])
    ours = {batch: profile(setup, model, batch, side, precision=precision) for batch in batches}
    for batch, report in ours.items():
        finding(f"batch {batch}: convserve {describe(report)}")
    peers = gpu_peers.present(setup.device, precision)
    if "PyTorch" not in peers:
        finding("PyTorch and torchvision are not installed, so the targets are not checked")
    for peer in peers:
        with setup.case(peer):
            command = sys.executable, "-B", BUNDLE / "gpu_peers.py", peer, model, setup.device
            flags = ["--short"] if setup.is_short else []
            times = report_in(run(*command, precision, side, *batches, *flags))
            for batch, report in ours.items():
                theirs = times[str(batch)]
                speed = theirs / report["run_seconds"]
                line = f"batch {batch}: {peer} {theirs * 1e3:.2f} ms; convserve is at {speed:.2f}x"
                if peer == "PyTorch" and setup.is_gpu and batch in TARGETS:
                    line += f", {TARGETS[batch]}x {'met' if speed >= TARGETS[batch] else 'MISSED'}"
                finding(line)


def compare_choices(setup: Setup, choice: str) -> None:
    setting, values = CHOICES[choice]
    if setup.is_short:
        cases = [(gpu_models.unet(4), 1, 16)]
    elif choice == "pool":
        # Only a split run allocates for each request.
        cases = [(gpu_models.unet(), 1, 1024)]
    elif choice == "fusion":
        cases = [(gpu_models.resnet(False), 16, 224), (gpu_models.mobile(), 16, 224)]
    else:
        resnet = gpu_models.resnet(False)
        cases = [(resnet, 1, 224), (resnet, 16, 224)]
        cases += [(gpu_models.unet(), 1, 1024)] if choice == "layout" else []
    fixed: dict[str, object] = {"device_memory_limit": "256MiB"} if choice == "pool" else {}
    for precision in dict.fromkeys([setup.fastest_precision, "fp32"]):
        for model, batch, side in cases:
            for value in values:
                name = f"{model.stem}, batch {batch}, {precision}, {value}"
                with setup.case(name):
                    start = time.monotonic()
                    settings = {**fixed, "precision": precision, setting: value}
                    report = profile(setup, model, batch, side, **settings)
                    finding(f"{name}: {describe(report)}; {time.monotonic() - start:.0f} s in all")


def beside_tensorrt(setup: Setup) -> None:
    tool = shutil.which("trtexec") or shutil.which("/usr/src/tensorrt/bin/trtexec")
    if not tool or not setup.is_gpu:
        raise SkipError("it needs TensorRT's trtexec, and a GPU")
    model = gpu_models.resnet(setup.is_short)
    for batch in TARGETS:
        with setup.case(f"batch {batch}"):
            ours = profile(setup, model, batch, 224, precision="fp16")["run_seconds"] * 1e3
            flags = f"--shapes=x:{batch}x3x224x224", "--fp16", "--useCudaGraph", "--duration=1"
            output = run(tool, f"--onnx={model}", *flags, "--timingCacheFile=timings")
            if not (found := re.search(r"\] Latency: .*median = ([\d.]+) ms", output)):
                raise CheckError("trtexec reported no latency")
            finding(f"batch {batch}, fp16: convserve {ours:.2f} ms, TensorRT {found[1]} ms")
