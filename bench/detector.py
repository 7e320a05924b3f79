"""A small detector in the style of YOLO, with each of the heads that such models are given."""

from typing import Any

import torch
from torch import nn
from torchvision.ops import nms

CLASSES = 20
BINS = 8
STRIDES = (8, 16, 32)


def unit(before: int, after: int, side: int = 1, stride: int = 1) -> Any:
    conv = nn.Conv2d(before, after, side, stride, side // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after), nn.SiLU())


class PartialBlock(nn.Module):
    def __init__(self, before: int, after: int, stride: int = 1) -> None:
        super().__init__()
        half = after // 2
        self.enter = unit(before, after, 3, stride)
        self.inner = nn.Sequential(unit(half, half, 3), unit(half, half, 3))
        self.leave = unit(3 * half, after)

    def forward(self, x: Any) -> Any:
        kept, changed = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, changed, changed + self.inner(changed)], 1))


class Detector(nn.Module):
    """`head` is "raw", "top" for the best of all boxes, or "nms"."""

    def __init__(self, head: str) -> None:
        super().__init__()
        self.head = head
        self.stem = nn.Sequential(unit(3, 16, 3, 2), PartialBlock(16, 32, 2))
        self.down = nn.ModuleList(PartialBlock(before, 64, 2) for before in (32, 64, 64))
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.pyramid = unit(3 * 64, 64)
        self.up = nn.ModuleList(PartialBlock(128, 64) for _ in range(2))
        self.predict = nn.ModuleList(nn.Conv2d(64, 4 * BINS + CLASSES, 1) for _ in STRIDES)

    def features(self, image: Any) -> list[Any]:
        maps = [self.stem(image)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        pooled = self.pool(maps[3])
        maps[3] = self.pyramid(torch.cat([maps[3], pooled, self.pool(pooled)], 1))
        for level, block in zip((2, 1), self.up, strict=True):
            larger = nn.functional.interpolate(maps[level + 1], scale_factor=2.0)
            maps[level] = block(torch.cat([larger, maps[level]], 1))
        return maps[1:]

    def decode(self, values: Any, stride: int) -> Any:
        """[batch, cells, 4 + classes], with corners in pixels."""
        batch, _, height, width = values.shape
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres = torch.stack([columns, rows]).view(2, -1).float() + 0.5
        bins, scores = values.flatten(2).split([4 * BINS, CLASSES], 1)
        weights = bins.view(batch, 4, BINS, -1).softmax(2)
        before, after = (weights * torch.arange(BINS).view(-1, 1)).sum(2).chunk(2, 1)
        corners = torch.cat([centres - before, centres + after], 1) * stride
        return torch.cat([corners, (8 * scores).sigmoid()], 1).transpose(1, 2)

    def forward(self, image: Any) -> Any:
        levels = zip(self.predict, self.features(image), STRIDES, strict=True)
        cells = torch.cat([self.decode(layer(x), stride) for layer, x, stride in levels], 1)
        if self.head == "raw":
            return cells
        scores, classes = cells[..., 4:].max(2)
        found = torch.cat([cells[..., :4], scores[..., None], classes[..., None].float()], 2)
        if self.head == "top":
            return found.gather(1, scores.topk(20).indices[..., None].expand(-1, -1, 6))
        likely = found[0][scores[0] > 0.5]
        return likely[nms(likely[:, :4] + 4096 * likely[:, 5:], likely[:, 4], 0.5)[:20]]
