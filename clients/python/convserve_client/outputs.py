"""What comes back."""

import errno
import io
import os
import struct
import uuid
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import open_memmap

from .tensors import DTYPES, Array, write_bytes

Destination = Array | str | os.PathLike[str] | None

ENCODINGS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".tif": "tiff", ".tiff": "tiff"}


def encoding_for(destination: Destination, asked: str | None) -> str | None:
    if not isinstance(destination, str | os.PathLike):
        return asked
    suffix = Path(destination).suffix.lower()
    if suffix != ".npy" and suffix not in ENCODINGS:
        raise ValueError(f"{destination} must end in .png, .jpg, .tif or .npy")
    if asked not in (None, ENCODINGS.get(suffix)):
        raise ValueError(f"{destination} is not the name of a {asked} file")
    return ENCODINGS.get(suffix)


def split_strings(data: bytes) -> list[str]:
    strings, start = [], 0
    while start < len(data):
        (length,) = struct.unpack_from("<I", data, start)
        start += 4 + length
        strings.append(data[start - length : start].decode())
    return strings


def sync(path: Path) -> None:
    """Puts a file's contents, or the names in a folder, on the disk."""
    if path.is_dir() and (os.name != "posix" or not os.access(path, os.R_OK)):
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


def create_folder(folder: Path) -> None:
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync(path.parent)


class Output:
    """Fills one destination. A file has a temporary name until it is complete."""

    def __init__(self, header: Any, destination: Destination) -> None:
        self.header = header
        self.shape = tuple(header.shape)
        self.path = Path(destination) if isinstance(destination, str | os.PathLike) else None
        self.partial = self.path and Path(f"{self.path}.{uuid.uuid4().hex[:8]}.partial")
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
            self.file = self.partial.open("wb") if self.partial else io.BytesIO()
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
        write_bytes(array.transpose(self.header.order.axes), offset, data)

    def commit(self) -> Any:
        if self.partial and self.path:
            if self.file:
                self.file.close()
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
