"""A U-Net on Dask: the work that blocks repeat, and the time on one worker and on two."""

import json
import tempfile
import time
from pathlib import Path

import convserve.dask
import distributed
import numpy as np
import zarr
from processes import output_of
from unet import save_unet

SIDE, BLOCK, DEFAULT_BLOCK = 3072, 1024, 8192


def repeated_work(folder: Path, block: int) -> float:
    """Counted in the plan of the middle block of nine, which has neighbours on every side."""
    store = folder / f"empty{block}.zarr"
    zarr.create_array(store, shape=(3, 3 * block, 3 * block), chunks=(3, 512, 512), dtype="u1")
    region = ",".join([str(block)] * 4)
    plan = json.loads(
        output_of("inspect", folder / "unet.onnx", store, "--region", region, "--json")
    )
    return float(plan["work_ratio"]) * 9 - 1


def seconds_on(workers: int, folder: Path) -> float:
    with (
        distributed.LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        start = time.perf_counter()
        convserve.dask.infer(
            folder / "unet.onnx",
            folder / "image.zarr",
            folder / "mask.zarr",
            client=client,
            block=BLOCK,
            argmax=True,
        )
        return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_unet(folder / "unet.onnx")
        for block in (BLOCK, DEFAULT_BLOCK):
            print(f"A block of {block} repeats {repeated_work(folder, block):.1%} of its work")
        pixels = np.random.default_rng(0).integers(0, 256, (3, SIDE, SIDE + BLOCK), np.uint8)
        zarr.create_array(folder / "image.zarr", data=pixels, chunks=(3, 512, 512))
        session = convserve.InferenceSession(
            folder / "unet.onnx", convserve.SessionOptions(1, "cpu")
        )
        start = time.perf_counter()
        convserve.infer(session, folder / "image.zarr", folder / "whole.zarr", argmax=True)
        print(f"{SIDE + BLOCK}x{SIDE} on one thread, whole: {time.perf_counter() - start:.1f} s")
        one, two = (seconds_on(workers, folder) for workers in (1, 2))
        print(f"Blocks of {BLOCK}: {one:.1f} s on one worker, {two:.1f} on two ({one / two:.2f}x)")
        masks = [zarr.open_array(folder / store / "0")[:] for store in ("whole.zarr", "mask.zarr")]
        print(f"The masks differ in {np.count_nonzero(masks[0] != masks[1])} pixels")


if __name__ == "__main__":
    main()
