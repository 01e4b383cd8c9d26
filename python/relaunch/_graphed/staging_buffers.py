"""The memory that copied arguments go through. A layout keeps its address until `clear`."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._adapters.lookup import adapter_of
from .buckets import Pad
from .staging_arguments import Place


class Layout(NamedTuple):
    """A tensor as `_core._describe` gives it, but for its address."""

    device: _core.Device
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    item_size: int
    read_only: bool


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Slot:
    """One argument's buffer, for one layout and one padded shape."""

    def __init__(
        self,
        name: str,
        block: _core.Tensor,
        like: Any,
        layout: Layout,
        shape: tuple[int, ...],
        pad: Pad | None,
    ) -> None:
        strides = _row_major(shape)
        library = adapter_of(like)
        whole = _core._view(block, shape, strides, 0)
        self._real = _core._view(block, layout.shape, strides, 0)
        self.tensor = library.adopt(whole, like)  # what the function gets
        self._name = name
        self._address = block.data_ptr()
        self._writable = not layout.read_only
        self._host = layout.device if layout.device.type == "cpu" else None
        self._size = whole.nbytes
        self._fill = pad.fill if pad else 0
        self._padding = None
        if shape[1:] != layout.shape[1:]:
            self._padding = whole
        elif shape != layout.shape:
            rows = layout.shape[0]
            self._padding = _core._view(
                block, (shape[0] - rows, *shape[1:]), strides, rows * strides[0]
            )
        self._copy: Callable[[Any, Any], object] = _core._copy
        # The driver would take a call for each row, where a library has a kernel.
        if not self._host and _is_scattered(layout):
            self._real, self._copy = library.adopt(self._real, like), library.copy

    def load(self, value: Any) -> bytes | None:
        """Copies `value` in. Gives what the buffer then holds, if that can be read at once."""
        if self._padding is not None:
            _core._fill(self._padding, self._fill)
        self._copy(self._real, value)
        readable = self._host and not _core.get_raw_stream(self._host)
        return ctypes.string_at(self._address, self._size) if readable else None

    def store(self, value: Any, loaded: bytes | None) -> None:
        """Copies back, unless it is certain that nothing was written."""
        if loaded is not None and loaded == ctypes.string_at(self._address, self._size):
            return
        if self._writable:
            self._copy(value, self._real)
        elif loaded is not None:
            raise ValueError(f"the function wrote to argument '{self._name}', which is read-only")


def _is_scattered(layout: Layout) -> bool:
    axes = [
        (size, step) for size, step in zip(layout.shape, layout.strides, strict=True) if size > 1
    ]
    inner = tuple(size for size, _ in axes[1:])
    broadcast = any(not step for _, step in axes)
    return not broadcast and tuple(step for _, step in axes[1:]) != _row_major(inner)


def _check_fill(name: str, dtype: str, fill: float) -> None:
    """Before any call needs it: the batches that are precaptured are often full."""
    try:
        _core.empty((0,), dtype).fill_(fill)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"cannot pad argument '{name}' with {fill}: {error}") from None


class Buffers:
    """The shapes of one argument share blocks, which take under 4 times its largest size."""

    def __init__(self, reserve: Callable[[int], bool]) -> None:
        self.bytes = 0
        self._reserve = reserve
        self._blocks: dict[object, list[_core.Tensor]] = {}

    def slot(
        self,
        place: Place,
        like: Any,
        layout: Layout,
        shape: tuple[int, ...],
        pad: Pad | None,
    ) -> Slot | None:
        """None if the memory for it is over the budget."""
        if pad:
            _check_fill(place[0], layout.dtype, pad.fill)
        block = self._block(place, layout, max(math.prod(shape), 1))
        return None if block is None else Slot(place[0], block, like, layout, shape, pad)

    def _block(self, place: object, layout: Layout, count: int) -> _core.Tensor | None:
        blocks = self._blocks.setdefault((place, layout.device, layout.dtype), [])
        for block in blocks:
            if len(block) >= count:
                return block
        count = max(count, 2 * len(blocks[-1])) if blocks else count
        size = count * layout.item_size
        if not self._reserve(self.bytes + size):
            return None
        try:
            blocks.append(_core.empty((count,), layout.dtype, layout.device))
            self.bytes += size
        finally:
            self._reserve(self.bytes)
        return blocks[-1]

    def clear(self) -> None:
        self._blocks.clear()
        self.bytes = 0
        self._reserve(0)
