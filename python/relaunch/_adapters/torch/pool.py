"""Which of PyTorch's memory pools a graph allocates from. PyTorch itself is not imported here."""

from __future__ import annotations

import threading
import weakref
from typing import Any, ClassVar

from ... import _core
from ..protocol import ReplayOrder


class AllocatorPool:
    """One pool of PyTorch's allocator. It lives as long as the graphs that were captured in it."""

    # What dead pools left in the allocator, which reuses none of it until it is emptied.
    abandoned_bytes = 0
    handles: ClassVar[set[object]] = set()  # Those of the pools that may still have memory.

    def __init__(self, handle: object) -> None:
        self.handle = handle
        self.handles.add(handle)
        self.bytes = 0
        self.graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self.recording = threading.Lock()
        self.spoiled = False  # The allocator refuses a pool in which a capture has failed.

    def __del__(self) -> None:
        type(self).abandoned_bytes += self.bytes


class DevicePool:
    """The graphs of one device that share scratch memory, and so must never overlap."""

    def __init__(self, order: ReplayOrder | None) -> None:
        self.order = order  # There is none if the pool belongs to one graph.
        self.allocator_pools: weakref.WeakSet[AllocatorPool] = weakref.WeakSet()


class Pool:
    """Lets the PyTorch graphs of several functions use the same memory for their temporaries.

    Pass one to each as `graphed(pool=...)`. Their replays then take turns, on any threads and
    streams. It holds no memory itself: that goes with the last graph.
    """

    __slots__ = ("_devices",)
    __module__ = "relaunch"

    def __init__(self) -> None:
        self._devices: dict[_core.Device, DevicePool] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Pool, ()  # A copy is for other graphs.

    def _on(self, device: _core.Device) -> DevicePool:
        return self._devices.get(device) or self._devices.setdefault(
            device, DevicePool(_core.ReplayOrder(device))
        )
