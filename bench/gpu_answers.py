"""The check bundle's steps that compare whole models' answers."""

import importlib.util
import warnings
from pathlib import Path
from typing import Any

import gpu_models
import numpy as np
from gpu_program import CONVSERVE, CheckError, Setup, SkipError, finding, precisions_of, run

# For the relative L2 error of a whole model.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}


def output_of(command: list[object], x: Any, **variables: str) -> Any:
    np.save("x.npy", x)
    Path("y.npy").unlink(missing_ok=True)
    run(*command, "x.npy", "-o", "y.npy", **variables)
    return np.load("y.npy")


def infer(setup: Setup, model: Path, x: Any, **settings: object) -> Any:
    return output_of(setup.command("infer", model, **settings), x)


def expected(model: Path, x: Any) -> Any:
    """From the CPU: by ONNX Runtime if the host has it, and otherwise by oneDNN."""
    if not importlib.util.find_spec("onnxruntime"):
        return output_of([CONVSERVE, "infer", model, "--devices=cpu", "--cpu-kernels=onednn"], x)
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": x})[0]


def compare(name: str, got: Any, want: Any, precision: str = "fp32") -> None:
    if got.shape != want.shape:
        raise CheckError(f"the shape is {got.shape}, not {want.shape}")
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    if not error <= TOLERANCES[precision]:
        raise CheckError(f"the error is {error:.1e}, and {TOLERANCES[precision]:.0e} is allowed")
    finding(f"{name}: {error:.1e}")


def whole_models(setup: Setup, precision: str) -> None:
    x = gpu_models.image(2, 3, *((36, 44) if setup.is_short else (228, 260)))
    models = [gpu_models.mobile(), gpu_models.unet(), gpu_models.odd_layers()]
    for model in [gpu_models.resnet(setup.is_short), *models]:
        want = expected(model, x)
        for layout in ("nchw", "nhwc"):
            name = f"{model.stem}, {layout}"
            try:
                got = infer(setup, model, x, precision=precision, gpu_layout=layout)
                compare(name, got, want, precision)
            except CheckError as error:
                setup.fail(name, error)


def engines(setup: Setup) -> None:
    """No convolution falls to a slow kernel, and cuDNN's own log shows that it ran them."""
    model, shape = gpu_models.odd_layers(), (1, 3, 64, 64)
    count = 0
    for precision in precisions_of(setup.device):
        with setup.case(precision):
            steps = setup.inspect(model, shape, precision=precision)["steps"]
            kernels = [step["kernel"] for step in steps if step["op"].startswith("Conv")]
            count = len(kernels)
            if not kernels or any(name.startswith(("cuda:conv", "ref:")) for name in kernels):
                raise CheckError(f"the convolutions' kernels are {kernels}")
            finding(f"{precision}: {' '.join(kernels)}")
    if not setup.is_gpu:
        return
    executions = []
    # The start-up self-test's executions are in both.
    for net in (gpu_models.no_convolution(), model):
        log = Path(f"{net.stem}.log").absolute()
        logging = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": str(log)}
        output_of(setup.command("infer", net), gpu_models.image(*shape), **logging)
        executions.append(log.read_text().count("cudnnBackendExecute() called"))
    if executions[1] - executions[0] < count:
        raise CheckError(f"cuDNN logged {executions[1] - executions[0]} of {count} executions")


def torchvision_models(setup: Setup) -> None:
    if not importlib.util.find_spec("torchvision"):
        raise SkipError("PyTorch and torchvision are not installed")
    import torch
    import torchvision.models

    warnings.filterwarnings("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    names = ["mobilenet_v2", "resnext50_32x4d", "efficientnet_b0", "convnext_tiny"]
    x = gpu_models.image(2, 3, 227, 259)
    for name in names[: 1 if setup.is_short else None]:
        net = getattr(torchvision.models, name)()
        # One batch first sets BatchNorm's statistics, so that activations keep a usual scale.
        for layer in net.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        example = torch.from_numpy(gpu_models.image(4, *x.shape[1:], seed=1))
        net.train()(example)
        model, axes = Path(f"{name}.onnx"), {"x": {0: "n", 2: "h", 3: "w"}}
        torch.onnx.export(
            net.eval(), (example,), model, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        with setup.case(name):
            compare(name, infer(setup, model, x), net(torch.from_numpy(x)).numpy())


def split_against_whole(setup: Setup) -> None:
    x = gpu_models.image(1, 3, *((132, 100) if setup.is_short else (1028, 900)))
    two = setup.devices(2)
    limit = "2MiB" if setup.is_short else "96MiB"
    splits: dict[str, dict[str, object]] = {
        "2 devices": {"devices": two},
        "3 devices, nhwc": {"devices": setup.devices(3), "gpu_layout": "nhwc"},
        "2 devices, through the host": {"devices": two, "gpu_peer_copies": "false"},
        f"2 devices, {setup.fastest_precision}": {
            "devices": two,
            "precision": setup.fastest_precision,
        },
        "every device of the host": {"devices": setup.device},
    }
    forced: dict[str, object] = {"shard_min_pixels": 1, "device_memory_limit": limit}
    for model in (gpu_models.unet(), gpu_models.odd_layers()):
        with setup.case(model.stem):
            plan = setup.inspect(model, x.shape, devices=two, **forced)
            if plan["halo_bytes"] == 0:
                raise CheckError("the plan for two devices exchanges no halos")
            whole = infer(setup, model, x)
            for split, settings in splits.items():
                name = f"{model.stem}, {split}"
                with setup.case(name):
                    got = infer(setup, model, x, **forced, **settings)
                    compare(name, got, whole, str(settings.get("precision", "fp32")))
