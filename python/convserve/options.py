"""A session's settings, and the engines that sessions with the same settings share."""

import os
import threading
from dataclasses import astuple, dataclass

from .lib import _native


@dataclass(slots=True)
class SessionOptions:
    """But for the first, each is the command's flag of the same name."""

    intra_op_num_threads: int = 0
    """The threads that compute, as in ONNX Runtime. 0 is one for each CPU that may be used."""
    devices: str = "auto"
    precision: str = "fp32"
    device_memory_limit: int | None = None
    """In bytes."""
    max_image_pixels: int = 1 << 27
    spill_dir: str = ""


# By process too: a forked child has none of its parent's threads, so it opens engines of its own.
engines: dict[tuple[object, ...], _native.Engine] = {}
locks: dict[int, threading.Lock] = {}


def engine_for(options: SessionOptions) -> _native.Engine:
    key = (os.getpid(), *astuple(options))
    with locks.setdefault(os.getpid(), threading.Lock()):
        if key not in engines:
            engines[key] = _native.open_engine(
                options.devices,
                options.intra_op_num_threads or None,
                options.precision,
                options.device_memory_limit,
                options.max_image_pixels,
                os.fspath(options.spill_dir),
            )
        return engines[key]
