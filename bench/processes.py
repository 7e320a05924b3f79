"""Runs the built program, and measures its time and memory."""

import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
BINARY = ROOT / "build" / "bin" / "convserve"
DENOISER = ROOT / "examples" / "models" / "denoise"


def peak_mib(pid: int, field: str = "VmHWM") -> float:
    """Zero once the process has ended. getrusage would count the pages of its Python parent."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def output_of(*arguments: object) -> str:
    return subprocess.check_output([BINARY, *map(str, arguments)], text=True)


def measure(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and its peak resident memory in MiB."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([BINARY, *map(str, arguments)], stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, peak_mib(process.pid))
            time.sleep(0.02)
        if process.returncode != 0:
            raise SystemExit(process.communicate()[1].decode())
    return time.perf_counter() - start, peak


@dataclass
class Server:
    pid: int
    url: str
    metrics_url: str
    http_address: str

    def metric(self, name: str, stage: str = "") -> float:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url) as page:
            pattern = rf"^convserve_{name}\S*{stage}\S* (\S+)$"
            return sum(map(float, re.findall(pattern, page.read().decode(), re.MULTILINE)))


@contextmanager
def serve(*arguments: object) -> Iterator[Server]:
    command = [str(BINARY), "serve", *map(str, arguments), "--grpc-port=0", "--metrics-port=0"]
    command.append("--http-port=0")
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            line = http_address = ""
            for line in process.stderr or []:
                if found := re.search(r"console on http://(\S+)", line):
                    http_address = found[1]
                if found := re.search(r"gRPC on (\S+), metrics on (\S+)", line):
                    # A full pipe would stop the server at its next line.
                    reader.submit(list, process.stderr or [])
                    yield Server(process.pid, found[1], found[2], http_address)
                    return
            raise SystemExit(f"the server did not start: {line}")
        finally:
            process.terminate()
