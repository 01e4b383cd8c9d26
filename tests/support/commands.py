"""Runs a command as a user would, with none of the build's libraries on its search paths."""

import os
import subprocess
from pathlib import Path

_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "RELAUNCH_LIB_DIR")


def run(folder: Path, *command: str | Path, succeeds: bool = True, **environment: str) -> str:
    """Gives the command's output, or its errors if it is meant to fail."""
    inherited = {name: value for name, value in os.environ.items() if name not in _SEARCH_PATHS}
    done = subprocess.run(
        command,
        cwd=folder,
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stderr
