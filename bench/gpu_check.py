"""Proves and times the CUDA back end, from the folder that scripts/gpu-check packs.

Each step has its own process and time limit, and one that fails does not stop the rest. A run ends
within eight minutes, and --resume takes the steps that it had no time for. The exit status is 0 if
nothing failed, 1 if something did, and 3 if nothing has failed but steps remain.
"""

import argparse
import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from gpu_program import FINDING, CheckError, Setup, SkipError, precisions_of

RUN_SECONDS = 465
SKIPPED_STATUS = 77


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    # MODULE:FUNCTION, which is called with a Setup and then the arguments.
    function: str
    arguments: tuple[str, ...] = ()


@dataclass
class Result:
    # passed, failed, crashed, timed out or skipped.
    outcome: str
    seconds: float
    findings: list[str]

    @property
    def is_failure(self) -> bool:
        return self.outcome not in ("passed", "skipped")


def each(name: str, seconds: float, function: str, values: list[str]) -> list[Step]:
    return [Step(f"{name}-{value}", seconds, function, (value,)) for value in values]


def steps_for(device: str) -> list[Step]:
    """From the most informative to the least."""
    precisions = precisions_of(device)
    choices = ["layout", "graphs", "heuristic", "workspace", "pool", "fusion"]
    return [
        Step("host", 40, "gpu_kernels:describe_host"),
        *each("selftest", 60, "gpu_kernels:selftest", precisions),
        *each("operators", 150, "gpu_kernels:operator_table", ["nchw", "nhwc"]),
        Step("streams", 180, "gpu_kernels:streams_and_memory"),
        *each("models", 120, "gpu_answers:whole_models", precisions),
        Step("engines", 90, "gpu_answers:engines"),
        Step("torchvision", 180, "gpu_answers:torchvision_models"),
        Step("split", 180, "gpu_answers:split_against_whole"),
        *each("serve", 90, "gpu_serving:serve_under_load", ["whole", "sharded"]),
        *each("speed", 150, "gpu_timings:beside_peers", precisions[:3]),
        Step("sanitizer", 200, "gpu_kernels:sanitizer"),
        *each("tune", 180, "gpu_timings:compare_choices", choices),
        Step("tensorrt", 300, "gpu_timings:beside_tensorrt"),
    ]


def work(setup: Setup, function: str, *arguments: str) -> int:
    """The whole of a step's process."""
    module, name = function.split(":")
    try:
        getattr(importlib.import_module(module), name)(setup, *arguments)
    except SkipError as reason:
        print(f"{FINDING}skipped: {reason}")
        return SKIPPED_STATUS
    except (CheckError, ImportError) as error:
        print(f"{FINDING}FAILED: {error}")
        return 1
    return 1 if setup.failures else 0


def take(step: Step, flags: list[str], log: Path) -> Result:
    start = time.monotonic()
    with log.open("w") as file, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-u", "-B", Path(__file__).resolve(), *flags]
        process = subprocess.Popen(
            [*map(str, command), "--work", str(log.resolve()), step.function, *step.arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
        try:
            outcomes = {0: "passed", 1: "failed", SKIPPED_STATUS: "skipped"}
            outcome = outcomes.get(process.wait(step.seconds), "crashed")
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            # With all that it started. One that is stuck in the driver is not waited for.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
    lines = log.read_text(errors="replace").splitlines()
    findings = [line.removeprefix(FINDING) for line in lines if line.startswith(FINDING)]
    result = Result(outcome, time.monotonic() - start, findings)
    if result.is_failure:
        result.findings += [f"| {line}" for line in lines[-6:] if not line.startswith(FINDING)]
    return result


def table(steps: list[Step], results: dict[str, Result]) -> str:
    rows = [f"{'step':16}  {'result':9}  {'seconds':>7}"]
    for step in steps:
        result = results.get(step.name)
        cells = f"{result.outcome:9}  {result.seconds:7.0f}" if result else "not run"
        rows.append(f"{step.name:16}  {cells}")
    return "\n".join(rows) + "\n"


def report(name: str, result: Result) -> str:
    return "".join([f"{name}: {result.outcome}\n", *(f"  {line}\n" for line in result.findings)])


def run(
    steps: list[Step], flags: list[str], out: Path, resumes: bool, seconds: float = RUN_SECONDS
) -> int:
    """Takes each step whose whole time limit still fits, and saves the results after each."""
    deadline = time.monotonic() + seconds
    (out / "logs").mkdir(parents=True, exist_ok=True)
    saved = out / "results.json"
    earlier = json.loads(saved.read_text()) if resumes and saved.exists() else {}
    results = {name: Result(**fields) for name, fields in earlier.items()}
    with (out / "all.log").open("ab" if resumes else "wb", buffering=0) as all_logs:
        for step in steps:
            if step.name in results:
                continue
            if time.monotonic() + step.seconds > deadline:
                break
            log = out / "logs" / f"{step.name}.log"
            results[step.name] = take(step, flags, log)
            print(report(step.name, results[step.name]), end="", flush=True)
            all_logs.write(f"\n#### {step.name}\n".encode() + log.read_bytes())
            saved.write_text(json.dumps({name: asdict(one) for name, one in results.items()}))
            reports = "".join(report(*item) for item in results.items())
            (out / "summary.txt").write_text(f"{reports}\n{table(steps, results)}")
    print(f"\n{table(steps, results)}\nThe logs are in {out}.")
    remaining = [step for step in steps if step.name not in results]
    if remaining:
        print(f"Run it again with --resume for the other {len(remaining)} steps.")
    if any(result.is_failure for result in results.values()):
        return 1
    return 3 if remaining else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help="names, or their beginnings; all by default")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=Path("gpu-check-results"))
    parser.add_argument("--resume", action="store_true", help="keep the results in --out")
    parser.add_argument("--short", action="store_true", help="small cases, to try the bundle")
    parser.add_argument(
        "--flag",
        action="append",
        default=[],
        help="for each convserve command, as in --flag=--gpu-graphs=false; may be repeated",
    )
    parser.add_argument("--work", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        log, *call = arguments.work
        return work(Setup(arguments.device, arguments.short, arguments.flag, Path(log)), *call)

    steps = steps_for(arguments.device)
    for name in arguments.steps:
        if not any(step.name.startswith(name) for step in steps):
            parser.error(f"{name} is no step; they are {', '.join(step.name for step in steps)}")
    steps = [step for step in steps if step.name.startswith(tuple(arguments.steps or [""]))]
    flags = [f"--device={arguments.device}", *(f"--flag={flag}" for flag in arguments.flag)]
    flags += ["--short"] if arguments.short else []
    # So that the step under way is stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    return run(steps, flags, arguments.out, arguments.resume)


if __name__ == "__main__":
    sys.exit(main())
