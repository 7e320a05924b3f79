"""One LargeImage call for each request."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import grpc

from .inputs import FileInput, Source, TensorInput, open_input
from .messages import METHOD, InferRequest, InferResponse
from .outputs import Destination, Output, encoding_for

OBJECTS = "objects"
# A load balancer would drop a connection that is silent while a long job waits or computes.
KEEPALIVE = [("grpc.keepalive_time_ms", 30_000), ("grpc.http2.max_pings_without_data", 0)]


class ServerError(Exception):
    """The request failed. `code` is gRPC's name for why, such as "INVALID_ARGUMENT"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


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
    def objects(self) -> list[dict[str, Any]]:
        """What a detector found in the first image, best first: index, label, score and box."""
        if OBJECTS not in self.outputs:
            raise ValueError("no objects were asked for; pass objects=True")
        return list(json.loads(self.outputs[OBJECTS][0])["objects"])


class Upload:
    """The request's messages, which gRPC takes on a thread of its own as the server has room."""

    def __init__(self, start: dict[str, Any], inputs: list[FileInput | TensorInput]) -> None:
        self.start = InferRequest(start=start)
        self.inputs = inputs
        self.accepted: Future[Any] = Future()
        self.failure: Exception | None = None

    def in_step(self, streams: dict[int, Iterator[bytes]]) -> Iterator[Any]:
        """Keeps the inputs level with each other, as the model reads them."""
        sent = dict.fromkeys(streams, 0)
        while sent:
            index = min(sent, key=lambda i: sent[i] / max(self.inputs[i].size, 1))
            if (data := next(streams[index], None)) is None:
                del sent[index]
                continue
            yield InferRequest(chunk={"index": index, "offset": sent[index], "data": data})
            sent[index] += len(data)

    def messages(self) -> Iterator[Any]:
        numbered = list(enumerate(self.inputs))
        try:
            yield self.start
            yield from self.in_step(
                {i: x.chunks() for i, x in numbered if isinstance(x, FileInput)}
            )
            orders = self.accepted.result().input_orders
            yield from self.in_step(
                {i: x.chunks(orders[i].axes) for i, x in numbered if isinstance(x, TensorInput)}
            )
        except Exception as error:
            # Ending early makes the server fail the call, and then this is raised in its place.
            self.failure = None if self.accepted.cancelled() else error


def require_distinct(sources: list[Source], destinations: list[Destination]) -> None:
    taken = {os.path.realpath(path) for path in sources if isinstance(path, str | os.PathLike)}
    for path in destinations:
        if isinstance(path, str | os.PathLike):
            if os.path.realpath(path) in taken:
                raise ValueError(f"{path} would overwrite an input or another result")
            taken.add(os.path.realpath(path))


class Client:
    def __init__(
        self,
        url: str = "127.0.0.1:8001",
        credentials: grpc.ChannelCredentials | None = None,
        *,
        token: str | None = None,
    ) -> None:
        """For TLS, pass the result of grpc.ssl_channel_credentials(). `token` is a bearer token."""
        self._channel = (
            grpc.secure_channel(url, credentials, KEEPALIVE)
            if credentials
            else grpc.insecure_channel(url, KEEPALIVE)
        )
        self._metadata = [("authorization", f"Bearer {token.strip()}")] if token else []
        self._infer = self._channel.stream_stream(
            METHOD, InferRequest.SerializeToString, InferResponse.FromString
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def infer(
        self,
        model: str,
        inputs: Source | Mapping[str, Source],
        outputs: Destination | Mapping[str, Destination] = None,
        *,
        version: int | str = "",
        objects: bool = False,
        classification: int | None = None,
        argmax: bool | None = None,
        threshold: float | None = None,
        encoding: str | None = None,
        quality: int | None = None,
        bit_depth: int | None = None,
        pyramid: bool = False,
        palette: bool = False,
        keep_location: bool = False,
        level: int = 0,
        region: tuple[int, int, int, int] | None = None,
        progress: Callable[[float], object] | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs the model, holding only a few chunks of any file in memory.

        An input is an array or memory map, an encoded image's bytes, or the path of an image or
        .npy file. An output goes to a path, whose extension picks the format, to an array or memory
        map of the right shape and type, or with None to memory. Give a dictionary by name where the
        model has several. `region` is x, y, width and height in the pixels of `level`. `progress`
        is called with the fraction that is done. `objects` asks a detector for its objects, whose
        least score is then `threshold`.
        """
        sources = dict(inputs) if isinstance(inputs, Mapping) else {"": inputs}
        wanted = dict(outputs) if isinstance(outputs, Mapping) else {"": outputs}
        if objects:
            if wanted.get("") is not None:
                raise ValueError("objects are returned; name any other output in a dictionary")
            wanted = {name: to for name, to in wanted.items() if name} | {OBJECTS: None}
        require_distinct(list(sources.values()), list(wanted.values()))
        if classification is not None and any(to is not None for to in wanted.values()):
            raise ValueError("classes are returned, so they take no destination")
        opened = [open_input(source) for source in sources.values()]
        form = {
            "classification": classification,
            "argmax": argmax,
            "threshold": threshold,
            "quality": quality,
            "bit_depth": bit_depth,
            "pyramid": pyramid,
            "palette": palette,
            "keep_location": keep_location,
        }
        start = {
            "model_name": model,
            "model_version": str(version),
            "level": level,
            "region": ",".join(map(str, region or ())),
            "inputs": [{"name": n, **x.describe()} for n, x in zip(sources, opened, strict=True)],
            "outputs": [
                {"name": name, "encoding": encoding_for(destination, encoding), **form}
                for name, destination in wanted.items()
            ],
        }
        upload = Upload(start, opened)
        with ExitStack() as cleanup:
            call = self._infer(upload.messages(), timeout=timeout, metadata=self._metadata)
            cleanup.callback(call.cancel)
            cleanup.callback(upload.accepted.cancel)
            try:
                received = receive(call, upload, wanted, progress, cleanup)
            except grpc.RpcError as error:
                raise upload.failure or ServerError(error.code().name, error.details()) from None
            accepted = upload.accepted.result()
            return Result(
                {received[i].header.name: received[i].commit() for i in sorted(received)},
                accepted.model_version,
                accepted.preprocessing,
                dict(accepted.mapping),
            )


def receive(
    replies: Iterator[Any],
    upload: Upload,
    wanted: dict[str, Destination],
    progress: Callable[[float], object] | None,
    cleanup: ExitStack,
) -> dict[int, Output]:
    received: dict[int, Output] = {}
    for reply in replies:
        if reply.HasField("chunk"):
            received[reply.chunk.index].write(reply.chunk.offset, reply.chunk.data)
        elif reply.HasField("accepted"):
            upload.accepted.set_result(reply.accepted)
        elif reply.HasField("output"):
            if received and wanted.get("") is not None:
                raise ValueError(
                    "the model has several outputs; give a destination for each by name"
                )
            output = Output(reply.output, wanted.get(reply.output.name, wanted.get("")))
            cleanup.callback(output.discard)
            output.open()
            received[reply.output.index] = output
        elif reply.HasField("progress") and progress:
            progress(reply.progress)
    return received
