"""The check bundle's step that puts `serve` under load."""

import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gpu_models
import numpy as np
from gpu_answers import expected
from gpu_program import BUNDLE, CheckError, Setup, environment, finding, run


@contextmanager
def serving(command: list[object], log: Path) -> Iterator[tuple[str, str]]:
    """Gives the addresses for gRPC and for metrics. The server's lines go to the step's log."""
    print("$", *command)
    start = log.stat().st_size

    def lines() -> str:
        return log.read_bytes()[start:].decode(errors="replace")

    with subprocess.Popen([str(word) for word in command], env=environment()) as server:
        try:
            while not (found := re.search(r"gRPC on (\S+), metrics on (\S+/metrics)", lines())):
                if server.poll() is not None:
                    raise CheckError(f"the server ended with {server.returncode} as it started")
                time.sleep(0.05)
            yield found[1], found[2]
        finally:
            server.terminate()
    if server.returncode != 0:
        raise CheckError(f"the server ended with {server.returncode}")


def metric(url: str, name: str) -> list[float]:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        pattern = rf"^convserve_{name}(?:{{.*}})? (\S+)$"
        return [float(value) for value in re.findall(pattern, page.read().decode(), re.M)]


def client_variables() -> dict[str, str]:
    """The bundle's client has compiled parts, so any other Python needs its own tritonclient."""
    folder = BUNDLE / "client" / f"python{sys.version_info.major}.{sys.version_info.minor}"
    return {"PYTHONPATH": str(folder)} if folder.exists() else {}


def serve_under_load(setup: Setup, kind: str) -> None:
    """`whole` is a classifier on one device. `sharded` mixes small and large images on two."""
    side = 32 if setup.is_short else 224
    settings: dict[str, object] = {"host": "127.0.0.1", "grpc_port": 0, "metrics_port": 0}
    if kind == "whole":
        model, sides = gpu_models.resnet(setup.is_short), [side] * 4
    else:
        model, sides = gpu_models.unet(), [side, side, side + 4, 3 * side]
        settings |= {"devices": setup.devices(2), "shard_min_pixels": 4 * side * side}
    for number, length in enumerate(sides):
        x = gpu_models.image(1, 3, length, length, seed=number)
        np.savez(f"case{number}.npz", x=x, y=expected(model, x))

    with serving(setup.command("serve", model, **settings), setup.log) as (url, metrics_url):
        for clients in (1, 8):
            arguments = url, model.stem, clients, 0.3 if setup.is_short else 5
            client = sys.executable, "-B", BUNDLE / "gpu_client.py"
            finding(run(*client, *arguments, **client_variables()).splitlines()[-1])
        if set(metric(metrics_url, "device_healthy")) != {1}:
            raise CheckError("a device is no longer healthy")
        if kind == "sharded" and not sum(metric(metrics_url, "halo_bytes_total")):
            raise CheckError("no request was sharded")
        samples, runs = (sum(metric(metrics_url, f"batch_size_{p}")) for p in ("sum", "count"))
        finding(f"{samples / runs:.1f} requests in the mean batch")
