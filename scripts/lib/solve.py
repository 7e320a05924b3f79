"""Installs an environment file with py-rattler, for a machine that has no conda tool.

usage: solve.py ENVIRONMENT_FILE PREFIX SOLVER_FOLDER
"""

from __future__ import annotations

import asyncio
import subprocess
import sys
from pathlib import Path

SOLVER_PACKAGES = ["py-rattler==0.30.0", "PyYAML==6.0.3"]


def fetch_solver(folder: Path) -> None:
    """Tries pip, then a virtual environment's pip: distributions often ship only one of them."""
    install = ["-m", "pip", "install", "--quiet", "--upgrade", "--target", str(folder)]
    if subprocess.call([sys.executable, *install, *SOLVER_PACKAGES]) == 0:
        return
    venv = folder / "venv"
    if subprocess.call([sys.executable, "-m", "venv", str(venv)]) != 0:
        raise SystemExit("error: this python3 has neither pip nor venv; install one, or micromamba")
    subprocess.check_call([str(venv / "bin" / "python"), *install, *SOLVER_PACKAGES])


async def create(environment: Path, prefix: Path) -> None:
    import rattler
    import yaml

    wanted = yaml.safe_load(environment.read_text())
    records = await rattler.solve(
        [channel for channel in wanted["channels"] if channel != "nodefaults"],
        [rattler.MatchSpec(spec) for spec in wanted["dependencies"]],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    environment, prefix, solver = map(Path, sys.argv[1:])
    if not (solver / "rattler").is_dir():
        fetch_solver(solver)
    sys.path.insert(0, str(solver))
    asyncio.run(create(environment, prefix))


if __name__ == "__main__":
    main()
