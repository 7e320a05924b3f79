"""What comes back."""

import io
import json
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import open_memmap

from .disk import create_folder, partial_name, require_replaceable, sync, unpack_store
from .tensors import DTYPES, Array, write_bytes

Destination = Array | str | os.PathLike[str] | None

ENCODINGS = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".nii": "nifti",
    ".nii.gz": "nifti_gz",
    ".zarr": "zarr",
    ".zarr.zip": "zarr",
    ".geojson": "geojson",
    ".json": None,
    ".npy": None,
}


@dataclass(frozen=True)
class Header:
    name: str
    datatype: str
    shape: tuple[int, ...]
    order: tuple[int, ...]
    is_file: bool


def ends_with(destination: Destination, *endings: str) -> bool:
    return isinstance(destination, str | os.PathLike) and Path(destination).name.lower().endswith(
        endings
    )


def holds_objects(destination: Destination) -> bool:
    return ends_with(destination, ".json", ".geojson")


def encoding_for(destination: Destination, asked: str | None) -> str | None:
    if not isinstance(destination, str | os.PathLike):
        return asked
    ending = next((ending for ending in ENCODINGS if ends_with(destination, ending)), None)
    if ending is None:
        raise ValueError(f"{destination} must end in one of {', '.join(ENCODINGS)}")
    if asked not in (None, ENCODINGS[ending]) and (asked, ENCODINGS[ending]) != ("zarr2", "zarr"):
        raise ValueError(f"{destination} is not the name of a {asked} file")
    if ending == ".zarr":
        require_replaceable(Path(destination))
    return asked or ENCODINGS[ending]


def split_strings(data: bytes) -> list[str]:
    strings, start = [], 0
    while start < len(data):
        (length,) = struct.unpack_from("<I", data, start)
        start += 4 + length
        strings.append(data[start - length : start].decode())
    return strings


def as_document(objects: list[str]) -> str:
    """From one for each image."""
    if len(objects) == 1:
        return objects[0] + "\n"
    return json.dumps({"objects": [json.loads(one)["objects"] for one in objects]}) + "\n"


class Output:
    """Fills one destination. A file has a temporary name until it is complete."""

    def __init__(self, header: Header, destination: Destination) -> None:
        self.header = header
        self.shape = header.shape
        self.path = Path(destination) if isinstance(destination, str | os.PathLike) else None
        self.partial = self.path and partial_name(self.path)
        self.array = destination if isinstance(destination, np.ndarray) else None
        self.file: BinaryIO | None = None

    def open(self) -> None:
        dtype = DTYPES.get(self.header.datatype)
        if self.partial:
            create_folder(self.partial.parent)
        if self.array is not None:
            if (self.array.shape, self.array.dtype.newbyteorder("<").str) != (
                self.shape,
                dtype and dtype.str,
            ):
                raise ValueError(
                    f"output {self.header.name!r} is {self.header.datatype} {self.shape}, "
                    f"but its array is {self.array.dtype} {self.array.shape}"
                )
        elif dtype is None:
            self.file = (
                self.partial.open("wb") if self.partial and self.header.is_file else io.BytesIO()
            )
        elif self.partial:
            open_memmap(self.partial, "w+", dtype, self.shape)
            # A full disk under a memory map would end the process instead of raising.
            with self.partial.open("r+b") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, self.partial.stat().st_size)
        else:
            self.array = np.empty(self.shape, dtype)

    def write(self, offset: int, data: bytes) -> None:
        if self.file:
            self.file.seek(offset)
            self.file.write(data)
            return
        # Mapped afresh for each chunk, so that written pages leave this process's memory.
        array = np.load(self.partial, mmap_mode="r+") if self.partial else self.array
        assert array is not None
        write_bytes(array.transpose(self.header.order), offset, data)

    def commit(self) -> Any:
        if self.partial and self.path:
            if isinstance(self.file, io.BytesIO):
                self.partial.write_bytes(as_document(split_strings(self.file.getvalue())).encode())
            if self.file:
                self.file.close()
            if ends_with(self.path, ".zarr"):
                unpack_store(self.partial, self.path)
                return self.path
            sync(self.partial)
            self.partial.replace(self.path)
            sync(self.path.parent)
            return self.path
        if not isinstance(self.file, io.BytesIO):
            return self.array
        if self.header.is_file:
            return self.file.getvalue()
        return np.array(split_strings(self.file.getvalue()), dtype=object).reshape(self.shape)

    def discard(self) -> None:
        if self.partial:
            self.partial.unlink(missing_ok=True)
        if self.file:
            self.file.close()
