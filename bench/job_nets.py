"""Small nets for the three jobs, trained for a moment so that their results can be looked at."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from job_files import Pixels
from torch import nn
from torch.nn import functional

Batches = Callable[[], tuple[Any, Any]]


def conv(before: int, after: int) -> Any:
    return nn.Conv2d(before, after, 3, padding=1)


class UNet(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(conv(before, 8) for before in [bands] + [8] * 5)
        self.up = nn.ModuleList(conv(16, 8) for _ in range(5))
        self.classify = nn.Conv2d(8, 3, 1)

    def forward(self, x: Any) -> Any:
        skips: list[Any] = []
        for layer in self.down:
            x = layer(functional.max_pool2d(x, 2) if skips else x).relu()
            skips.append(x)
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            larger = functional.interpolate(x, size=skip.shape[2:], mode="bilinear")
            x = layer(torch.cat([skip, larger], 1)).relu()
        return self.classify(x)


class Upscaler(nn.Module):
    """ESRGAN's shape in small: a residual dense block, and two doublings."""

    def __init__(self) -> None:
        super().__init__()
        self.first = conv(3, 16)
        self.dense = nn.ModuleList([conv(16, 8), conv(24, 8), conv(32, 16)])
        self.up = nn.ModuleList([conv(16, 16), conv(16, 8)])
        self.last = conv(8, 3)

    def forward(self, image: Any) -> Any:
        grown = [self.first(image)]
        for layer in self.dense:
            grown.append(functional.leaky_relu(layer(torch.cat(grown, 1)), 0.2))
        x = grown[0] + 0.2 * grown[-1]
        for layer in self.up:
            x = functional.leaky_relu(layer(functional.interpolate(x, scale_factor=2)), 0.2)
        return 0.1 * self.last(x) + functional.interpolate(image, scale_factor=4, mode="bilinear")


def as_batch(pixels: Pixels, white: float) -> Any:
    return torch.from_numpy(pixels.astype(np.float32) / np.float32(white)).permute(0, 3, 1, 2)


def train(net: Any, batches: Batches, loss: Callable[[Any, Any], Any]) -> Any:
    optimizer = torch.optim.Adam(net.parameters(), 4e-3)
    for _ in range(400):
        x, want = batches()
        optimizer.zero_grad()
        loss(net(x), want).backward()
        optimizer.step()
    return net.eval().requires_grad_(False)


def segmenter(
    part: Callable[[Pixels, Pixels], tuple[Pixels, Pixels]], bands: int, white: float
) -> Any:
    torch.manual_seed(0)
    random, span = np.random.default_rng(0), np.arange(64)

    def batches() -> tuple[Any, Any]:
        crops = [
            part(top + span, left + span) for top, left in random.integers(5000, 29000, (8, 2))
        ]
        pixels, classes = map(np.stack, zip(*crops, strict=True))
        return as_batch(pixels, white), torch.from_numpy(classes).long()

    return train(UNet(bands), batches, functional.cross_entropy)


def upscaler(photograph: Pixels) -> Any:
    """It takes and gives BGR."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)

    def batches() -> tuple[Any, Any]:
        corners = random.integers(0, np.array(photograph.shape[:2]) - 64, (8, 2))
        crops = [photograph[top : top + 64, left : left + 64, ::-1] for top, left in corners]
        want = as_batch(np.stack(crops), 255)
        return functional.avg_pool2d(want, 4), want

    return train(Upscaler(), batches, functional.l1_loss)


def export(net: Any, bands: int, folder: Path, config: str) -> None:
    """At a fixed 512x512, as a model of a repository."""
    (folder / "1").mkdir(parents=True)
    (folder / "image.pbtxt").write_text(config)
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, bands, 512, 512),)
        torch.onnx.export(net, example, folder / "1" / "model.onnx", dynamo=False)
