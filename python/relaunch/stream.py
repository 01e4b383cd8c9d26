"""The current stream, under `tvm_ffi.stream`'s names, and for other libraries' streams."""

from __future__ import annotations

import copy
import sys
import threading
from typing import TYPE_CHECKING, Any

from ._core import Device, Stream, StreamContext, _ambient_device, get_raw_stream, use_raw_stream
from ._core import device as to_device
from .opencl import _is_queue, device_of

if TYPE_CHECKING:
    from ._core import _DeviceLike

__all__ = [
    "StreamContext",
    "TorchStreamContext",
    "get_raw_stream",
    "use_raw_stream",
    "use_stream",
    "use_torch_stream",
]


class _OwningContext(StreamContext):
    """Keeps the stream's object alive, and with it the handle."""

    def __init__(self, device: _DeviceLike, handle: int, owner: object) -> None:
        super().__init__(device, handle)
        self._owner = owner

    def __enter__(self) -> _OwningContext:
        super().__enter__()
        _open_contexts.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        _open_contexts.remove(self)


# A program may enter a context, never exit it, and drop it. Its stream must stay alive even then.
_open_contexts: list[_OwningContext] = []


def use_stream(stream: Any, device: _DeviceLike | None = None) -> StreamContext:
    """A context in which `stream` is its device's current stream.

    `stream` is a relaunch.Stream, a torch stream, a PyOpenCL queue, or has `__cuda_stream__`.
    `device` is for one that does not name its own; the default is the current CUDA device.
    """
    own_device, handle = _identify(stream)
    if device is None:
        device = own_device or _current_cuda_device()
    elif own_device is not None and own_device != to_device(device):
        raise ValueError(f"this stream is on {own_device}, not on {to_device(device)}")
    return _OwningContext(device, handle, stream)


def _identify(stream: Any) -> tuple[Device | None, int]:
    if isinstance(stream, Stream):
        return stream.device, stream.handle
    if _is_queue(stream):
        return device_of(stream), stream.int_ptr
    if hasattr(stream, "cuda_stream"):
        return _named_cuda_device(stream), stream.cuda_stream
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        version, handle = protocol() if callable(protocol) else protocol
        if version != 0:
            raise ValueError(f"__cuda_stream__ has version {version!r}, and relaunch knows only 0")
        return _named_cuda_device(stream), handle
    raise TypeError(
        "use_stream takes a relaunch.Stream, a torch stream, a PyOpenCL queue or an object with "
        f"__cuda_stream__, not {type(stream).__name__}: give a raw handle to use_raw_stream"
    )


def _named_cuda_device(stream: Any) -> Device | None:
    device = getattr(stream, "device", None)
    # PyTorch, cuda.core and CuPy each name the device differently. CuPy's default streams say -1.
    for owner, name in ((device, "index"), (device, "device_id"), (stream, "device_id")):
        index = getattr(owner, name, None)
        if isinstance(index, int) and index >= 0:
            return to_device("cuda", index)
    return None


def _current_cuda_device() -> Device:
    return to_device("cuda", _ambient_device().index)  # The index is 0 if there is no context.


class _Entries(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[Any, list[Any], StreamContext | None]] = []


class TorchStreamContext:
    """Enters a PyTorch context, if any, and makes PyTorch's current stream ours too."""

    def __init__(self, context: Any = None) -> None:
        try:
            import torch
        except ImportError as error:
            raise ImportError("use_torch_stream needs PyTorch: cannot import torch") from error
        if isinstance(context, torch.cuda.Stream):
            context = torch.cuda.stream(context)
        if context is not None and not hasattr(context, "__enter__"):
            raise TypeError(
                "use_torch_stream takes torch.cuda.stream(...), torch.cuda.graph(...) or nothing, "
                f"not {type(context).__name__}"
            )
        self.torch_context = context
        self._cuda = torch.cuda
        self._entries = _Entries()

    def __enter__(self) -> TorchStreamContext:
        theirs = self.torch_context
        if type(theirs) is self._cuda.StreamContext:
            # PyTorch's context stores the stream to restore, so each entry needs its own copy.
            theirs = copy.copy(theirs)
        before = self._torch_streams()
        entered = False
        try:
            if theirs is not None:
                theirs.__enter__()
                entered = True
            ours = use_stream(self._cuda.current_stream()).__enter__() if before else None
        except BaseException:
            try:
                if entered:
                    theirs.__exit__(*sys.exc_info())
            finally:
                self._restore(before)
            raise
        self._entries.stack.append((theirs, before, ours))
        return self

    def __exit__(self, *exception: Any) -> bool | None:
        if not self._entries.stack:
            raise RuntimeError("this stream scope is not open on this thread")
        theirs, before, ours = self._entries.stack.pop()
        try:
            return None if theirs is None else bool(theirs.__exit__(*exception))
        except BaseException:
            # torch.cuda.graph leaves its stream current when the capture was broken.
            self._restore(before)
            raise
        finally:
            if ours is not None:
                ours.__exit__(*exception)

    def _torch_streams(self) -> list[Any]:
        """The current streams that the context may change. The current device's comes last."""
        if not self._cuda.is_available():
            return []
        targets = (getattr(self.torch_context, name, None) for name in ("stream", "capture_stream"))
        devices = [target.device for target in targets if isinstance(target, self._cuda.Stream)]
        return [self._cuda.current_stream(device) for device in (*devices, None)]

    def _restore(self, streams: list[Any]) -> None:
        for stream in streams:
            self._cuda.set_stream(stream)  # This also makes its device current.


def use_torch_stream(context: Any = None) -> TorchStreamContext:
    """A context that makes PyTorch's current stream ours too.

    It first enters `context`, if that is given: `torch.cuda.stream(s)` or `torch.cuda.graph(g)`.
    Raises ImportError without PyTorch.
    """
    return TorchStreamContext(context)
