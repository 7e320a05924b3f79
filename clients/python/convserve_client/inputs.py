"""What is sent."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .tensors import Array, datatype_of, read_bytes

Source = Array | bytes | str | os.PathLike[str]

CHUNK_BYTES = 1 << 20
# Enough for any input whose values decide a shape, which must come with the first message.
INLINE_BYTES = 1 << 16


class FileInput:
    def __init__(self, size: int, opener: Callable[[], BinaryIO]) -> None:
        self.size = size
        self.opener = opener

    def describe(self) -> dict[str, Any]:
        return {"file_size": self.size}

    def chunks(self) -> Iterator[bytes]:
        with self.opener() as file:
            while data := file.read(CHUNK_BYTES):
                yield data


class TensorInput:
    def __init__(self, opener: Callable[[], Array]) -> None:
        self.opener = opener
        self.size = opener().nbytes

    def describe(self) -> dict[str, Any]:
        array = self.opener()
        tensor: dict[str, Any] = {"datatype": datatype_of(array), "shape": array.shape}
        if self.size <= INLINE_BYTES:
            tensor["data"] = read_bytes(array, 0, self.size)
        return {"tensor": tensor}

    def chunks(self, order: Sequence[int]) -> Iterator[bytes]:
        for offset in range(0, self.size if self.size > INLINE_BYTES else 0, CHUNK_BYTES):
            length = min(CHUNK_BYTES, self.size - offset)
            yield read_bytes(self.opener().transpose(order), offset, length)


def open_input(source: Source) -> FileInput | TensorInput:
    if isinstance(source, bytes):
        return FileInput(len(source), lambda: io.BytesIO(source))
    if not isinstance(source, str | os.PathLike):
        array = np.asanyarray(source)
        return TensorInput(lambda: array)
    path = Path(source)
    if path.is_dir():
        raise ValueError(
            f"{path} is a folder, and a server takes one file; convserve.infer reads Zarr"
        )
    with path.open("rb") as file:
        is_tensor = file.read(6) == b"\x93NUMPY"
    # Mapped afresh for each chunk, so that the pages already sent leave this process's memory.
    if is_tensor:
        return TensorInput(lambda: np.load(path, mmap_mode="r"))
    return FileInput(path.stat().st_size, lambda: path.open("rb"))
