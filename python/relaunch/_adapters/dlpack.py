"""The adapter for whatever has DLPack or the buffer protocol, and no adapter of its own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .protocol import Adapter, Memory


def _package_of(value: object) -> Any:
    return sys.modules.get(type(value).__module__.partition(".")[0])


def _as_type_of(like: object, tensor: _core.Tensor) -> Any:
    return tensor if type(like) is _core.Tensor else _package_of(like).from_dlpack(tensor)


class DLPack(Adapter):
    shows_host_reads = False

    def owns(self, cls: type) -> bool:
        return True

    def memory(self, value: Any) -> Memory | None:
        fields = _core._memory(value)
        return Memory(*fields) if fields else None

    def can_clone(self, tensor: Any) -> bool:
        # NumPy's from_dlpack would turn one of its subclasses into a plain array.
        package = _package_of(tensor)
        return package is not sys.modules.get("numpy") and hasattr(package, "from_dlpack")

    def clone(self, tensor: Any) -> Any:
        return _as_type_of(tensor, _core._clone(tensor))

    def copy(self, to: Any, source: Any) -> None:
        _core._copy(to, source)

    def can_adopt(self, like: Any) -> bool:
        return self.can_clone(like)

    def adopt(self, tensor: _core.Tensor, like: Any) -> Any:
        return _as_type_of(like, tensor)


class OwnTensors(DLPack):
    """The adapter for relaunch.Tensor, which reports its own reads on the host."""

    shows_host_reads = True

    def owns(self, cls: type) -> bool:
        return cls is _core.Tensor

    def allocator(self, tensor: Any) -> Callable[[], tuple[Any, int]] | None:
        layout = tensor.shape, tensor.dtype, tensor.device

        def allocate() -> tuple[Any, int]:
            made = _core.empty(*layout)
            return made, made.data_ptr()

        return allocate if tensor.device.type == "cpu" and tensor.is_contiguous() else None
