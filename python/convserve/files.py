"""Runs a model on arrays, memory maps and files of any size."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ._client.inputs import Source
from ._client.job import Job, Result
from ._client.outputs import Destination, Header
from .errors import Error
from .lib import _native
from .session import InferenceSession, PathLike, as_engine_takes


def infer(
    model: InferenceSession | PathLike,
    inputs: Source | Mapping[str, Source],
    outputs: Destination | Mapping[str, Destination] = None,
    *,
    version: int | str = "",
    objects: bool = False,
    classification: int | None = None,
    argmax: bool | None = None,
    threshold: float | None = None,
    encoding: str | None = None,
    quality: int | None = None,
    bit_depth: int | None = None,
    pyramid: bool = False,
    palette: bool = False,
    keep_location: bool = False,
    level: int = 0,
    region: tuple[int, int, int, int] | None = None,
    progress: Callable[[float], object] | None = None,
    timeout: float | None = None,
    image_config: PathLike | None = None,
) -> Result:
    """Runs the model, holding only a few rows of any file in memory.

    The model is a session, or the path of an ONNX file or a model's folder, which is loaded for
    this call. The other arguments are those of convserve_client's `infer`, and an input may also be
    a Zarr store.
    """
    job = Job(inputs, outputs, objects)
    forms = job.forms(
        encoding,
        classification=classification,
        argmax=argmax,
        threshold=threshold,
        quality=quality,
        bit_depth=bit_depth,
        pyramid=pyramid,
        palette=palette,
        keep_location=keep_location,
    )
    if not isinstance(model, InferenceSession):
        path = Path(model, str(version), "model.onnx") if version else model
        model = InferenceSession(path, image_config=image_config)
    elif version or image_config:
        raise ValueError("a session has its version and its image_config already")
    return run_job(model, job, start_of(job, forms, level, region), progress, timeout)


def as_native(source: Source) -> object:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source if isinstance(source, bytes) else as_engine_takes(source)


def start_of(
    job: Job, forms: list[dict[str, Any]], level: int, region: tuple[int, ...] | None = None
) -> dict[str, Any]:
    return {
        "level": level,
        "region": ",".join(map(str, region or ())),
        "inputs": [{"name": name, "source": as_native(x)} for name, x in job.sources.items()],
        "outputs": forms,
    }


def run_job(
    session: InferenceSession,
    job: Job,
    start: dict[str, Any],
    progress: Callable[[float], object] | None = None,
    timeout: float | None = None,
) -> Result:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    accepted: list[Any] = []
    with job, ExitStack() as cleanup:
        call = _native.Call(session._session(), start)
        cleanup.callback(call.cancel)
        while time.monotonic() < deadline:
            match call.poll():
                case ("chunk", index, offset, data):
                    job.write(index, offset, data)
                case ("output", index, name, datatype, shape, order, is_file):
                    job.open(index, Header(name, datatype, tuple(shape), tuple(order), is_file))
                case ("accepted", *described):
                    accepted = described
                case ("progress", done) if progress:
                    progress(done)
                case ("done",):
                    return Result(job.commit(), *accepted)
    raise Error("DEADLINE_EXCEEDED", f"it was not done in {timeout} seconds")
