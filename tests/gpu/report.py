"""The report: one Markdown file, which is whole after every step."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from pathlib import Path

from steps import Outcome

MOST_LINES = 150  # of one step's output


class Report:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.facts: dict[str, str] = {}
        self._steps: dict[str, Outcome | None] = {}
        self._lock = threading.Lock()

    def expect(self, names: Iterable[str]) -> None:
        """Fixes the order of these steps, and counts them as unfinished until they are added."""
        self._steps.update(dict.fromkeys(names))
        self._write()

    def add(self, name: str, outcome: Outcome) -> None:
        with self._lock:
            self._steps[name] = outcome
            print(
                f"{outcome.status:8}{outcome.seconds:4.0f} s  {name}: {outcome.summary}", flush=True
            )
            self._write()

    @property
    def faults(self) -> list[str]:
        return [name for name, step in self._steps.items() if not step or step.status == "FAILED"]

    @property
    def verdict(self) -> str:
        left_out = sum(bool(step and step.status == "not run") for step in self._steps.values())
        passed = len(self._steps) - len(self.faults) - left_out
        return (
            f"Steps: {passed} passed, {len(self.faults)} failed or unfinished, {left_out} not run."
        )

    def _write(self) -> None:
        lines = ["# make gpu-check", "", self.verdict, ""]
        lines += [f"- {name}: {value}" for name, value in self.facts.items()]
        lines += ["", "| Step | Result | Seconds | Notes |", "|---|---|--:|---|"]
        for name, step in self._steps.items():
            cells = (
                (step.status, f"{step.seconds:.0f}", step.summary)
                if step
                else ("unfinished", "", "")
            )
            lines.append("| " + " | ".join(c.replace("|", "\\|") for c in (name, *cells)) + " |")
        for name, step in self._steps.items():
            if step and step.output and (step.shown or step.status == "FAILED"):
                lines += ["", f"## {name}", "", "````text", *_shortened(step.output), "````"]
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _shortened(output: str) -> list[str]:
    lines, half = output.rstrip().splitlines(), MOST_LINES // 2
    if len(lines) <= MOST_LINES:
        return lines
    return [*lines[:half], f"[{len(lines) - MOST_LINES} lines left out]", *lines[-half:]]
