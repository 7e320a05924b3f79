"""Reads and writes a stretch of an array's elements, whatever its layout."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(code)
    for name, code in {
        "FP16": "<f2",
        "FP32": "<f4",
        "FP64": "<f8",
        "INT8": "i1",
        "INT32": "<i4",
        "INT64": "<i8",
        "UINT8": "u1",
        "UINT16": "<u2",
        "BOOL": "?",
    }.items()
}


def datatype_of(array: Array) -> str:
    for name, dtype in DTYPES.items():
        if array.dtype.newbyteorder("<") == dtype:
            return name
    raise TypeError(f"the server takes no arrays of {array.dtype}")


def views_over(array: Array, start: int, count: int) -> Iterator[Array]:
    """Views that hold `count` elements from `start` on, in row-major order."""
    array = np.atleast_1d(array)
    inner = math.prod(array.shape[1:])
    while count > 0:
        index, rest = divmod(start, inner)
        whole = 0 if rest else count // inner
        length = whole * inner or min(count, inner - rest)
        if whole:
            yield array[index : index + whole]
        else:
            yield from views_over(array[index], rest, length)
        start, count = start + length, count - length


def read_bytes(array: Array, offset: int, length: int) -> bytes:
    views = views_over(array, offset // array.itemsize, length // array.itemsize)
    dtype = array.dtype.newbyteorder("<")
    return b"".join(np.ascontiguousarray(view, dtype).data for view in views)


def write_bytes(array: Array, offset: int, data: bytes) -> None:
    values = np.frombuffer(data, array.dtype.newbyteorder("<"))
    for view in views_over(array, offset // array.itemsize, values.size):
        view[...] = values[: view.size].reshape(view.shape)
        values = values[view.size :]
