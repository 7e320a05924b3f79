"""The build's search for CUDA and cuDNN, in a copy of the layout of NVIDIA's Ubuntu image."""

import os
import platform
import shutil
import subprocess

import pytest
from deploy_tools import TOOLCHAIN, run
from harness import ROOT

MULTIARCH = f"{platform.machine()}-linux-gnu"
PROJECT = """
cmake_minimum_required(VERSION 3.28)
project(probe LANGUAGES CXX)
set(CMAKE_FIND_ROOT_PATH {image} {project})
foreach(kind INCLUDE LIBRARY PROGRAM)
  set(CMAKE_FIND_ROOT_PATH_MODE_${{kind}} ONLY)
endforeach()
include(cmake/find_cuda.cmake)
add_custom_target(convserve)
add_custom_target(convserve_python)
if(CONVSERVE_HAS_CUDA)
  add_executable(convserve_cuda probe.cpp)
  target_link_libraries(convserve_cuda cudnn)
  add_dependencies(convserve convserve_cuda)
endif()
"""
PROBE = """
#include <cudnn.h>
#include <stdio.h>
int main() { printf("%d %d", CUDNN_MAJOR, cudnnGetVersion()); }
"""


def write(file, content=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content)
    return file


class Machine:
    """Has a checkout with the real scripts, whose searches see only the files under `image`."""

    def __init__(self, folder):
        self.image, self.project = folder / "image", folder / "project"
        for name in ("scripts", "cmake"):
            shutil.copytree(ROOT / name, self.project / name)
        for name in ("CMakePresets.json", "environment.yml"):
            shutil.copy(ROOT / name, self.project)
        write(self.project / "CMakeLists.txt", PROJECT.format(**vars(self)))
        write(self.project / "probe.cpp", PROBE)
        frontend = self.project / ".deps" / "cudnn-frontend"
        write(frontend / "include" / "cudnn_frontend.h")
        shutil.copy(ROOT / "scripts" / "cuda-requirements.txt", frontend / ".installed-from")
        (self.project / ".deps" / "toolchain").symlink_to(TOOLCHAIN)

    def install_toolkit(self, version):
        toolkit = self.image / "usr" / "local" / f"cuda-{version}"
        banner = f"Cuda compilation tools, release {version}, V{version}.88"
        write(toolkit / "bin" / "nvcc", f"#!/bin/sh\necho '{banner}'\n").chmod(0o755)
        write(toolkit / "include" / "cuda_runtime.h")
        write(toolkit / "lib64" / "libcudart.so")
        self.toolkit = toolkit

    def install_cudnn(self, prefix="usr"):
        headers = self.image / prefix / "include" / MULTIARCH
        declarations = '#include "cudnn_version.h"\nextern "C" int cudnnGetVersion();\n'
        (headers / "cudnn.h").symlink_to(write(headers / "cudnn_v9.h", declarations).name)
        write(headers / "cudnn_version.h", "#define CUDNN_MAJOR 9\n")
        write(headers / "bits" / "types.h", "#error this is the libc of the image\n")
        library = write(self.image / prefix / "lib" / MULTIARCH / "libcudnn.so.9")
        source = 'extern "C" int cudnnGetVersion() { return 91200; }'
        flags = "-shared", "-fPIC", "-Wl,-soname,libcudnn.so.9", "-xc++", "-", "-o", library
        run(TOOLCHAIN / "bin" / "g++", *flags, input=source)

    def build(self, status=0, **variables):
        """Returns what it printed, on one line."""
        environment = {"PATH": f"{self.toolkit}/bin:/usr/bin:/bin", "HOME": os.environ["HOME"]}
        result = subprocess.run(
            [self.project / "scripts" / "build"],
            env=environment | variables,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return " ".join((result.stdout + result.stderr).split())

    def probe(self):
        return run(self.project / "build" / "convserve_cuda").stdout


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_cudnn_is_found_in_the_multiarch_folders_without_the_libc_beside_it(machine):
    machine.install_toolkit("13.0")
    machine.install_cudnn()
    assert "for CPUs and NVIDIA GPUs" in machine.build(CONVSERVE_CUDA="ON")
    assert machine.probe() == "9 91200"
    assert "for CPUs only" in machine.build(CONVSERVE_CUDA="OFF")
    assert "must be AUTO, ON or OFF" in machine.build(status=1, CONVSERVE_CUDA="yes")


def test_what_is_missing_is_named_and_takes_effect_once_it_is_installed(machine):
    machine.install_toolkit("12.8")
    quiet = machine.build()
    assert "for CPUs only" in quiet and "CUDA 13 toolkit" in quiet and "has a GPU" not in quiet
    write(machine.image / "dev" / "nvidiactl")
    assert "This machine has a GPU, but the build will use only the CPU" in machine.build()

    machine.install_toolkit("13.0")
    refusal = machine.build(status=1, CONVSERVE_CUDA="ON")
    assert "cuDNN 9 with its headers" in refusal and "CUDA 13 toolkit" not in refusal
    assert "for CPUs only" in machine.build()

    machine.install_cudnn("opt/cudnn")
    assert "for CPUs and NVIDIA GPUs" in machine.build(CUDNN_ROOT=str(machine.image / "opt/cudnn"))
    assert machine.probe() == "9 91200"
