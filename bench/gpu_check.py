"""Proves and times a device. It runs from the folder that scripts/gpu-check packs.

It needs NumPy, PyTorch, torchvision and onnx. One step that fails does not stop the next.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision.models
from torch import nn

HERE = Path(__file__).resolve().parent
CONVSERVE = HERE / "bin" / "convserve"
ARCHITECTURES = ["resnext50_32x4d", "mobilenet_v2", "efficientnet_b0", "convnext_tiny"]
# The least speed over PyTorch's that is aimed for, by batch size.
TARGETS = {1: 2.0, 16: 1.2}
FLOAT16_TOLERANCE = 0.05
# Time on a GPU is often rationed. This leaves room within 8 minutes for the imports above.
DEADLINE = time.monotonic() + 435


class CheckError(Exception):
    pass


def library_path() -> str:
    """The wheels' and the toolkit's folders are seldom ones that the loader knows."""
    wheels = [lib for place in sys.path for lib in sorted(Path(place).glob("nvidia/*/lib"))]
    toolkit = sorted(Path("/usr/local/cuda").glob("lib*"))
    folders = [HERE / "lib", *os.environ.get("LD_LIBRARY_PATH", "").split(":"), *wheels, *toolkit]
    return ":".join(str(folder) for folder in folders if folder)


def seconds_left() -> float:
    left = DEADLINE - time.monotonic()
    if left <= 0:
        raise CheckError("the time is up; name this step to run it alone")
    return left


def run(*command: object, **variables: str) -> str:
    environment = {**os.environ, "LD_LIBRARY_PATH": library_path(), **variables}
    try:
        result = subprocess.run(
            list(map(str, command)),
            env=environment,
            capture_output=True,
            text=True,
            timeout=min(seconds_left(), 240),
        )
    except subprocess.TimeoutExpired as expired:
        output = (expired.stdout or b"") + (expired.stderr or b"")
        raise CheckError(f"{expired}\n{output[-6000:].decode(errors='replace')}") from None
    if result.returncode != 0:
        raise CheckError((result.stdout + result.stderr)[-6000:])
    return result.stdout


def odd_layers() -> Any:
    """Grouped, dilated, transposed and unevenly padded convolutions, and a barrier."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 4, stride=2, padding=1),
        nn.Conv2d(32, 32, 3, padding=4, dilation=4),
        nn.GroupNorm(4, 32),
        nn.Conv2d(32, 64, 3, padding=2, dilation=2, groups=8),
        nn.PReLU(64),
        nn.ConvTranspose2d(64, 16, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
    )


def relative_error(got: Any, want: Any) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def convolutions(report: Any) -> list[Any]:
    return [step for step in report["steps"] if step["op"].startswith("Conv")]


def remarks(report: Any, speed: float, target: float | None) -> str:
    notes = [] if target is None else [f"{target}x {'met' if speed >= target else 'MISSED'}"]
    plain = sum(step["kernel"].startswith("cuda:conv") for step in convolutions(report))
    return ", ".join([*notes, f"{plain} convolutions not on cuDNN"] if plain else notes)


