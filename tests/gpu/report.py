"""The report: one Markdown file, which is whole after every step."""

from __future__ import annotations

import dataclasses
import json
import threading
from collections.abc import Iterable
from pathlib import Path

from steps import Outcome


class Report:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.facts: dict[str, str] = {}
        self._steps: dict[str, Outcome | None] = {}
        self._saved = path.with_name(f"{path.name}.json")  # for a later command to append to
        self._lock = threading.Lock()

    def read_earlier_steps(self) -> None:
        """Takes over the steps of the last report at this path, if there was one."""
        if self._saved.exists():
            saved = json.loads(self._saved.read_text(encoding="utf-8"))
            self._steps = {name: step and Outcome(**step) for name, step in saved.items()}

    def expect(self, names: Iterable[str]) -> None:
        """Fixes the order of these steps, and counts them as unfinished until they are added."""
        self._steps.update(dict.fromkeys(names))
        self._write()

    def add(self, name: str, outcome: Outcome) -> None:
        with self._lock:
            self._steps[name] = outcome
            print(f"{outcome.status:8}{outcome.seconds:4.0f} s  {name}: {outcome.summary}")
            print(outcome.output if outcome.is_worth_reading else "", end="", flush=True)
            self._write()

    @property
    def faults(self) -> list[str]:
        return [name for name, step in self._steps.items() if not step or step.status == "FAILED"]

    @property
    def summary(self) -> str:
        """The machine, a row for each step, and the counts."""
        lines = [f"- {name}: {value}" for name, value in self.facts.items()]
        lines += ["", "| Step | Result | Seconds | Notes |", "|---|---|--:|---|"]
        for name, step in self._steps.items():
            cells = (
                (step.status, f"{step.seconds:.0f}", step.summary)
                if step
                else ("unfinished", "", "")
            )
            lines.append("| " + " | ".join(c.replace("|", "\\|") for c in (name, *cells)) + " |")
        failed = len(self.faults)
        not_run = sum(bool(step and step.status == "not run") for step in self._steps.values())
        passed = len(self._steps) - failed - not_run
        lines += ["", f"Steps: {passed} passed, {failed} failed or unfinished, {not_run} not run."]
        return "\n".join(lines)

    def _write(self) -> None:
        lines = ["# gpu-check", "", self.summary]
        for name, step in self._steps.items():
            if step and step.is_worth_reading:
                lines += ["", f"## {name}", "", "````text", step.output.rstrip(), "````"]
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        saved = {name: step and dataclasses.asdict(step) for name, step in self._steps.items()}
        self._saved.write_text(json.dumps(saved), encoding="utf-8")
