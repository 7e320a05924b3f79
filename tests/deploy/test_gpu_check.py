"""The bundle that scripts/gpu-check packs, without a GPU."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from deploy_tools import TOOLCHAIN, run
from harness import ROOT, wait_until

TOOL = ROOT / "scripts" / "lib" / "gpu_bundle.py"
FAULTY_STEPS = """
import os, signal, subprocess
from gpu_program import CheckError, SkipError, finding

def hang(setup):
    finding(f"waiting for {subprocess.Popen(['sleep', '600']).pid}")
    signal.pause()

def crash(setup):
    print("last words")
    os.kill(os.getpid(), signal.SIGKILL)

def fail(setup):
    with setup.case("first"):
        raise CheckError("wrong")
    finding("second")

def skip(setup):
    raise SkipError("no peer")

def work(setup):
    finding("fine")
"""
STICKY_TESTS = """
#include <gtest/gtest.h>
#include <csignal>
bool is_stuck = false;
TEST(First, Passes) {}
TEST(First, Sticks) { is_stuck = true; FAIL(); }
TEST(First, Follows) { EXPECT_FALSE(is_stuck); }
TEST(Second, Crashes) { std::raise(SIGKILL); }
TEST(Second, Follows) { EXPECT_FALSE(is_stuck); }
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu-check")
    run(sys.executable, TOOL, "assemble", folder / "first")
    yield (folder / "first").rename(folder / "moved elsewhere")
    shutil.rmtree(folder)


@pytest.fixture
def check(monkeypatch, tmp_path):
    """The bundle's runner, where it can find the faulty steps."""
    (tmp_path / "faulty.py").write_text(FAULTY_STEPS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "bench")
    import gpu_check

    return gpu_check


def outcomes(folder):
    results = json.loads((folder / "results.json").read_text())
    return {name: result["outcome"] for name, result in results.items()}


def test_a_short_form_of_every_step_runs_on_the_cpu(bundle, check, tmp_path):
    printed = run(
        sys.executable,
        bundle / "check.py",
        "--device=cpu",
        "--short",
        "--out",
        tmp_path,
        timeout=450,
    ).stdout
    found = outcomes(tmp_path)
    assert list(found) == [step.name for step in check.steps_for("cpu")]
    assert {name for name in found if found[name] != "passed"} <= {"torchvision", "tensorrt"}
    assert "right replies" in printed and "ONNX Runtime" in printed
    assert (tmp_path / "summary.txt").read_text().splitlines()[-1].startswith("tensorrt ")
    functions = [{step.function for step in check.steps_for(kind)} for kind in ("cpu", "cuda")]
    assert functions[0] == functions[1]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="a driver is installed")
def test_without_a_gpu_its_steps_for_one_fail(bundle, tmp_path):
    steps = ["selftest-fp32", "streams", "serve-sharded"]
    run(sys.executable, bundle / "check.py", *steps, "--short", "--out", tmp_path, status=1)
    assert outcomes(tmp_path) == dict.fromkeys(steps, "failed")


def test_a_crash_or_a_failure_costs_one_step(check, tmp_path):
    steps = [check.Step(name, 100, f"faulty:{name}") for name in ("crash", "fail", "skip", "work")]
    assert check.run(steps, [], tmp_path, resumes=False) == 1
    assert list(outcomes(tmp_path).values()) == ["crashed", "failed", "skipped", "passed"]
    summary = (tmp_path / "summary.txt").read_text()
    assert "last words" in summary and "first: FAILED: wrong\n  second" in summary


def test_a_sticky_error_costs_one_kernel_case(check, monkeypatch, tmp_path, capsys):
    import gpu_kernels

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpu_kernels, "UNIT_TESTS", tmp_path / "tests")
    flags = f"-I{TOOLCHAIN}/include", f"-L{TOOLCHAIN}/lib", "-lgtest_main", "-lgtest"
    run(TOOLCHAIN / "bin" / "g++", "-xc++", "-", "-o", "tests", *flags, input=STICKY_TESTS)
    with pytest.raises(check.CheckError, match="3 of 5 tests passed, and 0 did not run"):
        gpu_kernels.unit_tests("*")
    findings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("=> ")]
    assert findings == ["=> FAILED: First.Sticks", "=> FAILED: Second.Crashes"]


def test_a_hang_costs_one_step_and_leaves_its_log_and_no_process(check, tmp_path):
    def has_ended(pid):
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    def child_of_a_hung_step():
        """None if the step's time was up before it had started one."""
        steps = [check.Step("hang", 1, "faulty:hang"), check.Step("work", 100, "faulty:work")]
        assert check.run(steps, [], tmp_path, resumes=False) == 1
        assert outcomes(tmp_path) == {"hang": "timed out", "work": "passed"}
        return (tmp_path / "logs" / "hang.log").read_text().partition("waiting for ")[2].strip()

    child = wait_until(child_of_a_hung_step)
    wait_until(lambda: has_ended(child))


def test_a_run_leaves_what_might_pass_eight_minutes_to_the_next(check, tmp_path):
    assert max(step.seconds for step in check.steps_for("cuda")) < check.RUN_SECONDS < 8 * 60 - 5
    steps = [check.Step("first", 100, "faulty:work"), check.Step("second", 300, "faulty:work")]
    assert check.run(steps, [], tmp_path, resumes=False, seconds=200) == 3
    assert "second            not run" in (tmp_path / "summary.txt").read_text()
    (tmp_path / "logs" / "first.log").unlink()
    assert check.run(steps, [], tmp_path, resumes=True) == 0
    assert outcomes(tmp_path) == {"first": "passed", "second": "passed"}
    assert not (tmp_path / "logs" / "first.log").exists()


def test_it_may_need_only_what_a_cuda_host_has(bundle, tmp_path):
    run(sys.executable, TOOL, "audit", bundle)
    damaged = tmp_path / "damaged"
    shutil.copytree(bundle, damaged, ignore=shutil.ignore_patterns("lib", "client", "share"))
    (damaged / "gpu_extra.py").write_text("import torch\n")
    (damaged / "model.onnx").symlink_to(ROOT / "LICENSE")
    error = run(sys.executable, TOOL, "audit", damaged, status=1).stderr
    for need in ("libdnnl.so", "tritonclient.grpc", "torch\n", ROOT / "LICENSE"):
        assert f" needs {need}" in error


def test_an_archive_of_over_60_mib_is_refused(tmp_path):
    archive = tmp_path / "gpu-check.tar.xz"
    for size, status in ((60 << 20, 0), ((60 << 20) + 1, 1)):
        with archive.open("wb") as file:
            file.truncate(size)
        run(sys.executable, TOOL, "weigh", archive, status=status)
        assert archive.exists() == (status == 0)
