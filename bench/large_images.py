"""Measures the figures of docs/large-images.md. The gigapixel one takes about 20 minutes."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tifffile
import tritonclient.grpc as triton
from numpy.typing import NDArray
from PIL import Image
from processes import DENOISER, ROOT, measure, output_of, peak_mib, serve
from unet import save_unet

MIB = 2**20
# Wider than either model sees, and a multiple of the U-Net's stride.
MARGIN = 128


def noise(height: int, width: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((1, 3, height, width), np.float32)


def reference(model: Path, x: NDArray[Any]) -> Any:
    session = onnxruntime.InferenceSession(model)
    return session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(x)})[0]


def check_last_rows(folder: Path) -> None:
    x, y = (np.load(folder / name, mmap_mode="r") for name in ("x.npy", "y.npy"))
    want = reference(folder / "unet.onnx", x[:, :, -MARGIN - 32 :])[:, :, -32:]
    if not np.linalg.norm(y[:, :, -32:] - want) <= 1e-4 * np.linalg.norm(want):
        raise SystemExit("the result is wrong")


def run_unet(folder: Path, url: str) -> float:
    return measure("infer", "unet", folder / "x.npy", "-o", folder / "y.npy", "--url", url)[0]


def speed(folder: Path) -> None:
    np.save(folder / "x.npy", noise(4096, 4096))
    small = triton.InferInput("x", [1, 3, 512, 512], "FP32")
    small.set_data_from_numpy(noise(512, 512))
    with (
        serve(folder / "unet.onnx", "--device-memory-limit=768MiB") as server,
        triton.InferenceServerClient(server.url) as client,
    ):

        def run_small() -> float:
            start = time.perf_counter()
            client.infer("unet", [small])
            return time.perf_counter() - start

        rounds = [
            (statistics.median(run_small() for _ in range(7)), run_unet(folder, server.url))
            for _ in range(3)
        ]
        peak = peak_mib(server.pid)
    check_last_rows(folder)
    usual, large = sorted(rounds, key=lambda times: times[1] / times[0])[1]
    print(f"U-Net at 4096x4096: {large:.1f} s, {large / 64 / usual:.2f}x the time per pixel at 512")
    print(f"  the server's peak: {peak:.0f} MiB")


def height(folder: Path) -> None:
    for rows in (1024, 10240):
        np.save(folder / "x.npy", noise(rows, 1024))
        with serve(folder / "unet.onnx", "--device-memory-limit=768MiB") as server:
            seconds = statistics.median(run_unet(folder, server.url) for _ in range(3))
            on_device = server.metric("device_memory_peak_bytes") / MIB
            in_all = peak_mib(server.pid)
        check_last_rows(folder)
        print(f"U-Net on {rows} rows of 1024: {seconds:.2f} s, ", end="")
        print(f"{on_device:.0f} MiB on the device, {in_all:.0f} MiB in all")


def devices(folder: Path) -> None:
    print("U-Net at 32768x32768\n| Devices | Memory on each | Halos | `work_ratio` | Planning |")
    for count in (1, 2, 4, 8):
        names = ",".join(f"cpu:{i}" for i in range(count))
        flags = ["--shape=1x3x32768x32768", f"--devices={names}", "--device-memory-limit=2GiB"]
        start = time.perf_counter()
        plan = json.loads(output_of("inspect", folder / "unet.onnx", "--json", *flags))
        seconds = time.perf_counter() - start
        most = max(device["peak_bytes"] for device in plan["devices"])
        print(f"| {count} | {most / MIB:.0f} MiB | {plan['halo_bytes'] / MIB:.0f} MiB ", end="")
        print(f"| {plan['work_ratio']:.3f} | {seconds:.2f} s |")
    print(f"  unsplit: {plan['whole_bytes'] / 2**30:.0f} GiB")


def gigapixel(folder: Path) -> None:
    side, tile = 32768, 256
    patch = np.asarray(Image.open(ROOT / "examples" / "noisy_cat.png"))[:tile, :tile]

    def tiles() -> Iterator[NDArray[Any]]:
        return (patch for _ in range((side // tile) ** 2))

    layout: dict[str, Any] = {"shape": (side, side, 3), "tile": (tile, tile), "bigtiff": True}
    tifffile.imwrite(folder / "in.tif", tiles(), dtype=np.uint8, **layout)
    with serve(DENOISER, "--device-memory-limit=512MiB", "--spill-dir", folder) as server:
        files = [folder / "in.tif", "-o", folder / "out.tif"]
        seconds, client_peak = measure("infer", "denoise", *files, "--url", server.url)
        server_peak = peak_mib(server.pid)

    corner = np.tile(patch, (2, 2, 1)).transpose(2, 0, 1)[None] / np.float32(255)
    want = reference(DENOISER / "1" / "model.onnx", corner)[0, :, tile:, tile:].clip(0, 1) * 255
    with tifffile.TiffFile(folder / "out.tif") as result, (folder / "out.tif").open("rb") as file:
        page: Any = result.pages[0]
        file.seek(page.dataoffsets[-1])
        last = page.decode(file.read(page.databytecounts[-1]), len(page.dataoffsets) - 1)[0]
    if not np.abs(last[0] - want.transpose(1, 2, 0)).max() <= 0.51:
        raise SystemExit("the result is wrong")
    print(f"The denoiser on a {side}x{side} TIFF: {seconds:.0f} s, ", end="")
    print(f"{server_peak:.0f} MiB on the server, {client_peak:.0f} MiB on the client")


def main() -> None:
    figures = {figure.__name__: figure for figure in (devices, height, speed, gigapixel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", choices=list(figures), help="all, if none is named")
    parser.add_argument("--folder", default="/var/tmp", help="for about 6 GiB of temporary files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        save_unet(Path(name) / "unet.onnx")
        for figure in arguments.figures or figures:
            figures[figure](Path(name))


if __name__ == "__main__":
    main()
