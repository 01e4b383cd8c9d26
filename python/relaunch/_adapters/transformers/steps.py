"""What all of a model's calls of `generate` share: the graphs, the idle buffers and the counts."""

from __future__ import annotations

import threading

from ..._graphed.controls import Stats
from ..._graphed.decorators import graphed
from .buffers import Buffers
from .layout import Layout, Names, UnsupportedError
from .step import step

# The idle buffers may take this many times the memory of the largest of them.
_MAX_SHARES, _ALWAYS_KEPT_BYTES = 4, 256 << 20
_MAX_WARNINGS = 32


class Steps:
    def __init__(self, name: str) -> None:
        self.run = graphed(step)
        self.run._wrapped.name = f"{name}.generate"
        self._lock = threading.Lock()
        self._idle: list[Buffers] = []  # The last was used most recently.
        self._unsupported = 0
        self._reported: set[str] = set()

    def take(self, layout: Layout, names: Names) -> Buffers:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place].layout == layout:
                    return self._idle.pop(place)
        return Buffers(layout, names)

    def give_back(self, buffers: Buffers) -> None:
        """A graph goes with its buffers."""
        dropped = []  # They are freed outside the lock.
        with self._lock:
            self._idle.append(buffers)
            most = max(_ALWAYS_KEPT_BYTES, _MAX_SHARES * max(each.bytes for each in self._idle))
            while sum(each.bytes for each in self._idle) > most:
                dropped.append(self._idle.pop(0))

    def drop_idle_buffers(self) -> None:
        with self._lock:
            dropped, self._idle = self._idle, []
        dropped.clear()

    def count_unsupported(self, error: UnsupportedError, steps: int = 1) -> None:
        with self._lock:
            self._unsupported += steps
            is_new = str(error) not in self._reported and len(self._reported) < _MAX_WARNINGS
            if is_new:
                self._reported.add(str(error))
        if is_new:
            self.run._wrapped.warn(error.reason, f"it runs without graphs, since {error}")

    def stats(self) -> Stats:
        stats = self.run.stats()
        return stats._replace(
            calls=stats.calls + self._unsupported,
            eager=stats.eager + self._unsupported,
            bytes=stats.bytes + sum(each.bytes for each in list(self._idle)),
        )

    def clear(self) -> None:
        self.run.clear()
        self.drop_idle_buffers()
