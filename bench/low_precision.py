"""Measures the figures of docs/low-precision.md, in about ten minutes."""

import argparse
import logging
import os
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnxruntime
import zoo
from onnxruntime.quantization import QuantType, quantize_static
from peers import Array
from PIL import Image
from processes import ROOT, output_of
from race import RIVALS, fixed_copy, gain, milliseconds, noise, print_row, race, relative_error
from skimage import data

FOLDER = ROOT / "out" / "int8"
PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket", "camera", "coins", "clock", "brick"]
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])


def quantize(source: Path, file: Path, samples: Iterable[dict[str, Array]], bits: int) -> None:
    left = iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(left, None))
    file.parent.mkdir(parents=True, exist_ok=True)
    quantize_static(
        source,
        file,
        reader,
        per_channel=True,
        reduce_range=bits == 7,
        activation_type=QuantType.QUInt8,
    )


def quantized(name: str, x: Array) -> Path:
    """With seven-bit weights, since the peers' sums of full ones saturate without VNNI."""
    file = FOLDER / name / "1" / "model.onnx"
    if not file.exists():
        with TemporaryDirectory() as folder:
            quantize(fixed_copy(zoo.exported(name), x, Path(folder)), file, [{"x": x}], bits=7)
    return file


def onnxruntime_result(file: Path, x: Array, *, optimizes: bool = True) -> Array:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(file, options)
    return np.asarray(session.run(None, {session.get_inputs()[0].name: x})[0])


def rounding_spread(file: Path, x: Array) -> float:
    """A tie that falls the other way grows through a deep net, even within one engine."""
    return relative_error(onnxruntime_result(file, x), onnxruntime_result(file, x, optimizes=False))


def int8(threads: int) -> None:
    engines = ["float32", "convserve", *RIVALS]
    print_row("Model, side", "convserve, float32", *engines[1:], "Over float32", "Gain")
    gains = []
    for name, side in zoo.SIDES.items():
        x = noise(1, side)
        file = quantized(name, x)
        tolerance = 3 * rounding_spread(file, x) + 0.01
        original = {"float32": [zoo.exported(name)]}
        times = race(file, x, RIVALS, threads, tolerance=tolerance, variants=original)
        gains.append(gain(times))
        ratios = (f"{ratio:.2f}x" for ratio in (times["float32"] / times["convserve"], gains[-1]))
        print_row(f"{name}, {side}", *milliseconds(times, engines), *ratios)
    print(f"geometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x")


def bf16(threads: int) -> None:
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        print("bf16 is skipped, because this processor does not have it")
        return
    print_row("Model, side", "float32", "bf16", "Over float32")
    for name, side in zoo.SIDES.items():
        file = zoo.exported(name)
        rounded = {"bf16": [file, "--precision=bf16"]}
        times = race(file, noise(1, side), RIVALS[:1], threads, variants=rounded)
        ratio = f"{times['convserve'] / times['bf16']:.2f}x"
        print_row(f"{name}, {side}", *milliseconds(times, ["convserve", "bf16"]), ratio)


def random_crops(count: int, seed: int) -> Array:
    """Squares of at least half a photograph's height, as ResNet-50 takes them."""
    random = np.random.default_rng(seed)
    photographs = [Image.fromarray(getattr(data, name)()).convert("RGB") for name in PHOTOGRAPHS]
    crops = []
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        side = int(min(photograph.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(length - side + 1)) for length in photograph.size)
        crops.append(photograph.resize((224, 224), box=(left, top, left + side, top + side)))
    normalized = (np.array(crops, np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2))


def agreement_at(bits: int, threads: int) -> None:
    original = FOLDER / "pretrained" / "1" / "model.onnx"
    if not original.exists():
        exporter = ROOT / "examples" / "export_classifier.py"
        subprocess.run([sys.executable, exporter, FOLDER, "--name=pretrained"], check=True)
    x = random_crops(400, seed=1)
    with TemporaryDirectory() as name:
        file, crops, scores = (Path(name) / part for part in ("int8.onnx", "x.npy", "y.npy"))
        samples = ({"image": crop[None]} for crop in random_crops(32, seed=0))
        quantize(original, file, samples, bits)
        np.save(crops, x)
        output_of("infer", file, crops, "-o", scores, "--devices=cpu", f"--threads={threads}")
        classes = {"convserve": np.load(scores).argmax(1)}
        for engine, model, optimizes in (
            ("ONNX Runtime", file, True),
            ("ONNX Runtime, unoptimised", file, False),
            ("float32", original, True),
        ):
            parts = [
                onnxruntime_result(model, part, optimizes=optimizes) for part in np.split(x, 10)
            ]
            classes[engine] = np.concatenate(parts).argmax(1)
    print_row(f"Same top class, {bits}-bit weights", *classes)
    for engine, ours in classes.items():
        print_row(engine, *(f"{np.mean(ours == theirs):.1%}" for theirs in classes.values()))


def agreement(threads: int) -> None:
    for bits in (8, 7):
        agreement_at(bits, threads)


PARTS = {"int8": int8, "bf16": bf16, "agreement": agreement}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="all by default")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.threads)


if __name__ == "__main__":
    main()
