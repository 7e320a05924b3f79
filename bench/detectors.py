"""Times torchvision's detectors beside ONNX Runtime, and checks each of their outputs.

They have seeded weights and their usual settings: an 800x800 image, 1,000 proposals and up to 100
objects. It exits with 1 unless all agree.
"""

import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import convserve
import numpy as np
import onnxruntime
import torch
import torchvision
from PIL import Image
from processes import ROOT
from skimage import data

FOLDER = ROOT / "out" / "detectors"
NAMES = [f"{kind}rcnn_resnet50_fpn" for kind in ("faster", "mask", "keypoint")]
SIDE, THREADS, RUNS = 800, 2, 7
# Boxes are in pixels, and the other outputs span about 1.
TOLERANCE = 2e-2


def exported(name: str, x: Any) -> Path:
    file = FOLDER / f"{name}.onnx"
    if file.exists():
        return file
    torch.manual_seed(0)
    build = getattr(torchvision.models.detection, name)
    classes = 2 if name.startswith("keypoint") else 5
    net = build(weights_backbone=None, num_classes=classes, min_size=SIDE, max_size=SIDE)
    image = torch.from_numpy(x)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # Sets BatchNorm's statistics, so that activations keep a usual scale.
        for _ in range(12):
            net.backbone.train()(image[..., ::3, ::3])
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(
            net.eval(), (image,), file, input_names=["x"], opset_version=17, dynamo=False
        )
    return file


def timed(run: Callable[[], list[Any]]) -> tuple[list[Any], float]:
    """Scores that nearly tie may swap, so the results are ordered by their boxes."""
    results, times = run(), []
    for _ in range(RUNS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    order = np.argsort(results[0] @ [1, 2, 3, 5] + results[1] * 1e4)
    return [result[order] for result in results], statistics.median(times)


def with_onnxruntime(file: Path, x: Any) -> tuple[list[Any], float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(file, options)
    return timed(lambda: session.run(None, {"x": x}))


def with_convserve(file: Path, x: Any) -> tuple[list[Any], float]:
    session = convserve.InferenceSession(file, convserve.SessionOptions(THREADS, "cpu"))
    return timed(lambda: session.run(None, {"x": x}))


def main() -> None:
    picture = Image.fromarray(data.astronaut()).resize((SIDE, SIDE))
    x = np.ascontiguousarray(np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255)
    print(f"{'model':28} objects  ONNX Runtime  convserve  speed  difference")
    all_agree = True
    for name in NAMES:
        file = exported(name, x)
        (want, theirs), (got, ours) = with_onnxruntime(file, x), with_convserve(file, x)
        difference = max(
            np.abs(a - b).max() if a.shape == b.shape else np.inf
            for a, b in zip(got, want, strict=True)
        )
        all_agree &= difference < TOLERANCE
        print(
            f"{name:28} {len(want[0]):7} {theirs:11.2f} s {ours:8.2f} s {theirs / ours:5.2f}x"
            f" {difference:11.1e}"
        )
    raise SystemExit(not all_agree)


if __name__ == "__main__":
    main()
