"""Sees what the loader layer cannot: the Python objects behind the buffers of a watched run.

A pool takes its buffer back when the Python object dies, without any OpenCL call. So while a run is
watched, PyOpenCL's ways to reach a buffer are hooked, and the graph keeps the objects themselves.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import pyopencl as cl
from pyopencl.array import Array
from pyopencl.tools import MemoryPool, PooledBuffer

from ... import _core
from ..._reasons import Reason
from ..lookup import memory_of
from ..protocol import ARGUMENT, Capture

_ABSENT = object()
_handle_of = cl.MemoryObjectHolder.int_ptr.__get__


class Watcher:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._held: set[int] = set()
        self._arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def event_lists(self) -> list[list[Any]]:
        """The events of the arrays that the run used, except arguments and arrays that died."""
        return list({id(array.events): array.events for array in self._arrays.values()}.values())

    def _is_on_opencl(self) -> bool:
        device = self._capture.device
        if device.type != "opencl":
            self._capture.refuse(
                Reason.OUTSIDE_CAPTURE,
                f"the function uses PyOpenCL, and the call is on {device}: pass an array or its "
                "queue as an argument, or return one from key=",
            )
        return not self._capture.refused

    def buffer(self, buffer: object, array: object = None) -> None:
        if not self._is_on_opencl() or not self._capture.recording:
            return
        if not isinstance(buffer, cl.MemoryObjectHolder):
            return
        handle = _handle_of(buffer)
        if self._capture.classify(handle, handle + 1) == ARGUMENT:
            return
        if array is not None:
            self._arrays[id(array)] = array
        # The back end retains the cl_mem, which is all that a plain Buffer owns.
        if type(buffer) is not cl.Buffer and id(buffer) not in self._held:
            self._held.add(id(buffer))
            self._capture.hold(buffer)

    def operands(self, values: tuple[Any, ...]) -> None:
        for value in values if self._is_on_opencl() else ():
            if isinstance(value, cl.MemoryObjectHolder):
                self.buffer(value)
            elif not isinstance(value, (Array, int, float)) and self._is_host_argument(value):
                self._capture.refuse(
                    Reason.HOST_CODE,
                    "a kernel takes the contents of a host array by value, and only the array's "
                    "address is in the key: pass a scalar, or a device array",
                )

    def _is_host_argument(self, value: object) -> bool:
        memory = memory_of(value)
        if not memory or not memory.on_host:
            return False
        return self._capture.classify(memory.begin, memory.end) == ARGUMENT

    def unpooled(self, buffer: Any) -> Any:
        """Gives a recording a buffer of its own in place of the pool's.

        If the graph kept the pool's free blocks, the caller's next arrays would get new addresses.
        """
        capture = self._capture
        if buffer is None or capture.refused or not capture.recording:
            return buffer
        return cl.Buffer(buffer.context, buffer.flags, buffer.size)

    def allocated(self, buffer: object) -> None:
        if isinstance(buffer, cl.MemoryObjectHolder):
            handle = _handle_of(buffer)
            self._capture.new(handle, handle + 1, False, False, True)
        self.buffer(buffer)

    def released(self) -> None:
        self._capture.refuse(
            Reason.UNSUPPORTED,
            "the function gives a buffer back to its pool (PooledBuffer.release), and a replay "
            "would write to it: drop the reference instead",
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        outer, _thread.watcher = _thread.watcher, self
        try:
            with _hooks.installed():
                yield
        finally:
            _thread.watcher = outer


class _ThreadState(threading.local):
    watcher: Watcher | None = None


_thread = _ThreadState()


def _watcher() -> Watcher | None:
    watcher = _thread.watcher
    return watcher if watcher and watcher._capture.active else None


def _base_data(_: object) -> property:
    def get(array: Any) -> Any:
        try:
            buffer = vars(array)["base_data"]
        except KeyError:
            raise AttributeError("base_data") from None
        if watcher := _watcher():
            watcher.buffer(buffer, array)
        return buffer

    def put(array: Any, buffer: object) -> None:
        vars(array)["base_data"] = buffer

    return property(get, put)


def _int_ptr(_: object) -> property:
    def get(buffer: object) -> Any:
        if watcher := _watcher():
            watcher.buffer(buffer)
        return _handle_of(buffer)

    return property(get)


def _taking_operands(function: Callable[..., Any]) -> Callable[..., Any]:
    def hook(*args: Any, **kwargs: Any) -> Any:
        if watcher := _watcher():
            watcher.operands((*args, *kwargs.values()))
        return function(*args, **kwargs)

    return hook


def _number_for(kernel: Any, index: int, value: Any, code: bytes | None = None) -> Any:
    """Tells the capture whether a kernel's argument is dynamic. `code` is one of `struct`'s."""
    found, dtype = _core._placeholder(value), None
    if found and code:
        dtype = numpy.dtype(code.decode()).name
    elif found and isinstance(found[0], numpy.generic):
        dtype = found[0].dtype.name
    return _core._set_argument(kernel.int_ptr, index, value, dtype)


def _setting_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    def hook(kernel: Any, index: int, value: object) -> Any:
        if watcher := _watcher():
            watcher.operands((value,))
            value = _number_for(kernel, index, value)
        return function(kernel, index, _core._look(value, "a kernel's argument"))

    return hook


def _setting_arguments(width: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """PyOpenCL lists each argument as its index, perhaps a code for its type, and its value."""

    def hook(kernel: Any, listed: tuple[Any, ...]) -> Any:
        items, is_watched = list(listed), _watcher()
        for at in range(0, len(items), width):
            index, *code, value = items[at : at + width]
            value = _number_for(kernel, index, value, *code) if is_watched else value
            items[at + width - 1] = _core._look(value, "a kernel's argument")
        return function(kernel, tuple(items))

    return hook


def _allocating(function: Callable[..., Any]) -> Callable[..., Any]:
    def hook(*args: Any, **kwargs: Any) -> Any:
        buffer = function(*args, **kwargs)
        if watcher := _watcher():
            buffer = watcher.unpooled(buffer)
            watcher.allocated(buffer)
        return buffer

    return hook


def _constructing(function: Callable[..., Any]) -> Callable[..., Any]:
    """An array's allocator may be any function, with a pool of its own."""

    def hook(array: Any, *args: Any, **kwargs: Any) -> None:
        function(array, *args, **kwargs)
        if (watcher := _watcher()) and array.allocator is not None:
            buffer = vars(array)["base_data"]
            if all(buffer is not given for given in (*args, *kwargs.values())):
                watcher.allocated(buffer)

    return hook


