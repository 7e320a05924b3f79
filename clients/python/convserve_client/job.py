"""A request's inputs and results, whether a server runs it or the `convserve` package does."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .inputs import Source
from .outputs import Destination, Header, Output, encoding_for, holds_objects

OBJECTS = "objects"


@dataclass(frozen=True)
class Result:
    outputs: dict[str, Any]
    """By name: an array, the path that was written, or an encoded image's bytes."""
    model_version: str
    preprocessing: str
    mapping: dict[str, float]
    """For an image that was resized or cropped: scale_x, scale_y, offset_x and offset_y."""

    @property
    def output(self) -> Any:
        """The only output."""
        if len(self.outputs) != 1:
            raise ValueError(f"there are several outputs: {', '.join(self.outputs)}")
        return next(iter(self.outputs.values()))

    @property
    def objects(self) -> list[Any]:
        """Best first: index, label, score and box. A stack has such a list for each plane."""
        if OBJECTS not in self.outputs:
            raise ValueError("no objects were asked for; pass objects=True")
        planes = [json.loads(document)["objects"] for document in self.outputs[OBJECTS]]
        return list(planes[0]) if len(planes) == 1 else planes


def require_distinct(sources: list[Source], destinations: list[Destination]) -> None:
    taken = {Path(path).resolve() for path in sources if isinstance(path, str | os.PathLike)}
    for path in destinations:
        if isinstance(path, str | os.PathLike):
            # A Zarr store is replaced with all that is in it.
            if any(other.is_relative_to(Path(path).resolve()) for other in taken):
                raise ValueError(f"{path} would overwrite an input or another result")
            taken.add(Path(path).resolve())


class Job:
    """Leaving it drops whatever was not committed. A tensor that is not named has the name ""."""

    def __init__(
        self,
        inputs: Source | Mapping[str, Source],
        outputs: Destination | Mapping[str, Destination],
        objects: bool,
    ) -> None:
        self.sources = dict(inputs) if isinstance(inputs, Mapping) else {"": inputs}
        self.wanted = dict(outputs) if isinstance(outputs, Mapping) else {"": outputs}
        if holds_objects(self.wanted.get("")):
            self.wanted = {OBJECTS: self.wanted[""]}
        elif objects:
            if self.wanted.get("") is not None:
                raise ValueError("objects are returned; name any other output in a dictionary")
            self.wanted.pop("", None)
            self.wanted.setdefault(OBJECTS, None)
        require_distinct(list(self.sources.values()), list(self.wanted.values()))
        self.received: dict[int, Output] = {}

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        for output in self.received.values():
            output.discard()

    def forms(self, encoding: str | None = None, **form: object) -> list[dict[str, Any]]:
        """The request's outputs, with these parameters."""
        has_destination = any(to is not None for to in self.wanted.values())
        if form.get("classification") is not None and has_destination:
            raise ValueError("classes are returned, so they take no destination")
        return [
            {"name": name, "encoding": encoding_for(destination, encoding), **form}
            for name, destination in self.wanted.items()
        ]

    def open(self, index: int, header: Header) -> None:
        if self.received and self.wanted.get("") is not None:
            raise ValueError("the model has several outputs; give a destination for each by name")
        self.received[index] = Output(header, self.wanted.get(header.name, self.wanted.get("")))
        self.received[index].open()

    def write(self, index: int, offset: int, data: bytes) -> None:
        self.received[index].write(offset, data)

    def commit(self) -> dict[str, Any]:
        return {output.header.name: output.commit() for _, output in sorted(self.received.items())}
