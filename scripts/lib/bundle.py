"""Makes binaries that were copied from the build tree independent of the toolchain.

usage: bundle.py PREFIX BINARY...    (each relative to PREFIX)

Libraries from elsewhere, which are the C library and NVIDIA's, are left to the host.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from private_libraries import make_private

DEPS = Path(__file__).absolute().parents[2] / ".deps"
TOOLCHAIN = DEPS / "toolchain"
PATCHELF = TOOLCHAIN / "bin/patchelf"
# A folder of their own, so that an install in /usr/local does not shadow the system's OpenSSL.
LIBRARIES = Path("lib/convserve")
LICENCES = Path("share/doc/convserve/third-party")
HEADER_ONLY_PACKAGES = {"cli11", "libboost-headers", "nanobind", "nlohmann_json"}
GDAL_MODULE = Path("lib/libconvserve_gdal.so")
CUDA_MODULE = Path("lib/libconvserve_cuda.so")
PYTHON_MODULE = Path("lib/_native.abi3.so")
# Where pip puts NVIDIA's packages, as seen from a wheel's modules.
NVIDIA_FOLDERS = "$ORIGIN/../../nvidia/cu13/lib:$ORIGIN/../../nvidia/cudnn/lib"
# The modules of libvips' that are used. The program loads them from beside the library.
VIPS_MODULES = ("vips-heif.so", "vips-openslide.so")
# For the labels of an overlay. The host's own fonts supply the scripts that this one lacks.
FONT = TOOLCHAIN / "fonts/DejaVuSans.ttf"
FONT_LIST = """<fontconfig>
  <dir prefix="relative">.</dir>
  <dir>/usr/share/fonts</dir>
  <dir prefix="xdg">fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def binary_tool(name: str) -> str:
    """The toolchain's, since the host may have no binutils."""
    return output_of(TOOLCHAIN / "bin/g++", f"-print-prog-name={name}").strip()


def toolchain_libraries(binary: Path) -> dict[str, Path]:
    """By the name that the loader asks for."""
    found = re.findall(r"^\s*(\S+) => (.+) \(0x\w+\)$", output_of("ldd", binary), re.MULTILINE)
    files = {name: Path(file).resolve() for name, file in found}
    return {name: file for name, file in files.items() if file.is_relative_to(TOOLCHAIN.resolve())}


def set_rpath(binary: Path, libraries: Path) -> None:
    rpath = f"$ORIGIN/{os.path.relpath(libraries, binary.parent)}"
    script = f"file(RPATH_SET FILE [[{binary}]] NEW_RPATH [[{rpath}]])"
    cmake = [str(TOOLCHAIN / "bin/cmake"), "-P", "/dev/stdin"]
    subprocess.run(cmake, input=script, text=True, check=True, stdout=subprocess.DEVNULL)


def forget_toolchain(binary: Path) -> None:
    """conda writes its prefix into libraries, and libvips, GIO and OpenSSL load modules from it.

    On another host that path may be anyone's, so it becomes one that can never be a folder.
    """
    content = binary.read_bytes()
    for prefix in {bytes(TOOLCHAIN), bytes(TOOLCHAIN.resolve())}:
        content = content.replace(prefix, b"/dev/null/".ljust(len(prefix), b"_"))
    binary.write_bytes(content)


def packages_holding(files: set[Path]) -> list[dict[str, Any]]:
    names = {str(file.relative_to(TOOLCHAIN.resolve())) for file in files}
    records = [json.loads(file.read_text()) for file in TOOLCHAIN.glob("conda-meta/*.json")]
    return [
        record
        for record in records
        if record["name"] in HEADER_ONLY_PACKAGES or not names.isdisjoint(record["files"])
    ]


def copy_licence(package: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ABOUT").write_text(
        "{name} {version}, conda-forge's build {build}\nLicence: {license}\n".format(**package)
    )
    unpacked = Path(package["extracted_package_dir"])
    if not unpacked.is_dir():
        print(
            f"warning: no licence text for {package['name']}: {unpacked} is gone", file=sys.stderr
        )
    elif (unpacked / "info/licenses").is_dir():
        shutil.copytree(unpacked / "info/licenses", folder, dirs_exist_ok=True)
    for file in package["files"]:
        if file.startswith("share/licenses/"):
            shutil.copy(TOOLCHAIN / file, folder)


def copy_cudnn_frontend_licence(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in DEPS.glob("cudnn-frontend/*.dist-info/**/LICENSE*"):
        shutil.copy(file, folder)


def main() -> None:
    prefix = Path(sys.argv[1]).absolute()
    binaries = [prefix / name for name in sys.argv[2:]]
    libraries: dict[str, Path] = {}
    for binary in binaries:
        libraries |= toolchain_libraries(binary)
        set_rpath(binary, prefix / LIBRARIES)
    # What is packed without GDAL is packed to be small, and reads only the common formats.
    reads_every_format = prefix / GDAL_MODULE in binaries
    for name in VIPS_MODULES if reads_every_format else ():
        for module in TOOLCHAIN.glob(f"lib/vips-modules-*/{name}"):
            libraries |= {name: module.resolve(), **toolchain_libraries(module)}

    # conda's libraries already look for each other in $ORIGIN.
    (prefix / LIBRARIES).mkdir(parents=True, exist_ok=True)
    copies = [prefix / LIBRARIES / name for name in libraries]
    for copy, original in zip(copies, libraries.values(), strict=True):
        # A running server may have the old file mapped.
        copy.unlink(missing_ok=True)
        shutil.copy(original, copy)
    for name in libraries.keys() & VIPS_MODULES:
        set_rpath(prefix / LIBRARIES / name, prefix / LIBRARIES)
    if reads_every_format:
        shutil.copy(TOOLCHAIN / "share/proj/proj.db", prefix / LIBRARIES)
        shutil.copy(FONT, prefix / LIBRARIES)
        (prefix / LIBRARIES / "fonts.conf").write_text(FONT_LIST)
    output_of(binary_tool("strip"), "--strip-unneeded", *binaries, *copies)
    for file in [*binaries, *copies]:
        forget_toolchain(file)
    if prefix / PYTHON_MODULE in binaries:
        make_private(
            [*binaries, *copies],
            [file for file in copies if file.name not in VIPS_MODULES],
            PATCHELF,
        )
        if prefix / CUDA_MODULE in binaries:
            output_of(PATCHELF, "--add-rpath", NVIDIA_FOLDERS, prefix / CUDA_MODULE)

    for package in packages_holding({*libraries.values(), FONT.resolve()}):
        copy_licence(package, prefix / LICENCES / package["name"])
    if prefix / CUDA_MODULE in binaries:
        copy_cudnn_frontend_licence(prefix / LICENCES / "cudnn-frontend")


if __name__ == "__main__":
    main()
