"""Puts results on the disk so that none is ever seen half written."""

import errno
import os
import shutil
import uuid
import zipfile
from pathlib import Path

# All that a Zarr result has at its top.
STORE_ENTRIES = {"0", "x", "y", "zarr.json", ".zattrs", ".zgroup"}


def partial_name(path: Path) -> Path:
    return Path(f"{path}.{uuid.uuid4().hex[:8]}.partial")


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


def require_replaceable(store: Path) -> None:
    """A group may hold any number of a user's images, so only one like a result is replaced."""
    if not store.exists() or (store.is_dir() and not any(store.iterdir())):
        return
    has_level = (store / "0/zarr.json").exists() or (store / "0/.zarray").exists()
    if not has_level or not STORE_ENTRIES.issuperset(os.listdir(store)):
        raise FileExistsError(f"{store} exists and is not an earlier result, so it is not replaced")


def replace_store(made: Path, store: Path) -> None:
    require_replaceable(store)
    older = partial_name(store)
    if store.exists():
        store.rename(older)
    made.rename(store)
    sync(store.parent)
    shutil.rmtree(older, ignore_errors=True)


def unpack_store(packed: Path, store: Path) -> None:
    made = partial_name(store)
    try:
        with zipfile.ZipFile(packed) as contents:
            contents.extractall(made)
        for path in [*made.rglob("*"), made]:
            sync(path)
        replace_store(made, store)
    finally:
        shutil.rmtree(made, ignore_errors=True)
