"""Computes one image exactly, in blocks, on a Dask cluster."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import distributed
from dask.base import annotate, compute
from dask.delayed import delayed

from ._client.job import Job
from .blocks import Mosaic, Part, parts_of
from .options import SessionOptions
from .session import PathLike

__all__ = ["infer"]

SMALLEST_BLOCK = 16


def on_this_worker(mosaic: Mosaic) -> Mosaic:
    """Workers that share a machine each take only the threads that Dask gave them."""
    try:
        threads = mosaic.options.intra_op_num_threads or distributed.get_worker().state.nthreads
    except ValueError:
        return mosaic
    return replace(mosaic, options=replace(mosaic.options, intra_op_num_threads=threads))


def sum_block(mosaic: Mosaic, output: int, barriers: int, part: Part) -> Any:
    return on_this_worker(mosaic).compute(output, barriers, part, None)


def write_block(mosaic: Mosaic, output: int, barriers: int, part: Part) -> None:
    on_this_worker(mosaic).write(output, barriers, part)


def infer(
    model: PathLike,
    image: PathLike,
    store: PathLike,
    *,
    client: distributed.Client | None = None,
    block: int = 8192,
    argmax: bool | None = None,
    threshold: float | None = None,
    level: int = 0,
    output_name: str = "",
    zarr_format: int = 3,
    image_config: PathLike | None = None,
    options: SessionOptions | None = None,
    retries: int = 2,
) -> Path:
    """Writes the model's result for the whole image to an OME-Zarr store, and returns its path.

    Every worker must see the three paths under the same names. `block` is the side of a task's part
    of the result, in pixels. Without a client, Dask's default scheduler runs the tasks. Calling it
    again after an interruption computes only what is missing.
    """
    if not Path(store).name.lower().endswith(".zarr") or "://" in str(store):
        raise ValueError(f"{store} must be a path that ends in .zarr")
    if block < SMALLEST_BLOCK or zarr_format not in (2, 3):
        raise ValueError(f"block must be at least {SMALLEST_BLOCK}, and zarr_format 2 or 3")
    # It refuses a store that would replace the image, or anything but an earlier result.
    Job(image, store, objects=False).forms()
    mosaic = Mosaic(
        model=Path(model).absolute(),
        image=Path(image).absolute(),
        store=Path(store).absolute(),
        image_config=None if image_config is None else Path(image_config).absolute(),
        options=options or SessionOptions(),
        level=level,
        block=block,
        output_name=output_name,
        form={
            "argmax": argmax,
            "threshold": threshold,
            "encoding": "zarr" if zarr_format == 3 else "zarr2",
        },
    ).stamped()
    # This process only plans, so it leaves any GPU to the workers.
    survey = replace(
        mosaic, options=replace(mosaic.options, devices="cpu", precision="fp32")
    ).survey()
    size, rounds = survey.size(), survey.rounds()
    mosaic.begin()

    def run_all(task: Callable[..., Any], barriers: int, parts: list[Part]) -> list[Any]:
        shared = delayed(mosaic, traverse=False)
        with annotate(retries=retries):
            tasks = [delayed(task)(shared, survey.output(), barriers, part) for part in parts]
        return list(compute(*tasks, scheduler=client, optimize_graph=False))

    for barrier, (height, width) in enumerate(rounds):
        if mosaic.has_statistic(barrier):
            continue
        # A barrier's input may be coarser than the result, and its blocks cover as much ground.
        parts = parts_of(
            (height, width), (-(-block * height // size[0]), -(-block * width // size[1]))
        )
        sums = run_all(sum_block, barrier, parts)
        mosaic.put_statistic(barrier, survey.merge(barrier, list(zip(parts, sums, strict=True))))
    missing = [part for part in parts_of(size, (block, block)) if not mosaic.is_written(part)]
    run_all(write_block, len(rounds), missing)
    mosaic.finish()
    return mosaic.store
