"""The adapter for CuPy, whose pool would lend a graph's temporaries to someone else."""

from __future__ import annotations

import contextlib
from typing import Any

import cupy

from .. import _core
from .dlpack import DLPack
from .protocol import Run


class CuPy(DLPack):
    def owns(self, cls: type) -> bool:
        return cls is cupy.ndarray

    def watch(self, run: Run) -> contextlib.AbstractContextManager[object]:
        """Has CuPy take its memory from us. Ours is legal to allocate during a capture, and the
        graph holds it. The allocator is the thread's own, so other threads keep the pool."""
        if not run.capture.captured_by_driver:
            return contextlib.nullcontext()
        capture, usual = run.capture, cupy.cuda.get_allocator()

        def allocate(size: int) -> Any:
            if not capture.active or not size:
                return usual(size)
            index = cupy.cuda.get_device_id()
            block = _core.empty(size, "uint8", _core.device("cuda", index))
            memory = cupy.cuda.UnownedMemory(block.data_ptr(), size, block, index)
            return cupy.cuda.MemoryPointer(memory, 0)

        context: contextlib.AbstractContextManager[object] = cupy.cuda.using_allocator(allocate)
        return context


ADAPTER = CuPy()
