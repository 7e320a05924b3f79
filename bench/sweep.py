"""Compares exported models with ONNX Runtime, whole and split. Exits 1 unless all agree."""

import argparse
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
from processes import BINARY
from sweep_models import ENTRIES, Entry

# For the largest difference, as a share of the largest value. ONNX Runtime rounds a float16 model's
# tensors as it goes.
FLOAT32_TOLERANCE = 1e-3
FLOAT16_TOLERANCE = 2e-3
SHARDS = ("--devices", "cpu:0,cpu:1", "--shard-min-pixels", "1")


class RefusalError(Exception):
    pass


def convserve(*arguments: object) -> str:
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        raise RefusalError(done.stderr.strip()[-400:] or f"exit status {done.returncode}")
    return done.stdout


def plan(file: Path, shape: tuple[int, ...], *flags: str) -> Any:
    sizes = "x".join(map(str, shape))
    return json.loads(convserve("inspect", file, "--json", "--shape", sizes, *flags))


def tight_split(file: Path, shape: tuple[int, ...]) -> tuple[list[str], int]:
    """Flags for two devices with little room beside the weights, and the most bands in a pass."""
    report = plan(file, shape, *SHARDS)
    weights = report["devices"][0]["weight_bytes"]
    arena = report["devices"][0]["peak_bytes"] - weights
    for room in (arena // 4, arena // 2, arena, 4 * arena, report["whole_bytes"]):
        flags = [*SHARDS, "--device-memory-limit", str(weights + room)]
        try:
            return flags, max(one["bands"] for one in plan(file, shape, *flags)["passes"])
        except RefusalError as refusal:
            if "limit" not in str(refusal):
                raise
    raise RefusalError("it does not split in the memory that it takes whole")


def onnxruntime_result(file: Path, x: Any, optimizes: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Its integer kernels saturate on some CPUs.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(file, options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def relative_error(got: Any, want: Any) -> float:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return np.inf
    return float(np.abs(got.astype(np.float64) - want).max() / np.abs(want).max())


def difference(file: Path, x: Any, want: Any, *flags: str) -> float:
    with TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", x)
        convserve("infer", file, f"{folder}/x.npy", "-o", f"{folder}/y.npy", *flags)
        got = np.load(f"{folder}/y.npy")
    return relative_error(got, want)


def check(entry: Entry) -> bool:
    file, shape = entry.file(), entry.shape()
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    x = x.astype(np.float16) if entry.form == "float16" else x
    want = onnxruntime_result(file, x)
    tolerance = FLOAT16_TOLERANCE if entry.form == "float16" else FLOAT32_TOLERANCE
    if entry.form == "int8":
        # A value near a tie rounds either way, and later layers magnify that. The yardstick is how
        # far ONNX Runtime's result moves when its own optimisations are turned off.
        tolerance += 2 * relative_error(onnxruntime_result(file, x, optimizes=False), want)
    try:
        flags, bands = tight_split(file, shape)
        whole, split = (
            difference(file, x, want, "--devices", "cpu"),
            difference(file, x, want, *flags),
        )
        steps = plan(file, shape, "--devices", "cpu")["steps"]
    except RefusalError as refusal:
        print(f"{entry!s:42} REFUSED: {refusal}", flush=True)
        return False
    agrees = whole < tolerance and split < tolerance
    slow = " ".join(sorted({step["op"] for step in steps if step["kernel"] == "ref:double"}))
    verdict = "ok" if agrees else "WRONG"
    print(f"{entry!s:42} {whole:8.1e} {split:8.1e} {bands:5} {verdict:6} {slow}", flush=True)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the models whose names hold one of these")
    words = parser.parse_args().words or [""]
    entries = [entry for entry in ENTRIES if any(word in str(entry) for word in words)]
    print(f"{'model':42} {'whole':>8} {'split':>8} bands        on reference kernels")
    passed = sum(check(entry) for entry in entries)
    print(f"{passed} of {len(entries)} agree with ONNX Runtime {onnxruntime.__version__}")
    raise SystemExit(passed < len(entries))


if __name__ == "__main__":
    main()
