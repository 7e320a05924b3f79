"""The part of ONNX Runtime's interface that runs a model."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._client.tensors import Array
from .lib import _native
from .options import SessionOptions, engine_for

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
ONNX_TYPES = {"float32": "float", "float64": "double"}

PathLike = str | os.PathLike[str]
Provider = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]
    """A size that is not fixed is its name in the model, or else None."""

    @classmethod
    def of(cls, name: str, dtype: str, sizes: list[int] | None, names: list[str]) -> "NodeArg":
        sizes = sizes or []
        names = names if len(names) == len(sizes) else [""] * len(sizes)
        shape = [
            size if size >= 0 else axis or None for size, axis in zip(sizes, names, strict=True)
        ]
        return cls(name, f"tensor({ONNX_TYPES.get(dtype, dtype)})", shape)


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def get_available_providers() -> list[str]:
    return providers_of(engine_for(SessionOptions()))


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def providers_of(engine: _native.Engine) -> list[str]:
    return [CUDA, CPU] if engine.devices()[0].startswith("cuda") else [CPU]


def devices_for(providers: Sequence[Provider], settings: Sequence[Mapping[str, Any]] | None) -> str:
    """The first of the providers that can be had."""
    passed_over: list[str] = []
    for provider, given in zip(providers, settings or [{}] * len(providers), strict=True):
        name, own = (provider, given) if isinstance(provider, str) else provider
        if name == CPU or (name == CUDA and CUDA in get_available_providers()):
            if unknown := set(own) - {"device_id"}:
                raise ValueError(f"{name} has no option {', '.join(sorted(unknown))}")
            if passed_over:
                warnings.warn(f"using {name}, since {'; '.join(passed_over)}", stacklevel=3)
            return "cpu" if name == CPU else f"cuda:{own.get('device_id', 0)}"
        why_no_gpu = name == CUDA and engine_for(SessionOptions()).why_no_gpu()
        passed_over.append(why_no_gpu or f"there is no {name}")
    raise ValueError(f"none of the providers can be used: {'; '.join(passed_over)}")


def as_engine_takes(value: ArrayLike, dtype: str | None = None) -> Array:
    """The array itself, unless it is not contiguous, aligned and in this machine's byte order."""
    array = value if isinstance(value, np.ndarray) else np.asarray(value, dtype)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an input must hold numbers, not {array.dtype}")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


class InferenceSession:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        image_config: PathLike | None = None,
        labels: PathLike | None = None,
    ) -> None:
        """Takes an ONNX file, its bytes, or a model's folder. The last two are for `infer`."""
        self._options = replace(sess_options or SessionOptions())
        if providers:
            self._options.devices = devices_for(providers, provider_options)
        self._model = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        )
        self._files = [
            None if path is None else Path(path).absolute() for path in (image_config, labels)
        ]
        self._loaded: dict[int, _native.Session] = {}
        self._dtypes = {name: dtype for name, dtype, _, _ in self._session().inputs()}

    def _session(self) -> _native.Session:
        """A forked child loads the model again, into an engine that has threads."""
        if (session := self._loaded.get(os.getpid())) is not None:
            return session
        engine = engine_for(self._options)
        if isinstance(self._model, bytes):
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "in memory.onnx")).write_bytes(self._model)
                session = _native.Session(engine, path, *self._files)
        else:
            session = _native.Session(engine, self._model, *self._files)
        return self._loaded.setdefault(os.getpid(), session)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: None = None,
    ) -> list[Array]:
        """The named outputs, or with None all of them. An input must not change while it runs."""
        if run_options is not None:
            raise TypeError("run_options are not supported; Ctrl-C stops a run")
        inputs = [
            (name, as_engine_takes(x, self._dtypes.get(name))) for name, x in input_feed.items()
        ]
        return self._session().run(list(output_names or ()), inputs)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(*port) for port in self._session().inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(*port) for port in self._session().outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._session().notes())

    def get_providers(self) -> list[str]:
        return providers_of(engine_for(self._options))

    def get_session_options(self) -> SessionOptions:
        return replace(self._options)

    def get_compute_seconds(self) -> float:
        """What its runs have spent computing so far, with those of any model of the same name."""
        return self._session().compute_seconds()
