"""Loads a server through Triton's own client, and checks every reply.

usage: gpu_client.py URL MODEL CLIENTS SECONDS    in a folder of case*.npz files, each with x and y
"""

import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton


def main() -> None:
    url, model, clients, seconds = sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
    cases = [dict(np.load(file)) for file in sorted(Path().glob("case*.npz"))]
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]

    def send(first: int, duration: float) -> list[float]:
        """Each case once at least."""
        latencies: list[float] = []
        end = time.monotonic() + duration
        with triton.InferenceServerClient(url, channel_args=options) as client:
            for case in itertools.islice(itertools.cycle(cases), first, None):
                x = triton.InferInput("x", list(case["x"].shape), "FP32")
                x.set_data_from_numpy(case["x"])
                start = time.monotonic()
                y = client.infer(model, [x]).as_numpy("y")
                latencies.append(time.monotonic() - start)
                error = np.linalg.norm(y - case["y"]) / np.linalg.norm(case["y"])
                if not error <= 1e-4:
                    raise SystemExit(f"a reply for {case['x'].shape} has an error of {error:.1e}")
                if len(latencies) >= len(cases) and time.monotonic() > end:
                    break
        return latencies

    # Plans each shape.
    send(0, 0)
    start = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        latencies = np.concatenate(list(pool.map(send, range(clients), [seconds] * clients)))
    rate = len(latencies) / (time.monotonic() - start)
    median, tail = np.percentile(latencies, [50, 99]) * 1e3
    print(
        f"{clients} at once: {len(latencies)} right replies, {rate:.0f} a second,"
        f" median {median:.1f} ms, 99th percentile {tail:.1f} ms"
    )


if __name__ == "__main__":
    main()
