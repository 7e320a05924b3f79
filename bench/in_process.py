"""What a call of InferenceSession.run adds to the time that the model computes."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import convserve
import numpy as np
import onnxruntime
from processes import DENOISER

MODEL = DENOISER / "1" / "model.onnx"
THREADS, ROUNDS, SECONDS = 2, 5, 0.5


def repeat(run: Callable[[], object]) -> tuple[int, float]:
    """The number of calls, and their seconds."""
    # The other engine's threads may still be spinning.
    time.sleep(0.2)
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        run()
        calls += 1
    return calls, time.perf_counter() - start


def main() -> None:
    ours = convserve.InferenceSession(MODEL, convserve.SessionOptions(THREADS, "cpu"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    theirs = onnxruntime.InferenceSession(MODEL, options)
    print("| Image | Call | Beyond computing | ONNX Runtime's call |\n|---|---|---|---|")
    for side in (8, 64, 224, 512):
        feed = {"noisy": np.zeros((1, 3, side, side), np.float32)}
        ours.run(None, feed)
        rounds = []
        for _ in range(ROUNDS):
            before = ours.get_compute_seconds()
            calls, seconds = repeat(partial(ours.run, None, feed))
            computing = ours.get_compute_seconds() - before
            their_calls, their_seconds = repeat(partial(theirs.run, None, feed))
            rounds.append(
                (seconds / calls, (seconds - computing) / calls, their_seconds / their_calls)
            )
        medians = (
            f"{statistics.median(column) * 1e6:,.0f} µs" for column in zip(*rounds, strict=True)
        )
        print(f"| {side}x{side} | {' | '.join(medians)} |")


if __name__ == "__main__":
    main()
