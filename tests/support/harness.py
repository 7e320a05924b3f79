"""Builds small models, and drives the built program as its users do."""

import io
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import Future
from pathlib import Path

import grpc
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import tritonclient.grpc as triton
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub
from onnx import numpy_helper
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("TEST_BINARY", ROOT / "build" / "bin" / "convserve"))
DENOISER = ROOT / "examples" / "models" / "denoise" / "1" / "model.onnx"


# The limits in these tests are sized for the CPU. A --devices flag still wins.
os.environ["CONVSERVE_DEVICES"] = "cpu"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def model(text, opset=17, **weights):
    """From a graph in ONNX's text syntax, starting at its inputs."""
    opsets = f'"": {opset}' + (', "com.microsoft": 1' if "com.microsoft" in text else "")
    result = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> graph {text}")
    for name, value in weights.items():
        result.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return result


def identity(sizes="n, 3, h, w", element="float"):
    return model(f"({element}[{sizes}] x) => ({element}[{sizes}] y) {{ y = Identity(x) }}")


def times(factor):
    return model("(float[n] x) => (float[n] y) { y = Mul(x, k) }", k=np.float32(factor))


def classifier(sizes="n, 3, 8, 8", classes=10, names=("x", "y")):
    x, y = names
    return model(
        f"""(float[{sizes}] {x}) => (float[n, {classes}] {y}) {{
          c = Conv(x0, k) p = GlobalAveragePool(c) {y} = Flatten(p) x0 = Identity({x})
        }}""",
        k=noise(classes, 3, 3, 3),
    )


def add_model(repository, name, source, version=1, **files):
    """Keywords such as image_pbtxt give the text of the files beside the versions."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True)
    data = source.read_bytes() if isinstance(source, Path) else source.SerializeToString()
    (folder / "model.onnx").write_bytes(data)
    for file, content in files.items():
        (repository / name / file.replace("_", ".")).write_text(content, encoding="utf-8")
    return folder / "model.onnx"


def onnxruntime_result(source, **inputs):
    data = source.read_bytes() if isinstance(source, Path) else source.SerializeToString()
    return onnxruntime.InferenceSession(data).run(None, inputs)[0]


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5 * np.abs(want).max(), strict=True)


def saved(picture, kind, **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def tensor(name, value):
    """Bytes, or a list of them, are encoded images."""
    if isinstance(value, bytes | list):
        value = np.array([value] if isinstance(value, bytes) else value, dtype=object)
    item = triton.InferInput(name, list(value.shape), np_to_triton_dtype(value.dtype))
    item.set_data_from_numpy(value)
    return item


def assert_refused(call, code, *phrases):
    with pytest.raises(InferenceServerException) as caught:
        call()
    assert caught.value.status() == f"StatusCode.{code}", caught.value.message()
    for phrase in phrases:
        assert phrase in caught.value.message()


def command(*arguments, status=0, env=None, cwd=None):
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, **(env or {})},
        cwd=cwd,
    )
    assert result.returncode == status, result.stderr
    return result


def health(url, service=""):
    with grpc.insecure_channel(url) as channel:
        reply = HealthStub(channel).Check(HealthCheckRequest(service=service))
    return reply.ServingStatus.Name(reply.status)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Server:
    """A context manager that serves on free loopback ports."""

    exit_status = 0

    def __init__(self, *arguments, env=None):
        ports = ["--grpc-port", 0, "--metrics-port", 0]
        ports += [] if "--http-port" in arguments else ["--http-port", 0]
        self.arguments = [BINARY, "serve", *map(str, [*arguments, *ports])]
        self.env = {**os.environ, **(env or {})}

    def __enter__(self):
        self.log_file = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(self.arguments, stderr=self.log_file, env=self.env)

        def addresses():
            assert self.process.poll() is None, self.log()
            return re.search(r"gRPC on (\S+), metrics on (\S+/metrics)", self.log())

        try:
            self.url, self.metrics_url = wait_until(addresses).groups()
        except BaseException:
            self.process.kill()
            raise
        self.client = triton.InferenceServerClient(self.url)
        if found := re.search(r"console on ([^\s\"]+)", self.log()):
            self.http_url = found[1]
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        try:
            assert self.process.wait(60) == self.exit_status, self.log()
        finally:
            self.process.kill()
            self.log_file.close()

    def log(self):
        return Path(self.log_file.name).read_text()

    def request(self, name, x, **parameters):
        return self.client.infer(name, [tensor("x", x)], parameters=parameters)

    def infer(self, name, x, **parameters):
        return self.request(name, x, **parameters).as_numpy("y")

    def index(self):
        return {entry.name: entry for entry in self.client.get_model_repository_index().models}

    def samples(self, name, **labels):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url) as page:
            families = text_string_to_metric_families(page.read().decode())
        return [
            sample
            for family in families
            for sample in family.samples
            if sample.name == f"convserve_{name}" and labels.items() <= sample.labels.items()
        ]

    def submit(self, name, x, **options):
        """Returns at once, with a future for the output y."""
        future = Future()

        def settle(result, error):
            future.set_exception(error) if error else future.set_result(result.as_numpy("y"))

        future.call = self.client.async_infer(name, [tensor("x", x)], settle, **options)
        return future

    def metric(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))


def serve(repository, *flags):
    return Server("--model-repository", repository, *flags)
