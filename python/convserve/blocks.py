"""One image's blocks, and the folder in which their results gather. It knows nothing of Dask."""

import contextlib
import functools
import hashlib
import itertools
import shutil
import threading
import zipfile
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from ._client.disk import create_folder, partial_name, replace_store, sync
from ._client.job import Job
from ._client.tensors import Array
from .files import run_job, start_of
from .lib import _native
from .options import SessionOptions
from .session import InferenceSession

# Rows and columns, each from one position to before another.
Part = tuple[tuple[int, int], tuple[int, int]]

LARGEST_CHUNK = 512
loading = threading.Lock()


def parts_of(size: tuple[int, int], sides: tuple[int, int]) -> list[Part]:
    rows, columns = (
        [(start, min(start + side, length)) for start in range(0, length, side)]
        for length, side in zip(size, sides, strict=True)
    )
    return list(itertools.product(rows, columns))


def chunk_side_for(block: int) -> int:
    """It divides the block, so that no two tasks write one chunk."""
    return next((side for side in range(LARGEST_CHUNK, 127, -1) if block % side == 0), block)


def stamp_of(path: Path) -> list[tuple[str, int, int]]:
    """Changes with a file, its sidecars or any file of a store."""
    files = path.rglob("*") if path.is_dir() else [path, *sidecars_of(path)]
    return sorted(
        (str(file), file.stat().st_size, file.stat().st_mtime_ns)
        for file in files
        if file.is_file()
    )


def sidecars_of(image: Path) -> list[Path]:
    return [image.with_name(name) for name in _native.sidecars(image)]


@functools.lru_cache(maxsize=2)
def load(
    model: Path, image_config: Path | None, options: tuple[Any, ...], _stamp: str
) -> InferenceSession:
    return InferenceSession(model, SessionOptions(*options), image_config=image_config)


@dataclass(frozen=True)
class Mosaic:
    """All that a worker needs to compute any block. Every step can safely be repeated."""

    model: Path
    image: Path
    store: Path
    image_config: Path | None
    options: SessionOptions
    level: int
    block: int
    output_name: str
    form: dict[str, Any]
    stamp: str = ""

    def stamped(self) -> "Mosaic":
        """Work is resumed only for the same files and settings."""
        settings = (self.level, self.block, self.output_name, self.form, self.options.precision)
        config = self.image_config and self.image_config.read_bytes()
        described = repr((_native.stamp(self.model), stamp_of(self.image), config, settings))
        return replace(self, stamp=hashlib.sha256(described.encode()).hexdigest()[:16])

    @property
    def folder(self) -> Path:
        return Path(f"{self.store}.partial", self.stamp)

    def session(self) -> InferenceSession:
        with loading:
            return load(self.model, self.image_config, astuple(self.options), self.stamp)

    def survey(self) -> _native.Survey:
        session = self.session()
        names = [output.name for output in session.get_outputs()]
        if len(names) > 1 and not self.output_name:
            raise ValueError(f"give an output_name, which is one of {', '.join(names)}")
        (first, *others) = session.get_inputs()
        if others:
            raise ValueError("the model has several inputs, and blocks are cut from one image")
        job = Job({first.name: self.image}, {self.output_name: None}, objects=False)
        start = start_of(job, job.forms(**self.form), self.level)
        return _native.survey(session._session(), start, self.options.max_image_pixels)

    def begin(self) -> None:
        for other in self.folder.parent.glob("[0-9a-f]" * len(self.stamp)):
            if other != self.folder:
                shutil.rmtree(other)
        for name in ("statistics", "chunks", "documents", "done", "scratch"):
            create_folder(self.folder / name)

    def put(self, name: str, write: Callable[[IO[bytes]], object]) -> Path:
        """Returns the folder that must be synced for the name to last."""
        scratch = partial_name(self.folder / "scratch/file")
        with scratch.open("wb") as file:
            write(file)
        sync(scratch)
        create_folder((self.folder / name).parent)
        return scratch.replace(self.folder / name).parent

    def has_statistic(self, barrier: int) -> bool:
        return (self.folder / f"statistics/{barrier}.npy").exists()

    def put_statistic(self, barrier: int, value: Array) -> None:
        sync(self.put(f"statistics/{barrier}.npy", lambda file: np.save(file, value)))

    def compute(self, output: int, barriers: int, part: Part, packed: Path | None) -> Any:
        """Without a file for a block of the result, the partial sums of the barrier after those."""
        job = Job(self.image, {self.output_name: packed}, objects=False)
        start = start_of(job, job.forms(**self.form) if packed else job.forms(), self.level)
        start["block"] = {
            "output": output,
            "statistics": [np.load(self.folder / f"statistics/{i}.npy") for i in range(barriers)],
            "is_partial": packed is None,
            "part": part,
            "chunk_side": chunk_side_for(self.block),
        }
        return run_job(self.session(), job, start).output

    @staticmethod
    def marker_of(part: Part) -> str:
        return f"done/{part[0][0]}-{part[1][0]}"

    def is_written(self, part: Part) -> bool:
        return (self.folder / self.marker_of(part)).exists()

    def write(self, output: int, barriers: int, part: Part) -> None:
        if self.is_written(part):
            return
        packed = Path(f"{partial_name(self.folder / 'scratch/block')}.zarr.zip")
        folders = set()
        with zipfile.ZipFile(self.compute(output, barriers, part, packed)) as contents:
            for name in contents.namelist():
                # Without its documents, no reader takes the chunks for a store.
                kind = "chunks" if name[-1].isdigit() else "documents"
                with contents.open(name) as entry:
                    folders.add(
                        self.put(f"{kind}/{name}", functools.partial(shutil.copyfileobj, entry))
                    )
        for folder in folders:
            sync(folder)
        sync(self.put(self.marker_of(part), lambda _: None))
        packed.unlink()

    def finish(self) -> None:
        shutil.copytree(self.folder / "documents", self.folder / "chunks", dirs_exist_ok=True)
        for path in (self.folder / "documents").rglob("*"):
            sync(self.folder / "chunks" / path.relative_to(self.folder / "documents"))
        # First, so that no later run takes the blocks to be here once the chunks have gone.
        (self.folder / "done").rename(partial_name(self.folder / "done"))
        sync(self.folder)
        replace_store(self.folder / "chunks", self.store)
        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.folder.parent.rmdir()