def _releasing(function: Callable[..., Any]) -> Callable[..., Any]:
    def hook(buffer: object) -> Any:
        if watcher := _watcher():
            watcher.released()
        return function(buffer)

    return hook


def _adding_event(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyOpenCL waits for old events only to keep their list short, which a replay need not do."""

    def hook(array: Any, evt: object) -> None:
        if _watcher():
            array.events.append(evt)
        else:
            function(array, evt)

    return hook


_HOOKS: list[tuple[object, str, Callable[[Any], object]]] = [
    (Array, "base_data", _base_data),
    (Array, "__init__", _constructing),
    (Array, "add_event", _adding_event),
    (PooledBuffer, "int_ptr", _int_ptr),
    (PooledBuffer, "release", _releasing),
    (MemoryPool, "__call__", _allocating),
    (MemoryPool, "allocate", _allocating),
    (cl.Kernel, "__call__", _taking_operands),
    (cl.Kernel, "set_args", _taking_operands),
    (cl.Kernel, "set_arg", _setting_argument),
    (cl.Kernel, "_set_arg_multi", functools.partial(_setting_arguments, 2)),
    (cl.Kernel, "_set_arg_buf_multi", functools.partial(_setting_arguments, 2)),
    (cl.Kernel, "_set_arg_buf_pack_multi", functools.partial(_setting_arguments, 3)),
    (cl._cl, "_enqueue_copy_buffer", _taking_operands),
    (cl._cl, "_enqueue_copy_buffer_rect", _taking_operands),
    (cl._cl, "_enqueue_fill_buffer", _taking_operands),
]


class _Hooks:
    """Installs the hooks only while a thread is in a watched run, so eager code pays nothing."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._originals: list[tuple[object, str, object]] = []

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                for owner, name, make in _HOOKS if self._users == 1 else ():
                    original = vars(owner).get(name, _ABSENT)
                    setattr(owner, name, make(original))
                    self._originals.append((owner, name, original))
            yield
        finally:
            with self._lock:
                self._users -= 1
                while self._originals and not self._users:
                    owner, name, original = self._originals.pop()
                    if original is _ABSENT:
                        delattr(owner, name)
                    else:
                        setattr(owner, name, original)


_hooks = _Hooks()
