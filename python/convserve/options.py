"""A session's settings, and the engines that sessions with the same settings share."""

import enum
import os
import threading
from dataclasses import dataclass

from .lib import _native


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


@dataclass(slots=True)
class SessionOptions:
    """Those that are not ONNX Runtime's are the command's flags of the same names."""

    intra_op_num_threads: int = 0
    """The threads that compute, as in ONNX Runtime. 0 is one for each CPU that may be used."""
    devices: str = "auto"
    precision: str = "fp32"
    device_memory_limit: int | None = None
    """In bytes."""
    max_image_pixels: int = 1 << 27
    spill_dir: str = ""
    # Programs for ONNX Runtime often set these. They tune that engine, and do nothing here.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1


# By process too: a forked child has none of its parent's threads, so it opens engines of its own.
engines: dict[tuple[object, ...], _native.Engine] = {}
locks: dict[int, threading.Lock] = {}


def engine_for(options: SessionOptions) -> _native.Engine:
    settings = (
        options.devices,
        options.intra_op_num_threads or None,
        options.precision,
        options.device_memory_limit,
        options.max_image_pixels,
        os.fspath(options.spill_dir),
    )
    key = (os.getpid(), settings)
    with locks.setdefault(os.getpid(), threading.Lock()):
        if key not in engines:
            engines[key] = _native.open_engine(*settings)
        return engines[key]
