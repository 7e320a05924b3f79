"""Adds the program, the module and their libraries to the wheel, building them if need be."""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

STAGE = """
source scripts/lib/dependencies.sh
use_toolchain
build_targets convserve convserve_python
cmake --install build --component wheel --prefix "$1" >/dev/null
"""


def oldest_glibc(folder: Path) -> int:
    """The minor version that the binaries' symbols ask for."""
    files = [*folder.glob("bin/*"), *folder.glob("lib/**/*.so*")]
    return max(
        int(minor)
        for file in files
        for minor in re.findall(rb"\0GLIBC_2\.(\d+)", file.read_bytes())
    )


class NativeParts(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError(
                "to work on the package, run scripts/build and put build/python on PYTHONPATH"
            )
        self.stage = tempfile.TemporaryDirectory()
        # pip points it at the build's own packages, which the toolchain's Python must not see.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run(
            ["bash", "-euc", STAGE, "stage", self.stage.name],
            cwd=self.root,
            env=environment,
            check=True,
        )
        glibc = oldest_glibc(Path(self.stage.name))
        build_data["force_include"][self.stage.name] = "convserve"
        build_data["pure_python"] = False
        build_data["tag"] = f"cp312-abi3-manylinux_2_{glibc}_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.stage.cleanup()
