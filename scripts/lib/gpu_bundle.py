"""Makes the folder that scripts/gpu-check packs, and holds it to what a CUDA host has.

usage: gpu_bundle.py assemble FOLDER    with the Python that has the tests' packages
       gpu_bundle.py audit FOLDER
       gpu_bundle.py weigh ARCHIVE
"""

import ast
import importlib.metadata
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bundle import DEPS, binary_tool, output_of

ROOT = DEPS.parent
MOST_ARCHIVE_BYTES = 60 << 20
# Triton's client, and what its gRPC half imports apart from NumPy.
CLIENT_PACKAGES = (
    "tritonclient grpcio ml_dtypes packaging protobuf python-rapidjson typing_extensions"
)

# glibc, the C++ runtime that NVIDIA's libraries need too, and those libraries.
HOST_LIBRARIES = re.compile(
    r"ld-linux[\w-]*\.so\.\d|lib(c|m|dl|pthread|resolv|rt|util|gcc_s|stdc\+\+)\.so\.\d"
    r"|lib(cuda\.so\.1|cublas(Lt)?\.so\.13|cudnn\.so\.9)"
)
HOST_PACKAGES = {"numpy", "onnx"}
# The steps look for these before they import them, inside a function.
PEERS = {"onnxruntime", "torch", "torchvision"}


def copy_package(name: str, folder: Path) -> None:
    for file in importlib.metadata.files(name) or []:
        if ".." not in file.parts and file.suffix != ".pyc":
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), folder / file)


def assemble(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "bin").mkdir(parents=True)
    binaries = ["bin/convserve", "bin/unit_tests", "lib/libconvserve_cuda.so"]
    binaries = [
        name for name in binaries if name.startswith("bin") or (ROOT / "build" / name).exists()
    ]
    for name in binaries:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / "build" / name, folder / name)
    output_of(sys.executable, Path(__file__).with_name("bundle.py"), folder, *binaries)
    shutil.copy(ROOT / "LICENSE", folder)
    for script in (ROOT / "bench").glob("gpu_*.py"):
        shutil.copy(script, folder / ("check.py" if script.stem == "gpu_check" else script.name))
    client = folder / "client" / f"python{sys.version_info.major}.{sys.version_info.minor}"
    for name in CLIENT_PACKAGES.split():
        copy_package(name, client)
    output_of(binary_tool("strip"), "--strip-debug", *client.rglob("*.so"))


def missing_libraries(binary: Path, folder: Path, readelf: str) -> Iterator[str]:
    dynamic = output_of(readelf, "--dynamic", binary)
    places = []
    for entry in ":".join(re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic)).split(":"):
        place = Path(entry.replace("$ORIGIN", str(binary.parent))).resolve()
        if entry.startswith("$ORIGIN") and place.is_relative_to(folder):
            places.append(place)
    for name in re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic):
        if not HOST_LIBRARIES.fullmatch(name) and not any((p / name).exists() for p in places):
            yield name


def missing_modules(script: Path, folder: Path) -> Iterator[str]:
    tree = ast.parse(script.read_text())
    carried = {path.stem for path in [*folder.glob("*.py"), *folder.glob("client/*/*")]}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or ""]
        else:
            continue
        allowed = sys.stdlib_module_names | HOST_PACKAGES | carried
        allowed |= set() if node in tree.body else PEERS
        yield from (name for name in names if name.split(".")[0] not in allowed)


def outside_needs(folder: Path) -> Iterator[str]:
    readelf = binary_tool("readelf")
    for file in sorted(folder.rglob("*")):
        needs: list[str] = []
        if file.is_symlink():
            is_inside = file.exists() and file.resolve().is_relative_to(folder)
            needs = [] if is_inside else [os.readlink(file)]
        elif file.parent == folder and file.suffix == ".py":
            needs = list(missing_modules(file, folder))
        elif file.is_file():
            with file.open("rb") as stream:
                is_elf = stream.read(4) == b"\x7fELF"
            needs = list(missing_libraries(file, folder, readelf)) if is_elf else []
        yield from (f"{file.relative_to(folder)} needs {need}" for need in needs)


def audit(folder: Path) -> None:
    if needs := "\n  ".join(outside_needs(folder)):
        raise SystemExit(
            f"error: a CUDA host need not have these, and the bundle lacks them:\n  {needs}"
        )


def weigh(archive: Path) -> None:
    if (size := archive.stat().st_size) > MOST_ARCHIVE_BYTES:
        archive.unlink()
        raise SystemExit(f"error: the archive has {size / 2**20:.1f} MiB, and 60 MiB is the most")


if __name__ == "__main__":
    {"assemble": assemble, "audit": audit, "weigh": weigh}[sys.argv[1]](Path(sys.argv[2]).resolve())
