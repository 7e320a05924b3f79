"""The check bundle's steps that try the host and single kernels."""

import importlib.metadata
import os
import platform
import re
import shutil
from pathlib import Path

from gpu_program import CONVSERVE, UNIT_TESTS, CheckError, Setup, SkipError, finding, run


def describe_host(setup: Setup) -> None:
    finding(f"Python {platform.python_version()}, {os.cpu_count()} processors")
    names = "numpy|onnx|onnxruntime.*|torch|torchvision|nvidia-(cudnn|cublas).*"
    packages = [
        one for one in importlib.metadata.distributions() if re.fullmatch(names, str(one.name))
    ]
    finding(", ".join(sorted(f"{one.name} {one.version}" for one in packages)))
    finding(run(CONVSERVE, "--version").splitlines()[0])
    if setup.is_gpu and shutil.which("nvidia-smi"):
        fields = "--query-gpu=name,compute_cap,memory.total,memory.used,driver_version"
        for line in run("nvidia-smi", fields, "--format=csv,noheader").splitlines():
            finding(line)


def selftest(setup: Setup, precision: str) -> None:
    for layout in ("nchw", "nhwc"):
        try:
            output = run(*setup.command("selftest", precision=precision, gpu_layout=layout))
            finding(f"{layout}: {output.splitlines()[-1]}")
        except CheckError as error:
            setup.fail(layout, error)
            for row in re.findall(r"^.*FAILED.*$", error.output, re.M)[:5]:
                finding(row)


def unit_tests(pattern: str) -> None:
    """A sticky error fails all later tests, so those after a failure get a new process."""
    listing = run(UNIT_TESTS, "--gtest_list_tests", f"--gtest_filter={pattern}")
    remaining = [
        suite + test
        for suite, tests in re.findall(r"^(\S+\.).*\n((?:  .*\n)+)", listing, re.M)
        for test in re.findall(r"^  (\S+)", tests, re.M)
    ]
    total, failed = len(remaining), list[str]()
    if not remaining:
        raise CheckError(f"no test matches {pattern}")
    while remaining and len(failed) < 12:
        Path("flags").write_text(f"--gtest_filter={':'.join(remaining)}\n")
        try:
            output = run(UNIT_TESTS, "--gtest_fail_fast", "--gtest_flagfile=flags")
        except CheckError as error:
            passes = re.findall(r"^\[       OK \] (\S+)", error.output, re.M)
            started = re.findall(r"^\[ RUN      \] (\S+)", error.output, re.M)
            culprit = next((name for name in started if name not in passes), None)
            if not culprit:
                raise
            failed.append(culprit)
            finding(f"FAILED: {culprit}")
            remaining = [name for name in remaining if name not in (culprit, *passes)]
            continue
        if skipped := re.search(r"Skipped\n(.*)", output):
            raise CheckError(f"the tests skipped themselves: {skipped[1]}")
        remaining = []
    passed = total - len(failed) - len(remaining)
    if failed:
        raise CheckError(f"{passed} of {total} tests passed, and {len(remaining)} did not run")
    finding(f"{passed} tests passed")


def operator_table(setup: Setup, layout: str) -> None:
    """Without a GPU, the same kernels run on their stand-in on the host."""
    back_end = ("gpu" if setup.is_gpu else "hosted") + ("Nhwc" if layout == "nhwc" else "")
    unit_tests(f"*/{back_end}_*pad*" if setup.is_short else f"*/{back_end}_*:*/{back_end}")


def streams_and_memory(setup: Setup) -> None:
    suite = "OnAGpu" if setup.is_gpu else "CudaOnHost"
    unit_tests(f"{suite}.{'Reports*' if setup.is_short else '*'}")


def sanitizer(setup: Setup) -> None:
    """On the CPU, the same commands run without the tool."""
    wrapper: list[str] = []
    tests = "CudaOnHost.Convolves*:*MatchTheReference/hosted_*pad*"
    if setup.is_gpu:
        tool = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
        if not tool:
            raise SkipError("compute-sanitizer is not installed")
        wrapper = [tool, "--error-exitcode=1", "--report-api-errors=no"]
        tests = "OnAGpu.ShardsAFew*:OnAGpu.Convolves*:*MatchTheReference/gpu_*pad*"
    commands = {
        # The pool's blocks lie side by side, which could hide an access past the end of one.
        "selftest": setup.command("selftest", gpu_memory_pool="false", gpu_timeout_secs=0),
        "unit tests": [UNIT_TESTS, f"--gtest_filter={tests}"],
    }
    for name, command in commands.items():
        with setup.case(name):
            finding(f"{name}: {run(*wrapper, *command).splitlines()[-1]}")
