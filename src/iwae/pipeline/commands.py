"""Calling git and DVC."""

import os
import subprocess
import sys
from pathlib import Path

from iwae.base.errors import IwaeError

DVC = (sys.executable, "-m", "dvc")


def environment(**more: str) -> dict[str, str]:
    """Returns the environment for DVC, whose stages then find this Python even in a clone without its own."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return os.environ | {"DVC_NO_ANALYTICS": "1", "PATH": path} | more


def run(folder: Path, *command: str | Path, check: bool = True) -> str:
    """Returns the standard output."""
    try:
        result = subprocess.run(
            command, cwd=folder, env=environment(), capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
    except FileNotFoundError:
        raise IwaeError(f"{command[0]} is not installed. Install it, and run this again.") from None
    if check and result.returncode != 0:
        raise IwaeError(
            f"`{' '.join(map(str, command))}` failed in {folder}:\n{(result.stderr or result.stdout).strip()}"
        )
    return result.stdout.strip()
