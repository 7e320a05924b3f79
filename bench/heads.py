"""Small networks of the families whose libraries the sweep does not install."""

from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional
from torchvision.models import optical_flow


def features(channels: int) -> Any:
    """A ResNet-18 down to an eighth of the image's size."""
    trunk = list(torchvision.models.resnet18().children())[:6]
    return nn.Sequential(*trunk, nn.Conv2d(128, channels, 1))


class TextReader(nn.Module):
    """CRNN: two recurrent layers read the columns of a convolutional map."""

    def __init__(self, recurrence: Any) -> None:
        super().__init__()
        self.features = features(256)
        self.recurrence = recurrence(256, 256, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(512, 37)

    def forward(self, x: Any) -> Any:
        columns = self.features(x).mean(2).permute(2, 0, 1)
        return self.letters(self.recurrence(columns)[0]).transpose(0, 1).log_softmax(2)


class OpenVocabulary(nn.Module):
    """As in YOLO-World: each pixel is scored against the embeddings of some words."""

    def __init__(self) -> None:
        super().__init__()
        self.features = features(128)
        self.words = nn.Parameter(torch.randn(1, 20, 128))

    def forward(self, x: Any) -> Any:
        pixels = self.features(x)
        heads = pixels.unflatten(1, (4, 32))
        guide = torch.einsum("bmchw,bnmc->bmhwn", heads, self.words.unflatten(2, (4, 32)))
        pixels = (heads * guide.amax(-1).sigmoid().unsqueeze(2)).flatten(1, 2)
        return torch.einsum("bchw,bkc->bkhw", functional.normalize(pixels), self.words)


class SpatialTransformer(nn.Module):
    """Warps the image by a matrix that it predicts, and then classifies it."""

    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(features(6), nn.AdaptiveAvgPool2d(1), nn.Tanh())
        self.classify = torchvision.models.resnet18()

    def forward(self, x: Any) -> Any:
        matrix = torch.eye(2, 3) + self.locate(x).view(-1, 2, 3) / 4
        grid = functional.affine_grid(matrix, x.shape, align_corners=False)
        return self.classify(functional.grid_sample(x, grid, align_corners=False))


class Flow(nn.Module):
    """torchvision's RAFT, from an image to itself moved sideways."""

    def __init__(self) -> None:
        super().__init__()
        self.raft = optical_flow.raft_small()

    def forward(self, x: Any) -> Any:
        return self.raft(x, x.roll(3, 3), num_flow_updates=3)[-1]


class FourierMixer(nn.Module):
    """As in LaMa: a convolution on the image's spectrum."""

    def __init__(self) -> None:
        super().__init__()
        self.features = features(16)
        self.spectral = nn.Conv2d(32, 32, 1)

    def forward(self, x: Any) -> Any:
        pixels = self.features(x)
        spectrum = torch.fft.rfft2(pixels, norm="ortho")
        real, imaginary = self.spectral(torch.cat([spectrum.real, spectrum.imag], 1)).chunk(2, 1)
        return pixels + torch.fft.ifft2(torch.complex(real, imaginary), norm="ortho").real.mean()


class Unpooler(nn.Module):
    """As in SegNet: the decoder puts values back where the encoder's pooling found them."""

    def __init__(self) -> None:
        super().__init__()
        self.encode, self.middle, self.decode = (
            nn.Conv2d(a, b, 3, padding=1) for a, b in ((3, 16), (16, 16), (16, 3))
        )

    def forward(self, x: Any) -> Any:
        pooled, indices = functional.max_pool2d(self.encode(x), 2, return_indices=True)
        return self.decode(functional.max_unpool2d(self.middle(pooled), indices, 2))
