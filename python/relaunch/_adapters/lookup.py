"""One way to describe, copy and view a tensor of any library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from . import protocol
from .protocol import Framework, Memory


def is_ndarray(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


class _Borrowed:
    def __init__(self, interface: dict[str, Any], base: object) -> None:
        self.__array_interface__ = interface
        self.base = base


class _Plain(Framework):
    """Whatever has DLPack or the buffer protocol, and no adapter."""

    is_adapter = False

    def memory(self, value: Any) -> Memory | None:
        fields = _core._memory(value)
        return Memory(*fields) if fields else None

    def clone(self, tensor: Any) -> Any:
        if is_ndarray(tensor):
            clone = sys.modules["numpy"].empty_like(tensor)
            _core._copy(clone, tensor)
            return clone
        fields = _core._memory(tensor)
        assert fields
        device, shape, dtype = fields[-1]
        clone = _core.empty(shape, dtype, device)
        _core._copy(clone, tensor)
        return clone if type(tensor) is _core.Tensor else _package_of(tensor).from_dlpack(clone)

    def copy(self, to: Any, source: Any) -> None:
        _core._copy(to, source)

    def can_adopt(self, like: Any) -> bool:
        return can_clone(like)

    def adopt(self, tensor: _core.Tensor, like: Any) -> Any:
        if not is_ndarray(like):
            return tensor if type(like) is _core.Tensor else _package_of(like).from_dlpack(tensor)
        # NumPy's own DLPack lacks the dtypes of ml_dtypes.
        data = tensor.data_ptr(), not like.flags.writeable
        interface = {
            "version": 3,
            "data": data,
            "shape": tensor.shape,
            "typestr": f"V{like.itemsize}",
        }
        return sys.modules["numpy"].asarray(_Borrowed(interface, tensor)).view(like.dtype)

    def viewer(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        if not is_ndarray(view):
            return None
        # The address is in the key, so the description holds for every call.
        interface, asarray = view.__array_interface__, sys.modules["numpy"].asarray
        return lambda base: asarray(_Borrowed(interface, base))


_PLAIN = _Plain()


def _package_of(value: object) -> Any:
    return sys.modules.get(type(value).__module__.partition(".")[0])


def library_of(value: object) -> Framework:
    if is_ndarray(value):
        return _PLAIN
    return next((each for each in protocol.loaded() if each.owns(type(value))), _PLAIN)


def memory_of(value: object) -> Memory | None:
    """None for what is not a tensor, or is one that cannot be described."""
    try:
        return library_of(value).memory(value)
    except (TypeError, ValueError, BufferError, RuntimeError):
        return None


def can_clone(tensor: object) -> bool:
    if is_ndarray(tensor) or library_of(tensor) is not _PLAIN or type(tensor) is _core.Tensor:
        return True
    package = _package_of(tensor)
    return package is not sys.modules.get("numpy") and hasattr(package, "from_dlpack")


def reads_are_seen(tensor: object) -> bool:
    """Whether a watched run notices host code that reads this tensor."""
    return is_ndarray(tensor) or type(tensor) is _core.Tensor or library_of(tensor) is not _PLAIN
