"""One LargeImage call for each request."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import grpc

from .inputs import FileInput, Source, TensorInput, open_input
from .job import Job, Result
from .messages import METHOD, InferRequest, InferResponse
from .outputs import Destination, Header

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
        job = Job(inputs, outputs, objects)
        forms = job.forms(
            classification=classification,
            argmax=argmax,
            threshold=threshold,
            encoding=encoding,
            quality=quality,
            bit_depth=bit_depth,
            pyramid=pyramid,
            palette=palette,
            keep_location=keep_location,
        )
        opened = [open_input(source) for source in job.sources.values()]
        start = {
            "model_name": model,
            "model_version": str(version),
            "level": level,
            "region": ",".join(map(str, region or ())),
            "inputs": [
                {"name": n, **x.describe()} for n, x in zip(job.sources, opened, strict=True)
            ],
            "outputs": forms,
        }
        upload = Upload(start, opened)
        with job, ExitStack() as cleanup:
            call = self._infer(upload.messages(), timeout=timeout, metadata=self._metadata)
            cleanup.callback(call.cancel)
            cleanup.callback(upload.accepted.cancel)
            try:
                receive(call, upload, job, progress)
            except grpc.RpcError as error:
                raise upload.failure or ServerError(error.code().name, error.details()) from None
            accepted = upload.accepted.result()
            return Result(
                job.commit(), accepted.model_version, accepted.preprocessing, dict(accepted.mapping)
            )


def receive(
    replies: Iterator[Any], upload: Upload, job: Job, progress: Callable[[float], object] | None
) -> None:
    for reply in replies:
        if reply.HasField("chunk"):
            job.write(reply.chunk.index, reply.chunk.offset, reply.chunk.data)
        elif reply.HasField("accepted"):
            upload.accepted.set_result(reply.accepted)
        elif reply.HasField("output"):
            made = reply.output
            job.open(
                made.index,
                Header(
                    made.name,
                    made.datatype,
                    tuple(made.shape),
                    tuple(made.order.axes),
                    made.is_file,
                ),
            )
        elif reply.HasField("progress") and progress:
            progress(reply.progress)
