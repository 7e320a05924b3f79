import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, DENOISER, Server, command

pytestmark = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="a driver is installed")


def test_auto_says_why_it_chose_the_cpu_and_a_gpu_is_an_error():
    with Server(DENOISER, "--devices", "auto") as server:
        assert "using the CPU, since there is no NVIDIA driver" in server.log()
    for devices in ("cuda", "cuda:0"):
        assert "no NVIDIA driver" in command("selftest", "--devices", devices, status=1).stderr
    error = command("selftest", "--devices", "auto", "--precision", "tf32", status=1).stderr
    assert "no NVIDIA driver" in error and "fp32 or bf16" in error


@pytest.mark.parametrize(
    "flag",
    ["--gpu-layout=hwc", "--gpu-heuristic=c", "--gpu-workspace=big", "--gpu-timeout-secs=-1"],
)
def test_a_bad_gpu_setting_is_named(flag):
    assert flag.split("=")[0] in command("selftest", flag, status=2).stderr


@pytest.mark.parametrize(
    ("library", "phrase"), [(None, "no CUDA back end"), (b"broken", "cannot be loaded")]
)
def test_with_a_driver_but_no_libraries_it_still_starts(tmp_path, library, phrase):
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    program = shutil.copy(BINARY, tmp_path / "bin")
    if library:
        (tmp_path / "lib" / "libconvserve_cuda.so").write_bytes(library)
    # Any library will pass for the driver until it is called.
    mapped = Path("/proc/self/maps").read_text().split()
    shutil.copy(
        next(name for name in mapped if "/libm." in name or "/libm-" in name),
        tmp_path / "libcuda.so.1",
    )

    def selftest(devices):
        arguments = [program, "selftest", "--devices", devices]
        environment = {"LD_LIBRARY_PATH": str(tmp_path)}
        return subprocess.run(arguments, env=environment, capture_output=True, text=True)

    assert selftest("auto").returncode == 0 and phrase in selftest("auto").stderr
    assert selftest("cuda:0").returncode == 1 and phrase in selftest("cuda:0").stderr
