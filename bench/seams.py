"""Draws docs/seams.png: the demo model run on separate tiles, and split by convserve."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from large_images import reference
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from processes import DENOISER, ROOT, measure

TILE = 64
GAIN = 16
SIDE = 4 * TILE


def as_picture(values: NDArray[Any]) -> Image.Image:
    return Image.fromarray((values[0].transpose(1, 2, 0).clip(0, 1) * 255).round().astype(np.uint8))


def main() -> None:
    model = DENOISER / "1" / "model.onnx"
    photograph = np.asarray(Image.open(ROOT / "examples" / "noisy_cat.png"))
    x = photograph[:SIDE, 110 : 110 + SIDE].transpose(2, 0, 1)[None] / np.float32(255)
    whole = reference(model, x)
    starts = range(0, SIDE, TILE)
    tiled = np.block(
        [[reference(model, x[..., r : r + TILE, c : c + TILE]) for c in starts] for r in starts]
    )
    with tempfile.TemporaryDirectory() as name:
        np.save(Path(name) / "x.npy", x)
        flags = [
            "--devices=cpu:0,cpu:1,cpu:2,cpu:3",
            "--shard-min-pixels=1",
            "--device-memory-limit=2MiB",
        ]
        measure("infer", model, Path(name) / "x.npy", "-o", Path(name) / "y.npy", *flags)
        split = np.load(Path(name) / "y.npy")

    panels = {
        f"Tiles of {TILE}": tiled,
        f"Their error, times {GAIN}": np.abs(tiled - whole) * GAIN,
        "convserve, on 4 devices": split,
        f"Its error, times {GAIN}": np.abs(split - whole) * GAIN,
    }
    figure = Image.new("RGB", (len(panels) * (SIDE + 8) - 8, SIDE + 24), "white")
    for i, (title, values) in enumerate(panels.items()):
        figure.paste(as_picture(values), (i * (SIDE + 8), 24))
        ImageDraw.Draw(figure).text((i * (SIDE + 8), 3), title, "black", ImageFont.load_default(15))
    figure.save(ROOT / "docs" / "seams.png", optimize=True)
    for title, values in (("tiles", tiled), ("convserve", split)):
        print(
            f"{title}: the largest error is {np.abs(values - whole).max() * 255:.2g} levels of 255"
        )


if __name__ == "__main__":
    main()
