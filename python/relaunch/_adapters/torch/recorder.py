"""Captures through torch.cuda.CUDAGraph, which alone knows PyTorch's allocator and generators."""

from __future__ import annotations

import contextlib
import gc
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ... import _core
from ..protocol import Capture
from .pool import Arena, DevicePool
from .streams import on_current_stream, on_stream

SUPPORTED = hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph_exec")

# Newer versions find the generators that a capture uses, and clean up after a failed one.
_FINDS_GENERATORS = hasattr(torch.cuda.CUDAGraph, "_get_rng_state_buffers")
_UNSEEN_GENERATORS = 8  # room for those that only an extension's own code uses
_ABANDONED_BYTES_LIMIT = 64 << 20


class _OpenCaptures:
    """Holds off the collector, which would break a capture by destroying some old graph."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._count = 0
        self._collector_was_on = False

    def add(self) -> None:
        with self.lock:
            self._count += 1
            if self._count == 1:
                self._collector_was_on = gc.isenabled()
                gc.disable()

    def remove(self) -> None:
        with self.lock:
            self._count -= 1
            if not self._count and self._collector_was_on:
                gc.enable()

    def free_abandoned_memory(self) -> None:
        """Emptying the allocator waits for the device, so it is rare, and never in a capture."""
        with self.lock:
            if not self._count and Arena.abandoned_bytes >= _ABANDONED_BYTES_LIMIT:
                Arena.abandoned_bytes = 0
                torch.cuda.empty_cache()


_open_captures = _OpenCaptures()


class _Relay:
    """Launches through PyTorch, which moves the generators on, for as long as any of them moves."""

    def __init__(self, graph: Any, device: _core.Device, undecided: Sequence[Any]) -> None:
        self._graph, self._device, self._undecided = graph, device, undecided

    def __call__(self) -> bool:
        generators, self._undecided = self._undecided, ()
        before = [generator.get_offset() for generator in generators]
        with on_current_stream(self._device):
            # The subclass's method would keep the stream, to wait on it when it may be gone.
            torch._C._CUDAGraph.replay(self._graph)
        return bool(generators) and before == [generator.get_offset() for generator in generators]


def _segments(arena: Arena) -> list[tuple[int, int]]:
    """The address and size of each piece of memory that the allocator has taken for it."""
    found = torch.cuda.memory_snapshot(arena.handle)
    return [(s["address"], s["total_size"]) for s in found if s["segment_pool_id"] == arena.handle]


@contextlib.contextmanager
def _quietly(message: str) -> Iterator[None]:
    with _open_captures.lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield


def _end_capture(graph: Any) -> None:
    # A stretch before or after a break may well be empty, and the cache reports an empty whole.
    with _quietly("The CUDA Graph is empty"):
        graph.capture_end()


def _repair(index: int, arena: Arena) -> None:
    """After a failed capture, the allocator of an older version goes on using its pool."""
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(index, arena.handle)  # raises if PyTorch has done it
        torch._C._cuda_releasePool(index, arena.handle)


class Recorder:
    """Makes one CUDAGraph for each stretch of a run between breaks."""

    def __init__(self, capture: Capture, pool: DevicePool, generators: Sequence[Any]) -> None:
        self._capture, self._pool, self._generators = capture, pool, generators
        self._device = capture.device
        self._stream = 0
        self._scratch: list[tuple[int, int]] = []
        self.function_has_returned = False
        self._open: tuple[Any, Arena, contextlib.ExitStack] | None = None

    @contextlib.contextmanager
    def _housekeeping(self) -> Iterator[None]:
        """Out of the watcher's sight; and what PyTorch allocates here is used in any mode later."""
        with torch.inference_mode(False), torch._C._DisableTorchDispatch():
            with on_stream(self._device.index, self._stream):
                yield

    def _take_arena(self, cleanup: contextlib.ExitStack) -> Arena:
        for arena in list(self._pool.arenas):
            # The allocator asserts if a pool is used again once its last graph has gone.
            anchor = next(iter(arena.graphs), None)
            if anchor is not None and not arena.spoiled and arena.recording.acquire(blocking=False):
                break
        else:
            arena, anchor = Arena(torch.cuda.graph_pool_handle()), None
            arena.recording.acquire()
            self._pool.arenas.add(arena)
        cleanup.callback(lambda _anchor: arena.recording.release(), anchor)
        return arena

    def _new_graph(self) -> Any:
        if _FINDS_GENERATORS:
            room = len(self._generators) + _UNSEEN_GENERATORS
            return torch.cuda.CUDAGraph(keep_graph=True, num_rng_states=room)
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        with _quietly(".*register_generator_state"):
            for generator in self._generators:
                graph.register_generator_state(generator)
        return graph

    def _recover(self, graph: Any, arena: Arena) -> None:
        arena.spoiled = True
        if torch.cuda.is_current_stream_capturing():
            with contextlib.suppress(RuntimeError):
                _end_capture(graph)
        graph.reset()
        if not _FINDS_GENERATORS:
            _repair(self._device.index, arena)
            with contextlib.suppress(RuntimeError):
                harmless = self._new_graph()
                harmless.capture_begin(capture_error_mode="thread_local")
                _end_capture(harmless)

    def begin(self, stream: int, /) -> None:
        self._stream = stream
        with contextlib.ExitStack() as cleanup:
            with self._housekeeping():
                _open_captures.free_abandoned_memory()
                _open_captures.add()
                cleanup.callback(_open_captures.remove)
                arena = self._take_arena(cleanup)
                graph = self._new_graph()
                try:
                    graph.capture_begin(pool=arena.handle, capture_error_mode="thread_local")
                except BaseException:
                    self._recover(graph, arena)
                    raise
            self._open = graph, arena, cleanup.pop_all()

    def end(self, keep: bool, /) -> tuple[int, int, Callable[[], bool] | None] | None:
        assert self._open is not None
        (graph, arena, cleanup), self._open = self._open, None
        private = self._pool.lane is None
        with cleanup, self._housekeeping():
            try:
                _end_capture(graph)
            except BaseException:
                self._recover(graph, arena)
                raise
            finally:
                segments = _segments(arena)
                before, arena.bytes = arena.bytes, sum(size for _, size in segments)
                if self._pool.lane is not None:
                    self._pool.lane.bytes = sum(each.bytes for each in list(self._pool.arenas))
            if not keep:
                graph.reset()
                return None
            graph.instantiate()
            self._scratch += segments
            # For check mode: what an operation allocates within itself moves between captures.
            for address, size in self._scratch if self.function_has_returned else ():
                self._capture.new(address, address + size, False, False, True)
            arena.graphs.add(graph)
            self._capture.hold((graph, arena), arena.bytes - before if private else 0)
            return graph.raw_cuda_graph(), graph.raw_cuda_graph_exec(), self._relay(graph)

    def _relay(self, graph: Any) -> _Relay | None:
        if not _FINDS_GENERATORS:
            return _Relay(graph, self._device, self._generators)
        return _Relay(graph, self._device, ()) if graph._get_rng_state_buffers() else None
