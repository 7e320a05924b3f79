"""Exports segmenters at one size, and compares them under any_size with PyTorch at another.

Each family is exported by both of PyTorch's exporters, with seeded weights. It exits with 1 if any
that is not refused gives another result.
"""

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import convserve
import numpy as np
import segmentation_models_pytorch as smp
import torch
import torchvision
from processes import ROOT

FOLDER = ROOT / "out" / "any_size"
EXPORTED, OTHER = (192, 192), (256, 320)
TOLERANCE = 1e-3

DECODERS = (
    "Unet UnetPlusPlus MAnet Linknet FPN PSPNet PAN DeepLabV3 DeepLabV3Plus UPerNet Segformer"
)
ENCODERS = "efficientnet-b0 mobilenet_v2 se_resnet50 densenet121 mit_b0 tu-convnext_atto"
TORCHVISION = "fcn_resnet50 deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large"
BUILDERS: dict[str, Callable[[], Any]] = {
    **{
        name: partial(getattr(smp, name), "resnet18", encoder_weights=None, classes=3)
        for name in DECODERS.split()
    },
    **{
        f"Unet on {name}": partial(smp.Unet, name, encoder_weights=None, classes=3)
        for name in ENCODERS.split()
    },
    "DPT": partial(smp.DPT, "tu-vit_tiny_patch16_224", encoder_weights=None, img_size=EXPORTED),
    **{
        name: partial(
            getattr(torchvision.models.segmentation, name), weights_backbone=None, num_classes=3
        )
        for name in TORCHVISION.split()
    },
}


def image(size: tuple[int, int], count: int = 1) -> Any:
    return torch.rand(count, 3, *size, generator=torch.Generator().manual_seed(size[1]))


def prepared(name: str) -> Path:
    """A folder with both exports, and PyTorch's result unless it takes only one size."""
    folder = FOLDER / name
    if (folder / "complete").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    net = BUILDERS[name]()
    # Sets BatchNorm's statistics, so that activations keep a usual scale.
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    net.train()(image(EXPORTED, 4) * torch.arange(1, 5)[:, None, None, None] / 2)
    with contextlib.suppress(AssertionError):
        result = net.eval()(image(OTHER))
        np.save(folder / "want.npy", result["out"] if isinstance(result, dict) else result)
    for exporter in ("torchscript", "dynamo"):
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                torch.onnx.export(
                    net,
                    (image(EXPORTED),),
                    folder / f"{exporter}.onnx",
                    dynamo=exporter == "dynamo",
                )
        except RuntimeError:
            (folder / f"{exporter}.onnx").unlink(missing_ok=True)
    (folder / "complete").touch()
    return folder


def outcome(file: Path) -> str:
    if not file.exists():
        return "PyTorch cannot export it"
    try:
        session = convserve.InferenceSession(file, image_config=FOLDER / "config")
        (got,) = session.run(None, {session.get_inputs()[0].name: image(OTHER).numpy()})
    except convserve.Error as error:
        return "refused: " + str(error).split("`tiles`: ")[-1]
    want = np.load(file.with_name("want.npy"))
    difference = (
        np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
    )
    return f"{'agrees' if difference < TOLERANCE else 'DIFFERS'} ({difference:.0e})"


def main() -> int:
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "config").write_text("any_size: true")
    logging.disable()
    lines = []
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for name in sys.argv[1:] or BUILDERS:
            for exporter in ("torchscript", "dynamo"):
                lines.append(f"{name}, {exporter}: {outcome(prepared(name) / f'{exporter}.onnx')}")
                print(lines[-1], flush=True)
    return any("DIFFERS" in line for line in lines)


if __name__ == "__main__":
    sys.exit(main())
