"""The programs that scripts/test installs for these tests."""

import socket
import subprocess

from harness import ROOT

DEPLOY = ROOT / "deploy"
TOOLS = ROOT / ".deps" / "deploy-tools" / "bin"
TOOLCHAIN = ROOT / ".deps" / "toolchain"


def run(*arguments, status=0, timeout=120, **options):
    result = subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
