"""How latency and throughput scale with the server's threads, as a Markdown table for each model.

Every cell gets a new server in every round, and a figure is the median of the rounds.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

import gpu_models
import grpc
from processes import Server, serve
from tritonclient.grpc import service_pb2
from unet import save_unet

SIDES = {"resnet50": 224, "mobile": 224, "unet": 256}
ON_LOOPBACK_AND_CPU = ("--host=127.0.0.1", "--devices=cpu")
CLIENTS_IN_A_PROCESS = 4
LEAST_LONE_REQUESTS = 5
ATTEMPTS = 3
REPLY_TIMEOUT_SECONDS = 60
COLUMNS = [
    "Threads",
    "Lone latency, ms",
    "Speed-up",
    "Outside compute",
    "Karp-Flatt",
    "Amdahl bound",
    "Requests/s, 2N clients",
    "Speed-up",
    "Efficiency",
    "Clients' CPUs",
    "Spread",
]
LEGEND = """
Outside compute: the share of a lone request's time in the server that is not in the compute stage.
Karp-Flatt: the serial fraction that would explain the speed-up of the lone client's latency.
Amdahl bound: the speed-up that this fraction allows with any number of threads.
Clients' CPUs: what the clients took under load, from the same machine.
Spread: the range of the rounds over their median, for latency or throughput, whichever is wider."""


@dataclass
class Cell:
    latency: float
    outside_compute: float
    rate: float
    client_cpus: float


def save_models(folder: Path) -> None:
    """These need no PyTorch to export them, unlike most of the zoo."""
    with chdir(folder):
        gpu_models.resnet(is_short=False).rename("resnet50.onnx")
        gpu_models.mobile()
        save_unet(Path("unet.onnx"))


@cache
def message_for(name: str) -> bytes:
    x = gpu_models.image(1, 3, SIDES[name], SIDES[name])
    request = service_pb2.ModelInferRequest(
        model_name=name,
        inputs=[{"name": "x", "datatype": "FP32", "shape": x.shape}],
        raw_input_contents=[x.tobytes()],
    )
    return bytes(request.SerializeToString())


@contextmanager
def client(url: str, name: str) -> Iterator[Callable[[], tuple[float, float]]]:
    """A call that gives the times of its request and its reply, which it leaves unparsed."""
    # Without a pool of its own, a channel would share one connection with the process's others.
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    message = message_for(name)
    with grpc.insecure_channel(url, options) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")

        def ask() -> tuple[float, float]:
            sent = time.monotonic()
            try:
                infer(message, timeout=REPLY_TIMEOUT_SECONDS)
            except grpc.RpcError as error:
                raise SystemExit(f"{name}: {error.code().name}: {error.details()}") from None
            return sent, time.monotonic()

        yield ask


def alone(server: Server, name: str, seconds: float) -> tuple[float, float]:
    """The median latency, and the share of the server's time that is outside the compute stage."""

    def totals() -> tuple[float, float]:
        computing = server.metric("stage_duration_seconds_sum", stage="compute")
        return computing, server.metric("request_duration_seconds_sum")

    with client(server.url, name) as ask:

        def latencies(duration: float, least: int) -> list[float]:
            times: list[float] = []
            end = time.monotonic() + duration
            while len(times) < least or time.monotonic() < end:
                sent, answered = ask()
                times.append(answered - sent)
            return times

        latencies(seconds / 4, 2)
        before = totals()
        median = statistics.median(latencies(seconds, LEAST_LONE_REQUESTS))
        computing, whole = (now - then for now, then in zip(totals(), before, strict=True))
    return median, 1 - computing / whole


def run_clients(url: str, name: str, clients: int, start: float, end: float) -> tuple[float, float]:
    """The requests from start to end, and the CPUs that this process used meanwhile."""

    def keep_asking() -> float:
        # A request counts by the part of it that is in the window, so slow ones are not rounded.
        requests = 0.0
        with client(url, name) as ask:
            while time.monotonic() < end:
                sent, answered = ask()
                requests += max(0, min(answered, end) - max(sent, start)) / (answered - sent)
        return requests

    with ThreadPoolExecutor(clients) as pool:
        counts = [pool.submit(keep_asking) for _ in range(clients)]
        sleep_until(start)
        before = time.process_time()
        sleep_until(end)
        cpus = (time.process_time() - before) / (end - start)
        return sum(count.result() for count in counts), cpus


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


def share_out(clients: int) -> list[int]:
    processes = math.ceil(clients / CLIENTS_IN_A_PROCESS)
    return [len(range(first, clients, processes)) for first in range(processes)]