class Check:
    def __init__(self, device: str, folder: Path) -> None:
        self.is_gpu = device == "cuda"
        self.device = f"{device}:0"
        self.pair = "cuda:0,cuda:0" if self.is_gpu else "cpu:0,cpu:1"
        if self.is_gpu and torch.cuda.device_count() > 1:
            self.pair = "cuda:0,cuda:1"
        self.precisions = ["fp32", "tf32", "fp16", "bf16"] if self.is_gpu else ["fp32"]
        self.folder = folder

    def export(self, net: Any) -> Path:
        """One batch first sets BatchNorm's statistics, so that activations keep a usual scale."""
        for layer in net.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = None
        example = torch.randn(4, 3, 128, 128)
        net.train()(example)
        path = self.folder / "model.onnx"
        axes = {"x": {0: "n", 2: "h", 3: "w"}}
        torch.onnx.export(
            net.eval(), (example,), path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        return path

    def infer(self, model: Path, x: Any, *flags: str, **variables: str) -> Any:
        np.save(self.folder / "x.npy", x.numpy())
        files = [self.folder / "x.npy", "-o", self.folder / "y.npy"]
        run(CONVSERVE, "infer", model, *files, *flags, **variables)
        return np.load(self.folder / "y.npy")

    def inspect(self, model: Path, shape: str, *flags: str) -> Any:
        flags += (f"--shape={shape}", f"--devices={self.device}", "--json")
        return json.loads(run(CONVSERVE, "inspect", model, *flags))

    def selftest(self) -> None:
        for precision in self.precisions:
            lines = run(
                CONVSERVE, "selftest", f"--devices={self.device}", f"--precision={precision}"
            )
            print(f"  {precision}: {lines.splitlines()[-1]}")

    def operator_table(self) -> None:
        tests = "*/gpu_*:OnAGpu.*" if self.is_gpu else "*/cpu_*"
        report = run(HERE / "bin" / "unit_tests", f"--gtest_filter={tests}", "--gtest_brief=1")
        if "SKIPPED" in report:
            raise CheckError(report[-2000:])
        print(" ", report.splitlines()[-1])

    def whole_and_sharded(self) -> None:
        nets = {name: getattr(torchvision.models, name)() for name in ARCHITECTURES}
        x = torch.randn(2, 3, 451, 517) + torch.linspace(-1, 1, 517)
        for name, net in {**nets, "odd layers": odd_layers()}.items():
            model = self.export(net)
            whole = self.infer(model, x, f"--devices={self.device}")
            flags = [
                f"--devices={self.pair}",
                "--shard-min-pixels=1",
                "--device-memory-limit=256MiB",
            ]
            pairs = (whole, net(x).numpy()), (self.infer(model, x, *flags), whole)
            errors = [relative_error(got, want) for got, want in pairs]
            print(f"  {name}: {errors[0]:.1e} from PyTorch; sharded, {errors[1]:.1e} from whole")
            if not all(error <= 1e-4 for error in errors):
                raise CheckError(f"{name} is wrong")
            if self.is_gpu:
                error = relative_error(self.infer(model, x, *flags, "--precision=fp16"), whole)
                print(f"    sharded at fp16, {error:.1e} from whole")
                if not error <= FLOAT16_TOLERANCE:
                    raise CheckError(f"{name} is wrong at fp16")

    def cudnn_runs_the_convolutions(self) -> None:
        """Counts cuDNN's own log of executions, less those of the start-up self-test."""
        counts: list[int] = []
        for net in (nn.Sequential(nn.ReLU()), odd_layers()):
            log = self.folder / f"cudnn{len(counts)}.log"
            model = self.export(net)
            logging = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": str(log)}
            self.infer(model, torch.randn(1, 3, 64, 64), f"--devices={self.device}", **logging)
            counts.append(log.read_text().count("cudnnBackendExecute() called"))
        for precision in self.precisions:
            steps = convolutions(self.inspect(model, "1x3x64x64", f"--precision={precision}"))
            for step in steps:
                print(f"  {precision} {step['op']} {step.get('class', '')}: {step['kernel']}")
            if not all("cudnn:" in step["kernel"] for step in steps):
                raise CheckError(f"cuDNN does not take them all at {precision}")
        if counts[1] - counts[0] < len(steps):
            raise CheckError(f"cuDNN logged {counts[1] - counts[0]} of {len(steps)} executions")

    def sanitizer(self) -> None:
        tool = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
        if not tool:
            raise CheckError("compute-sanitizer is not installed")
        tests = "--gtest_filter=OnAGpu.ShardsAFew*:OnAGpu.Convolves*:*MatchTheReference/gpu_*pad*"
        for command in (
            [CONVSERVE, "selftest", "--devices=cuda:0"],
            [HERE / "bin/unit_tests", tests],
        ):
            report = run(tool, "--error-exitcode=1", "--report-api-errors=no", *command)
            print(" ", report.splitlines()[-1])

    def pytorch_seconds(self, net: Any, batch: int, precision: str) -> float:
        """From an input on the host to an output on the host, as convserve is timed."""
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = (
            precision == "tf32"
        )
        device = "cuda" if self.is_gpu else "cpu"
        halves = {"fp16": torch.float16, "bf16": torch.bfloat16}
        net, x = net.to(device), torch.randn(batch, 3, 224, 224)
        times = []
        with torch.autocast(device, halves.get(precision), enabled=precision in halves):
            for _ in range(40 if self.is_gpu else 3):
                start = time.perf_counter()
                net(x.to(device)).cpu()
                times.append(time.perf_counter() - start)
        return statistics.median(times)

    def speed(self) -> None:
        net = torchvision.models.resnet50()
        model = self.export(net)
        print("  precision  batch  convserve ms  PyTorch ms  speed  target")
        for precision in self.precisions[:3]:
            for batch in (1, 2, 4, 8, 16):
                flags = "--profile", f"--precision={precision}"
                report = self.inspect(model, f"{batch}x3x224x224", *flags)
                ours = report["run_seconds"]
                theirs = self.pytorch_seconds(net, batch, precision)
                print(
                    f"  {precision:9}  {batch:5}  {ours * 1e3:12.2f}  {theirs * 1e3:10.2f}", end=""
                )
                print(
                    f"  {theirs / ours:4.2f}x  {remarks(report, theirs / ours, TARGETS.get(batch))}"
                )

    def fusion(self) -> None:
        """Shows which --gpu-fusion suits this GPU, on a net with Relu and one with SiLU."""
        flags = f"--devices={self.device}", "--precision=fp16", "--gpu-fusion=compiled"
        print(" ", run(CONVSERVE, "selftest", *flags).splitlines()[-1])
        for name in ("resnet18", "efficientnet_b0"):
            model = self.export(getattr(torchvision.models, name)())
            for fusion in ("off", "ready", "compiled"):
                start = time.perf_counter()
                report = self.inspect(
                    model, "16x3x224x224", "--profile", "--precision=fp16", f"--gpu-fusion={fusion}"
                )
                ours = sum("cuda:map" in step["kernel"] for step in convolutions(report))
                print(
                    f"  {name}, {fusion}: {report['run_seconds'] * 1e3:.2f} ms, {ours} epilogues"
                    f" of ours; {time.perf_counter() - start:.0f} s with planning"
                )


def stop_step(_signal: int, _frame: object) -> None:
    raise CheckError("the time is up")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help="the steps to take; all, if none is named")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore")
    torch.manual_seed(0)
    # For exports and PyTorch's timings, which run in this process.
    signal.signal(signal.SIGALRM, stop_step)
    signal.alarm(int(seconds_left()) + 5)
    failures = 0
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        check = Check(arguments.device, Path(folder))
        steps: list[Callable[[], None]] = [check.selftest, check.operator_table]
        steps += [check.whole_and_sharded, check.cudnn_runs_the_convolutions]
        steps += [check.speed, check.sanitizer, check.fusion]
        gpu_steps = [check.cudnn_runs_the_convolutions, check.sanitizer, check.fusion]
        names = [step.__name__ for step in steps]
        if not set(arguments.steps) <= set(names):
            parser.error(f"the steps are {', '.join(names)}")
        for step in steps:
            if arguments.steps and step.__name__ not in arguments.steps:
                continue
            print(step.__name__, flush=True)
            if step in gpu_steps and not check.is_gpu:
                print("  SKIPPED: it needs a GPU")
                continue
            start = time.perf_counter()
            try:
                seconds_left()
                step()
                print(f"  done in {time.perf_counter() - start:.0f} s")
            except Exception as error:
                print(f"  FAILED: {error}")
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
