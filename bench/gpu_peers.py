"""Times another engine on the bundle's ResNet, from an input on the host to an output there.

It prints the median seconds for each batch size, as JSON.
"""

import argparse
import importlib.util
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import gpu_models


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    """After runs in which the engine tunes itself."""
    for _ in range(3):
        run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def with_pytorch(options: argparse.Namespace, x: Any) -> float:
    """Eager, with cuDNN's autotuning, in whichever layout is quicker."""
    import torch
    from torchvision.models import resnet

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    allows_tf32 = options.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allows_tf32
    halves = {"fp16": torch.float16, "bf16": torch.bfloat16}
    dtype = halves.get(options.precision, torch.float32)
    blocks = gpu_models.SHORT_RESNET_BLOCKS if options.short else gpu_models.RESNET50_BLOCKS
    net = resnet.ResNet(resnet.Bottleneck, list(blocks)).eval().to(options.device, dtype)
    image = torch.from_numpy(x)

    def seconds_in(layout: Any) -> float:
        net.to(memory_format=layout)
        return median_seconds(
            lambda: net(image.to(options.device).to(dtype, memory_format=layout)).float().cpu(),
            options.seconds,
        )

    return min(seconds_in(torch.contiguous_format), seconds_in(torch.channels_last))


def with_onnxruntime(options: argparse.Namespace, x: Any) -> float:
    import onnxruntime

    provider, settings = "CPUExecutionProvider", {}
    if options.device == "cuda":
        provider, settings = "CUDAExecutionProvider", {"use_tf32": int(options.precision == "tf32")}
    session = onnxruntime.InferenceSession(options.model, providers=[(provider, settings)])
    if session.get_providers()[0] != provider:
        raise SystemExit(f"ONNX Runtime could not start its {provider}")
    return median_seconds(lambda: session.run(None, {"x": x}), options.seconds)


ENGINES = {"PyTorch": with_pytorch, "ONNX Runtime": with_onnxruntime}


def present(device: str, precision: str) -> list[str]:
    """Those that the host has, and that can run the model on this device at this precision."""
    names = ["PyTorch"] if importlib.util.find_spec("torchvision") else []
    if importlib.util.find_spec("onnxruntime") and precision in ("fp32", "tf32"):
        import onnxruntime

        if f"{device.upper()}ExecutionProvider" in onnxruntime.get_available_providers():
            names.append("ONNX Runtime")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    for name in ("model", "device", "precision"):
        parser.add_argument(name)
    parser.add_argument("side", type=int)
    parser.add_argument("batches", type=int, nargs="+")
    parser.add_argument("--short", action="store_true")
    options = parser.parse_args()
    options.seconds = 0.05 if options.short else 0.7
    images = {n: gpu_models.image(n, 3, options.side, options.side) for n in options.batches}
    times = {batch: ENGINES[options.engine](options, x) for batch, x in images.items()}
    print(json.dumps(times, indent=1))


if __name__ == "__main__":
    main()