@contextmanager
def client_processes(count: int) -> Iterator[Executor]:
    """All are running on entry, so that none joins a measurement late."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, context.Barrier(count).wait) as pool:
        list(pool.map(time.sleep, [0] * count))
        yield pool


def loaded(
    server: Server, name: str, clients: int, seconds: float, pool: Executor
) -> tuple[float, float]:
    """Requests each second, and the clients' CPUs. It tries again if the server was planning."""
    for _ in range(ATTEMPTS):
        start = time.monotonic() + seconds / 2
        shares = [
            pool.submit(run_clients, server.url, name, count, start, start + seconds)
            for count in share_out(clients)
        ]
        sleep_until(start)
        plans = server.metric("plan_cache_misses_total")
        requests, cpus = map(sum, zip(*(share.result() for share in shares), strict=True))
        if server.metric("plan_cache_misses_total") == plans:
            break
    else:
        print(f"warning: {name} was still being planned for {clients} clients", file=sys.stderr)
    return requests / seconds, cpus


def measure(model: Path, threads: int, arguments: argparse.Namespace, pool: Executor) -> Cell:
    flags = [*ON_LOOPBACK_AND_CPU, f"--threads={threads}", f"--max-queue-size={2 * threads + 256}"]
    if (executors := arguments.executors) is not None:
        flags.append(f"--executors={executors if executors == 'auto' else min(executors, threads)}")
    with serve(model, *flags) as server:
        return Cell(
            *alone(server, model.stem, arguments.seconds),
            *loaded(server, model.stem, 2 * threads, arguments.seconds, pool),
        )


def serial_fraction(speed_up: float, threads: int) -> list[str]:
    """Karp and Flatt's, and Amdahl's bound, which needs a speed-up between 1 and `threads`."""
    if threads == 1:
        return ["-", "-"]
    fraction = (1 / speed_up - 1 / threads) / (1 - 1 / threads)
    return [f"{fraction:.1%}", f"{1 / fraction:.1f}x" if 0 < fraction < 1 else "-"]


def spread(values: Sequence[float]) -> float:
    return (max(values) - min(values)) / statistics.median(values)


def print_table(name: str, rounds: dict[int, list[Cell]]) -> None:
    medians = {
        threads: Cell(*map(statistics.median, zip(*map(astuple, cells), strict=True)))
        for threads, cells in rounds.items()
    }
    rows = [COLUMNS, ["---:"] * len(COLUMNS)]
    for threads, cell in medians.items():
        speed_up, gain = medians[1].latency / cell.latency, cell.rate / medians[1].rate
        latencies, rates = zip(*((one.latency, one.rate) for one in rounds[threads]), strict=True)
        lone = [f"{cell.latency * 1e3:.2f}", f"{speed_up:.2f}x", f"{cell.outside_compute:.1%}"]
        load = [f"{cell.rate:.1f}", f"{gain:.2f}x", f"{gain / threads:.0%}"]
        doubts = [f"{cell.client_cpus:.2f}", f"{max(spread(latencies), spread(rates)):.0%}"]
        rows.append([str(threads), *lone, *serial_fraction(speed_up, threads), *load, *doubts])
    print(f"\n{name}, {SIDES[name]}x{SIDES[name]}\n")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def default_threads(model: Path) -> list[int]:
    """Up to the server's own default, which heeds a cgroup's quota as well as the affinity."""
    with serve(model, *ON_LOOPBACK_AND_CPU) as server:
        most = int(server.metric("device_threads")) or len(os.sched_getaffinity(0))
    return [*(1 << power for power in range(most.bit_length())), most]


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def auto_or_count(text: str) -> str | int:
    return text if text == "auto" else count(text)


def duration(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument(
        "--threads", nargs="+", type=count, help="1 is always added [1, 2, 4, ... the CPUs allowed]"
    )
    parser.add_argument(
        "--executors", type=auto_or_count, help="for the server; a count is cut to the threads"
    )
    parser.add_argument("--seconds", type=duration, default=1, help="of each measurement [1]")
    parser.add_argument("--rounds", type=count, default=3, help="[3]")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save_models(folder)
        counts = sorted({1, *(arguments.threads or default_threads(folder / "mobile.onnx"))})
        with client_processes(len(share_out(2 * counts[-1]))) as pool:
            for name in arguments.models:
                rounds: dict[int, list[Cell]] = {threads: [] for threads in counts}
                for number in range(arguments.rounds):
                    # Up and then down, so that a machine that drifts favours neither end.
                    for threads in counts[:: -1 if number % 2 else 1]:
                        cell = measure(folder / f"{name}.onnx", threads, arguments, pool)
                        rounds[threads].append(cell)
                print_table(name, rounds)
    print(LEGEND)


if __name__ == "__main__":
    main()
