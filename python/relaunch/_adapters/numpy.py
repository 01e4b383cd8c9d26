"""The adapter for NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .. import _core
from .dlpack import DLPack
from .lookup import memory_of

_ALIGNMENT = 16


class _Borrowed:
    """Describes memory to NumPy, and keeps its owner alive."""

    def __init__(self, interface: dict[str, Any], base: object) -> None:
        self.__array_interface__ = interface
        self.base = base


def _begin(tensor: Any) -> int:
    memory = memory_of(tensor)
    assert memory
    return memory.begin


class NumPy(DLPack):
    shows_host_reads = True

    def owns(self, cls: type) -> bool:
        # A subclass may hold more than its elements, so it could not be made again from them.
        return cls is numpy.ndarray

    def owner(self, tensor: Any) -> object:
        return tensor.base if isinstance(tensor.base, numpy.ndarray) else tensor

    def can_clone(self, tensor: Any) -> bool:
        return True

    def clone(self, tensor: Any) -> Any:
        return _core._copy(numpy.empty_like(tensor), tensor)

    def allocator(self, tensor: Any) -> Any:
        """The extension makes an array like the one that this gives, without calling Python."""
        memory = self.memory(tensor)
        is_dense = memory and memory.end - memory.begin == tensor.nbytes
        return tensor if is_dense and min(tensor.strides, default=0) >= 0 else None

    def cloner_of_views(self, tensors: Sequence[Any]) -> Callable[[], list[Any]] | None:
        spans = [self.memory(each) for each in tensors]
        begin = min(span.begin for span in spans if span) & -_ALIGNMENT
        size = max(span.end for span in spans if span) - begin
        # The bytes before the first element only keep the others aligned, and are never read.
        skipped = min(span.begin for span in spans if span) - begin
        interface = {"version": 3, "data": (begin + skipped, True), "shape": (size - skipped,)}
        source = numpy.asarray(_Borrowed({**interface, "typestr": "|u1"}, tensors))
        views = [(t.shape, t.dtype, t.ctypes.data - begin, t.strides) for t in tensors]

        def clone() -> list[Any]:
            copy = numpy.empty(size, numpy.uint8)
            _core._copy(copy[skipped:], source)
            return [numpy.ndarray(shape, dtype, copy, *rest) for shape, dtype, *rest in views]

        return clone

    def adopt(self, tensor: _core.Tensor, like: Any) -> Any:
        # NumPy's own DLPack lacks the dtypes of ml_dtypes.
        interface = {
            "version": 3,
            "data": (tensor.data_ptr(), not like.flags.writeable),
            "shape": tensor.shape,
            "typestr": f"V{like.itemsize}",
        }
        return numpy.asarray(_Borrowed(interface, tensor)).view(like.dtype)

    def viewer(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        interface, dtype = view.__array_interface__, view.dtype
        address, read_only = interface["data"]
        offset = address - _begin(base)

        def make(base: Any) -> Any:
            moved = {**interface, "data": (_begin(base) + offset, read_only)}
            return numpy.asarray(_Borrowed(moved, base)).view(dtype)

        return make


ADAPTER = NumPy()
