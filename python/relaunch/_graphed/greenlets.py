"""Gives each greenlet its own calls in progress, as each thread has.

The library points from a thread to the calls on its stack. A switch moves that stack away and puts
another in its place, so the pointers have to be exchanged with it.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import _core
from .._adapters.protocol import Adapter, Capture

_Trace = Callable[[str, tuple[Any, Any]], object]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.follower: _Follower | None = None
        self.suspended: dict[int, bytes] = {}  # By the id of each greenlet.
        # A framework may keep memory for a stream, so these last as long as the thread.
        self.streams: dict[_core.Device, _core.Stream] = {}
        self.runner: object = None  # The greenlet whose run a driver is capturing.
        self.side_stream: SideStream | None = None
        self.elsewhere = contextlib.ExitStack()


_thread = _Thread()


class _Follower:
    """A trace function for greenlet, which also calls the one that it replaced."""

    def __init__(self, previous: _Trace | None) -> None:
        self._previous = previous

    def __call__(self, event: str, greenlets: tuple[Any, Any]) -> None:
        # Other tracers may lie between two of these, and only one may follow each switch.
        if self is _thread.follower:
            _switch(*greenlets)
        if self._previous:
            self._previous(event, greenlets)


def _switch(origin: object, target: object) -> None:
    if left := _core._exchange_calls(None):
        _thread.suspended[id(origin)] = left
    try:
        if origin is _thread.runner and _thread.side_stream:
            _thread.elsewhere = _thread.side_stream.use()
        elif target is _thread.runner:
            _thread.elsewhere.close()
    finally:
        _core._exchange_calls(_thread.suspended.pop(id(target), None))


def follow_switches() -> _Follower:
    """Makes one of ours this thread's trace function, and gives it."""
    greenlet = sys.modules["greenlet"]
    current = greenlet.gettrace()
    if type(current) is not _Follower:
        current = _Follower(current)
        greenlet.settrace(current)
    _thread.follower = current
    return current


class SideStream:
    """Where other greenlets launch while a driver is capturing this thread's current stream."""

    def __init__(self, capture: Capture, adapter: Adapter | None) -> None:
        """Comes before the capture begins, so that it can be ordered after the caller's work."""
        self._device, self._adapter = capture.device, adapter
        self._stream: _core.Stream | None = None
        if _thread.follower and capture.recording and capture.captured_by_driver:
            if self._device not in _thread.streams:
                _thread.streams[self._device] = _core.Stream(self._device)
            self._stream = _thread.streams[self._device]
            _core.Event(self._device).record().wait(self._stream)

    def __enter__(self) -> None:
        if self._stream:
            _thread.runner, _thread.side_stream = sys.modules["greenlet"].getcurrent(), self

    def __exit__(self, *exception: object) -> None:
        _thread.runner = _thread.side_stream = None

    def use(self) -> contextlib.ExitStack:
        assert self._stream
        stack = contextlib.ExitStack()
        stack.callback(self._stream.synchronize)
        stack.enter_context(_core.use_raw_stream(self._device, self._stream.handle))
        if self._adapter:
            stack.enter_context(self._adapter.on_current_stream(self._device))
        return stack
