"""The `convserve` command, which is a program of its own inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("bin") / "convserve", ["convserve", *sys.argv[1:]])
