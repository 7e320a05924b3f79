"""Eleven architectures with seeded weights, exported once into out/zoo as a model repository."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from processes import ROOT
from torch import nn
from torchvision import models
from unet import save_unet

REPOSITORY = ROOT / "out" / "zoo"


class DeepLab(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.whole = models.segmentation.deeplabv3_resnet50(weights_backbone=None)

    def forward(self, image: Any) -> Any:
        return self.whole(image)["out"]


def upscaler() -> Any:
    net = nn.Sequential()
    for before, after in pairwise([3] + [64] * 9):
        net.extend([nn.Conv2d(before, after, 3, padding=1), nn.PReLU(after)])
    return net.extend([nn.Conv2d(64, 12, 3, padding=1), nn.PixelShuffle(2)])


def context_net() -> Any:
    net = nn.Sequential()
    for layer, rate in enumerate([1, 1, 2, 4, 8, 16, 1]):
        net.extend([nn.Conv2d(32 if layer else 3, 32, 3, 1, rate, rate), nn.ReLU()])
    return net.append(nn.Conv2d(32, 2, 1))


def stylizer() -> Any:
    net = nn.Sequential()
    layers = [(3, 16, 9, 1), (16, 32, 3, 2), (32, 32, 3, 1), (32, 16, 3, 1), (16, 3, 9, 1)]
    for index, (before, after, side, stride) in enumerate(layers):
        if index == 3:
            net.append(nn.Upsample(scale_factor=2))
        net.extend([nn.ReflectionPad2d(side // 2), nn.Conv2d(before, after, side, stride)])
        if index < 4:
            net.extend([nn.InstanceNorm2d(after, affine=True), nn.ReLU()])
    return net


BUILDERS: dict[str, Callable[[], Any]] = {
    "resnet18": models.resnet18,
    "resnet50": models.resnet50,
    "resnext50": models.resnext50_32x4d,
    "mobilenet_v2": models.mobilenet_v2,
    "efficientnet_b0": models.efficientnet_b0,
    "convnext_tiny": models.convnext_tiny,
    "deeplabv3": DeepLab,
    "superres": upscaler,
    "dilated": context_net,
    "style": stylizer,
}
SIDES = dict.fromkeys(BUILDERS, 224) | {"deeplabv3": 256, "superres": 256}
SIDES |= dict.fromkeys(["dilated", "style", "unet"], 512)


def network(name: str) -> Any:
    """BatchNorm learns its statistics from noise, and is damped, so that no value runs away."""
    torch.manual_seed(1)
    net = BUILDERS[name]()
    for norm in (module for module in net.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = 1.0
        nn.init.constant_(norm.weight, 0.5)
        nn.init.constant_(norm.bias, 0.25)
    with torch.no_grad():
        net(torch.randn(4, 3, 224, 224))
    return net.eval()


def exported(name: str) -> Path:
    """With a dynamic batch, height and width."""
    file = REPOSITORY / name / "1" / "model.onnx"
    if file.exists():
        return file
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(".draft.onnx")
    if name == "unet":
        save_unet(draft)
    else:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network(name),
                (torch.zeros(1, 3, SIDES[name], SIDES[name]),),
                draft,
                input_names=["x"],
                output_names=["y"],
                dynamic_axes={"x": {0: "batch", 2: "height", 3: "width"}},
                opset_version=17,
                dynamo=False,
            )
    return draft.rename(file)
