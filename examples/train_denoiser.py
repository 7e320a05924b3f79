"""Trains the demo's denoiser, and writes it with the noisy photograph that the demo sends.

Needs torch, onnx, pillow and scikit-image, whose public-domain and CC0 photographs are the
training set. The demo's photograph is not among them.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data
from torch import nn

HERE = Path(__file__).parent
NOISE = 30 / 255
PATCH = 48
BATCH = 16
WIDTH = 32


class Block(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(WIDTH, WIDTH, 3, padding=dilation, dilation=dilation, groups=2)
        self.mix = nn.Conv2d(WIDTH, WIDTH, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.mix(torch.relu(self.spatial(x)))


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        blocks = [Block(dilation) for dilation in (1, 2, 4, 2, 1)]
        first, last = nn.Conv2d(3, WIDTH, 3, padding=1), nn.Conv2d(WIDTH, 3, 3, padding=1)
        self.correction = nn.Sequential(first, *blocks, last)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.correction(x - 0.5)


def as_tensor(pixels: np.ndarray) -> torch.Tensor:
    return torch.tensor(np.array(Image.fromarray(pixels).convert("RGB"))).permute(2, 0, 1) / 255


def with_noise(clean: torch.Tensor) -> torch.Tensor:
    return (clean + NOISE * torch.randn_like(clean)).clamp(0, 1)


def patches(photographs: list[torch.Tensor], random: np.random.Generator) -> torch.Tensor:
    def patch(photograph: torch.Tensor) -> torch.Tensor:
        top, left = (random.integers(side - PATCH) for side in photograph.shape[1:])
        crop = photograph[random.permutation(3), top : top + PATCH, left : left + PATCH]
        return crop.rot90(int(random.integers(4)), (1, 2))

    return torch.stack(
        [patch(photographs[i]) for i in random.integers(len(photographs), size=BATCH)]
    )


def train(steps: int) -> Denoiser:
    sources = [data.astronaut, data.coffee, data.rocket, data.immunohistochemistry]
    photographs = [as_tensor(load()) for load in [*sources, *sources, data.camera, data.grass]]
    random = np.random.default_rng(0)
    net = Denoiser()
    net.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=steps)
    for step in range(steps):
        clean = patches(photographs, random).contiguous(memory_format=torch.channels_last)
        loss = nn.functional.l1_loss(net(with_noise(clean)), clean)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 500 == 0:
            print(f"step {step}: mean error {loss.item() * 255:.2f} levels", flush=True)
    net.eval()
    return net


def psnr(picture: torch.Tensor, clean: torch.Tensor) -> float:
    return float(-10 * torch.log10(nn.functional.mse_loss(picture.clamp(0, 1), clean)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10000)
    torch.manual_seed(0)
    net = train(parser.parse_args().steps)

    clean = as_tensor(data.chelsea())[None]
    levels = (with_noise(clean) * 255).round()
    Image.fromarray(levels[0].permute(1, 2, 0).byte().numpy()).save(HERE / "noisy_cat.png")
    with torch.no_grad():
        before, after = psnr(levels / 255, clean), psnr(net(levels / 255), clean)
    print(f"held-out photograph: {before:.1f} dB before, {after:.1f} dB after")

    axes = {0: "batch", 2: "height", 3: "width"}
    torch.onnx.export(
        net.to(memory_format=torch.contiguous_format),
        (clean,),
        HERE / "models" / "denoise" / "1" / "model.onnx",
        input_names=["noisy"],
        output_names=["clean"],
        dynamic_axes={"noisy": axes, "clean": axes},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
