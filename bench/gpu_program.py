"""How the check bundle's steps run its programs and report. Each step has a folder of its own."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parent
CONVSERVE = BUNDLE / "bin" / "convserve"
UNIT_TESTS = BUNDLE / "bin" / "unit_tests"
# Starts each line of a log that belongs in the summary.
FINDING = "=> "


class CheckError(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class SkipError(Exception):
    """The host or the GPU lacks something that is not required of it."""


def precisions_of(device: str) -> list[str]:
    return ["fp32", "tf32", "fp16", "bf16"] if device == "cuda" else ["fp32"]


def finding(text: str) -> None:
    print(FINDING + text)


def environment() -> dict[str, str]:
    """With NVIDIA's wheels and toolkit, whose folders the loader seldom knows."""
    wheels = [lib for place in sys.path for lib in sorted(Path(place).glob("nvidia/*/lib"))]
    toolkit = sorted(Path("/usr/local/cuda").glob("lib*"))
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *wheels, *toolkit]
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CONVSERVE_")}
    return {**kept, "LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}


def run(*command: object, **variables: str) -> str:
    """Returns all that it prints, which is logged as it comes, except for a JSON report."""
    words = [str(word) for word in command]
    print("$", shlex.join(words))
    lines = []
    with subprocess.Popen(
        words,
        env={**environment(), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        is_in_report = False
        for line in process.stdout or []:
            lines.append(line)
            is_in_report = is_in_report or line == "{\n"
            if not is_in_report:
                print(line, end="")
            is_in_report = is_in_report and line != "}\n"
    output = "".join(lines)
    if process.returncode == 0:
        return output
    last = next((line.strip() for line in reversed(lines) if line.strip()), "no output")
    if "needs 8.0; use --precision" in last:
        raise SkipError(last)
    raise CheckError(f"{Path(words[0]).name} ended with {process.returncode}: {last}", output)


def report_in(output: str) -> Any:
    return json.JSONDecoder().raw_decode(output[f"\n{output}".index("\n{\n") :])[0]


@dataclass
class Setup:
    device: str
    is_short: bool
    extra_flags: list[str]
    # Where this process's output goes, and that of the programs that it starts.
    log: Path
    failures: list[str] = field(default_factory=list)

    @property
    def is_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def fastest_precision(self) -> str:
        """Of those that every such device has."""
        return "fp16" if self.is_gpu else "fp32"

    def devices(self, count: int = 1) -> str:
        """So many logical devices of the first GPU, or of the CPU."""
        return ",".join("cuda:0" if self.is_gpu else f"cpu:{i}" for i in range(count))

    def fail(self, name: str, error: CheckError) -> None:
        finding(f"{name}: FAILED: {error}")
        self.failures.append(name)

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        """A failure fails the step, but lets its other cases run."""
        try:
            yield
        except SkipError as reason:
            finding(f"{name}: skipped: {reason}")
        except CheckError as error:
            self.fail(name, error)

    def command(self, verb: str, *arguments: object, **settings: object) -> list[object]:
        """A setting is a flag, with _ for -. The step's own beat those given with --flag."""
        flags = {"--devices": f"--devices={self.devices()}"}
        flags |= {flag.partition("=")[0]: flag for flag in self.extra_flags}
        for name, value in settings.items():
            flag = "--" + name.replace("_", "-")
            flags[flag] = f"{flag}={value}"
        return [CONVSERVE, verb, *arguments, *flags.values()]

    def inspect(self, model: Path, shape: tuple[int, ...], *flags: str, **settings: object) -> Any:
        sizes = "x".join(map(str, shape))
        command = self.command("inspect", model, "--json", *flags, shape=sizes, **settings)
        return report_in(run(*command))
