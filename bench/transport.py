"""Binary tensors over HTTP, there and back through a model that does nothing, beside Triton."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import onnx.parser
from processes import serve

SECONDS = 2
ROUNDS = 3
SIZES = {"4 KiB": 1024, "588 KiB": 3 * 224 * 224, "12 MiB": 3 * 1024 * 1024}
PACKAGES = Path(sysconfig.get_path("purelib"))
TRITON = PACKAGES / "pytriton" / "tritonserver"
ECHO_ONNX = (
    '<ir_version: 9, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Identity(x) }'
)
ECHO_CONFIG = """backend: "python" instance_group { count: 2 kind: KIND_CPU }
input { name: "x" data_type: TYPE_FP32 dims: -1 }
output { name: "y" data_type: TYPE_FP32 dims: -1 }"""
ECHO_PYTHON = """import triton_python_backend_utils as t
class TritonPythonModel:
    def execute(self, batch):
        return [t.InferenceResponse([t.Tensor("y", one.inputs()[0].as_numpy())]) for one in batch]
"""


def is_ready(address: str) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/v2/models/echo/ready")
        return connection.getresponse().status == 200
    return False


@contextmanager
def triton(repository: Path) -> Iterator[str]:
    (repository / "echo" / "1").mkdir(parents=True)
    (repository / "echo" / "config.pbtxt").write_text(ECHO_CONFIG)
    (repository / "echo" / "1" / "model.py").write_text(ECHO_PYTHON)
    stub = next(TRITON.glob("python_backend_stubs/3.12/*"))
    program = TRITON / "bin" / "tritonserver"
    for file in (program, Path(shutil.copy(stub, TRITON / "backends" / "python"))):
        file.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--allow-grpc=0 --allow-metrics=0 --http-address=127.0.0.1 --http-port={port}".split()
    flags += [f"--model-repository={repository}", f"--backend-directory={TRITON / 'backends'}"]
    paths = {
        "PYTHONPATH": str(PACKAGES),
        "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib",
    }
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [program, *flags], env=os.environ | paths, stdout=quiet, stderr=quiet
    ) as process:
        try:
            while not is_ready(f"127.0.0.1:{port}"):
                if process.poll() is not None:
                    raise SystemExit("Triton did not start")
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()


def keep_asking(address: str, elements: int) -> float:
    """Replies each second."""
    tensor = bytes(4 * elements)
    given = {
        "name": "x",
        "datatype": "FP32",
        "shape": [elements],
        "parameters": {"binary_data_size": len(tensor)},
    }
    text = json.dumps({"inputs": [given], "parameters": {"binary_data_output": True}}).encode()
    body, headers = text + tensor, {"Inference-Header-Content-Length": str(len(text))}
    start, count = time.perf_counter(), 0
    with closing(http.client.HTTPConnection(address)) as connection:
        while time.perf_counter() < start + SECONDS:
            connection.request("POST", "/v2/models/echo/infer", body, headers)
            if not connection.getresponse().read().endswith(tensor):
                raise SystemExit(f"{address} gave a wrong reply")
            count += 1
    return count / (time.perf_counter() - start)


def rate(address: str, elements: int, clients: int) -> float:
    with ProcessPoolExecutor(clients) as pool:
        return sum(pool.map(keep_asking, [address] * clients, [elements] * clients))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(onnx.parser.parse_model(ECHO_ONNX), folder / "echo.onnx")
        with (
            serve(folder / "echo.onnx", "--devices=cpu") as ours,
            triton(folder / "triton") as theirs,
        ):
            print("| Tensor | Clients | convserve, replies/s | Triton, replies/s | Ratio |")
            for size, elements in SIZES.items():
                for clients in (1, 8):
                    rounds = [
                        [
                            rate(address, elements, clients)
                            for address in (ours.http_address, theirs)
                        ]
                        for _ in range(ROUNDS)
                    ]
                    own, other = map(max, zip(*rounds, strict=True))
                    print(
                        f"| {size} | {clients} | {own:,.0f} | {other:,.0f} | {own / other:.1f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
