"""JPEG to label under concurrent clients, beside a plain gRPC server on ONNX Runtime and Pillow."""

import io
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tritonclient.grpc as triton
import zoo
from PIL import Image
from processes import ROOT, serve
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import serialize_byte_tensor

SECONDS = 4
ROUNDS = 3


def run_plain_server(model: Path, threads: int, parent: Connection) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)

    class Service(service_pb2_grpc.GRPCInferenceServiceServicer):
        def ModelInfer(self, request: Any, _: Any) -> Any:
            picture = Image.open(io.BytesIO(request.raw_input_contents[0][4:])).convert("RGB")
            pixels = np.asarray(picture.resize((224, 224), Image.Resampling.BILINEAR), np.float32)
            scores = session.run(None, {"x": pixels.transpose(2, 0, 1)[None] / 255})[0][0]
            best = np.array([f"{scores.max()}:{scores.argmax()}".encode()], dtype=object)
            return service_pb2.ModelInferResponse(
                outputs=[{"name": "y", "datatype": "BYTES", "shape": [1, 1]}],
                raw_output_contents=[serialize_byte_tensor(best).item()],
            )

    server = grpc.server(ThreadPoolExecutor(2 * threads))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    parent.send(f"127.0.0.1:{port}")
    server.wait_for_termination()


@contextmanager
def plain_server(model: Path, threads: int) -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=run_plain_server, args=(model, threads, theirs))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()


def classify(client: Any, jpeg: bytes) -> tuple[float, int]:
    image = triton.InferInput("x", [1], "BYTES")
    image.set_data_from_numpy(np.array([jpeg], dtype=object))
    best = triton.InferRequestedOutput("y", class_count=1)
    score, index = client.infer("net", [image], outputs=[best]).as_numpy("y").item().split(b":")
    return float(score), int(index)


def load(url: str, clients: int, jpeg: bytes, want: tuple[float, int]) -> tuple[float, float]:
    """Replies each second, and the 99th percentile in seconds."""
    start = time.perf_counter()

    def keep_asking(_: int) -> list[float]:
        times = []
        with triton.InferenceServerClient(url) as client:
            while (sent := time.perf_counter()) < start + SECONDS:
                if not np.allclose(classify(client, jpeg), want, rtol=1e-3):
                    raise SystemExit("the servers disagree")
                times.append(time.perf_counter() - sent)
        return times

    with ThreadPoolExecutor(clients) as pool:
        times = np.concatenate(list(pool.map(keep_asking, range(clients))))
    return len(times) / (time.perf_counter() - start), float(np.percentile(times, 99))


def jpeg_to_label(threads: int) -> None:
    file = io.BytesIO()
    photo = Image.open(ROOT / "examples" / "noisy_cat.png").convert("RGB")
    photo.resize((640, 480)).save(file, "JPEG", quality=90)
    jpeg, model = file.getvalue(), zoo.exported("resnet50")
    with tempfile.TemporaryDirectory(dir=zoo.REPOSITORY.parent) as repository:
        folder = Path(repository) / "net"
        (folder / "1").mkdir(parents=True)
        os.link(model, folder / "1" / "model.onnx")
        (folder / "image.pbtxt").write_text("preprocess { resize { height: 224 width: 224 } }")
        with (
            serve(folder, "--devices=cpu", f"--threads={threads}") as ours,
            plain_server(model, threads) as plain,
        ):
            with triton.InferenceServerClient(plain) as client:
                want = classify(client, jpeg)
            print("| Clients | convserve, images/s | p99, ms | Plain server, images/s | p99, ms |")
            for clients in (1, 4, 16):
                rounds = [
                    [load(url, clients, jpeg, want) for url in (ours.url, plain)]
                    for _ in range(ROUNDS)
                ]
                best = [max(results) for results in zip(*rounds, strict=True)]
                cells = " | ".join(f"{rate:.1f} | {p99 * 1e3:.0f}" for rate, p99 in best)
                print(f"| {clients} | {cells} |", flush=True)
