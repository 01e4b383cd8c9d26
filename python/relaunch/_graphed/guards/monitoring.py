"""Has the interpreter report to the tracer, in Python 3.12 and later.

Before that the tracer is the thread's trace function, and there is nothing to do here.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from ... import _core

_monitoring: Any = getattr(sys, "monitoring", None)
_UNRESERVED_FIRST = (4, 3, 5, 2, 1, 0)


class _Tool:
    """It is registered only while some thread is in a watched run, so other code pays nothing."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._id: int | None = None
        self._followed: dict[int, types.CodeType] = {}

    def _register(self) -> None:
        free = (each for each in _UNRESERVED_FIRST if _monitoring.get_tool(each) is None)
        self._id = next(free, None)
        if self._id is None:
            return
        events = _monitoring.events
        _monitoring.use_tool_id(self._id, "relaunch")
        _monitoring.register_callback(self._id, events.PY_START, _core._on_start)
        _monitoring.register_callback(self._id, events.INSTRUCTION, _core._on_instruction)
        _monitoring.set_events(self._id, events.PY_START)

    def _unregister(self) -> None:
        while self._followed:
            _monitoring.set_local_events(self._id, self._followed.popitem()[1], 0)
        _monitoring.set_events(self._id, 0)
        _monitoring.free_tool_id(self._id)
        self._id = None

    @contextlib.contextmanager
    def registered(self) -> Iterator[bool]:
        """Gives False if other tools have taken every id."""
        if _monitoring is None:
            yield True
            return
        try:
            with self._lock:
                self._users += 1
                if self._id is None:
                    self._register()
            yield self._id is not None
        finally:
            with self._lock:
                self._users -= 1
                if not self._users and self._id is not None:
                    self._unregister()

    def follow(self, code: types.CodeType) -> None:
        if self._id is not None and id(code) not in self._followed:
            self._followed[id(code)] = code
            _monitoring.set_local_events(self._id, code, _monitoring.events.INSTRUCTION)


tool = _Tool()
