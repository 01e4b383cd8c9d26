"""Runs commands against a deadline, and says what became of each."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Outcome:
    status: Literal["passed", "FAILED", "not run"]
    summary: str = ""
    output: str = ""
    seconds: float = 0
    shown: bool = False  # the output is a result, and goes in the report even on success

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2]

    @property
    def is_worth_reading(self) -> bool:
        return bool(self.output) and (self.shown or self.status == "FAILED")


@dataclass
class Runner:
    environment: Mapping[str, str]
    deadline: float  # by time.monotonic
    _groups: set[int] = field(default_factory=set)

    def run(self, command: Sequence[str | Path], **variables: str) -> Outcome:
        words, start = [str(word) for word in command], time.monotonic()
        if start >= self.deadline:
            return Outcome("FAILED", "no time was left")
        # Not a pipe, which a stray grandchild could hold open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                process = subprocess.Popen(
                    words,
                    cwd=ROOT,
                    env={**self.environment, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                return Outcome("FAILED", f"cannot run {words[0]}: {error.strerror}")
            fault = self._wait(process)
            log.seek(0)
            output = log.read()
        seconds = time.monotonic() - start
        if fault:
            return Outcome("FAILED", fault, f"$ {shlex.join(words)}\n{output}", seconds)
        return Outcome("passed", "", output, seconds)

    def stop(self) -> None:
        """Ends the commands under way, which Ctrl-C does not reach, and starts no more."""
        self.deadline = 0
        for group in list(self._groups):
            _kill(group)

    def _wait(self, process: subprocess.Popen[bytes]) -> str | None:
        self._groups.add(process.pid)
        try:
            code = process.wait(self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            if process.returncode is None:
                _kill(process.pid)
                # A process that is stuck in the driver cannot even be killed.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(2)
            self._groups.discard(process.pid)
        if code < 0:
            return f"ended by a signal: {signal.strsignal(-code)}"
        return f"exit status {code}" if code else None


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
