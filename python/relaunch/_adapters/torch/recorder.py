"""Captures through torch.cuda.CUDAGraph, which alone knows PyTorch's allocator and generators."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ... import _core
from ..protocol import Capture
from . import workspaces
from .pool import AllocatorPool, DevicePool
from .streams import on_current_stream, on_stream

_IS_SUPPORTED = hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph_exec")

# Newer versions find the generators that a capture uses, and clean up after a failed one.
_FINDS_GENERATORS = hasattr(torch.cuda.CUDAGraph, "_get_rng_state_buffers")
_UNSEEN_GENERATORS = 8  # This leaves room for those that only an extension's own code uses.
_ABANDONED_BYTES_LIMIT = 64 << 20
_THREAD_LOCAL_MODE = 1

# The pinned allocator of an older version goes on asking these graphs which pool to use.
_never_ended: list[Any] = []


def lasting_obstacle() -> str | None:
    """What keeps PyTorch's operations from being captured in this process, if anything does."""
    if not _IS_SUPPORTED:
        return "capturing PyTorch's operations needs PyTorch 2.9 or later"
    if (allocator := torch.cuda.get_allocator_backend()) != "native":
        return (
            f"PyTorch's allocator is {allocator}, which gives a graph no pool: leave it as "
            "backend:native in PYTORCH_CUDA_ALLOC_CONF"
        )
    return None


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
            if not self._count and AllocatorPool.abandoned_bytes >= _ABANDONED_BYTES_LIMIT:
                AllocatorPool.abandoned_bytes = 0
                torch.cuda.empty_cache()
                AllocatorPool.handles &= {
                    s["segment_pool_id"] for s in torch.cuda.memory_snapshot()
                }


_open_captures = _OpenCaptures()


class _FrameworkLaunch:
    """Replays through PyTorch, which advances the random generators that the graph uses.

    If the first replay advances none of the `undecided` ones, later replays need not come here.
    """

    def __init__(self, graph: Any, device: _core.Device, undecided: Sequence[Any]) -> None:
        self._graph, self._device, self._undecided = graph, device, undecided

    def __call__(self) -> bool:
        generators, self._undecided = self._undecided, ()
        before = [generator.get_offset() for generator in generators]
        with on_current_stream(self._device):
            # The subclass's method would keep the stream, to wait on it when it may be gone.
            torch._C._CUDAGraph.replay(self._graph)
        return bool(generators) and before == [generator.get_offset() for generator in generators]


def _blocks(pool: AllocatorPool) -> list[tuple[int, int]]:
    """The address and size of each block of memory that the allocator has taken for `pool`."""
    # If it is given a pool, PyTorch 2.11 drops references to the handle's ints, and later crashes.
    found = torch.cuda.memory_snapshot()
    return [(s["address"], s["total_size"]) for s in found if s["segment_pool_id"] == pool.handle]


@contextlib.contextmanager
def _quietly(message: str) -> Iterator[None]:
    with _open_captures.lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield


def _end_capture(graph: Any) -> None:
    # A segment before or after a break may well be empty, and the cache reports an empty whole.
    with _quietly("The CUDA Graph is empty"):
        graph.capture_end()


def _end_again(graph: Any, stream: int) -> bool:
    """An older version tidies its allocators and generators only if the driver's capture ends well.

    So it is given an empty capture to end.
    """
    begin = ctypes.CDLL("libcuda.so.1").cuStreamBeginCapture_v2
    if begin(ctypes.c_void_p(stream), _THREAD_LOCAL_MODE):
        return False
    try:
        _end_capture(graph)
    except RuntimeError:
        return False
    return True


class Recorder:
    """Makes one CUDAGraph for each segment of a run between breaks."""

    def __init__(self, capture: Capture, pool: DevicePool, generators: Sequence[Any]) -> None:
        self._capture, self._device_pool, self._generators = capture, pool, generators
        self._device = capture.device
        self._stream = 0
        self._scratch: list[tuple[int, int]] = []
        self.function_has_returned = False
        self._open: tuple[Any, AllocatorPool, contextlib.ExitStack] | None = None

    @contextlib.contextmanager
    def _housekeeping(self) -> Iterator[None]:
        """Hides our own work from the watcher, and lets what it allocates be used in any mode."""
        with torch.inference_mode(False), torch._C._DisableTorchDispatch():
            with on_stream(self._device.index, self._stream):
                yield

    def _take_allocator_pool(self, cleanup: contextlib.ExitStack) -> AllocatorPool:
        for pool in list(self._device_pool.allocator_pools):
            # The allocator asserts if a pool is used again once its last graph has gone.
            anchor = next(iter(pool.graphs), None)
            if anchor is not None and not pool.spoiled and pool.recording.acquire(blocking=False):
                break
        else:
            pool, anchor = AllocatorPool(torch.cuda.graph_pool_handle()), None
            pool.recording.acquire()
            self._device_pool.allocator_pools.add(pool)
        cleanup.callback(lambda _anchor: pool.recording.release(), anchor)
        return pool

    def _new_graph(self) -> Any:
        if _FINDS_GENERATORS:
            room = len(self._generators) + _UNSEEN_GENERATORS
            return torch.cuda.CUDAGraph(keep_graph=True, num_rng_states=room)
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        with _quietly(".*register_generator_state"):
            for generator in self._generators:
                graph.register_generator_state(generator)
        return graph

    def _recover(self, graph: Any, pool: AllocatorPool) -> None:
        pool.spoiled, has_ended = True, False
        if torch.cuda.is_current_stream_capturing():
            with contextlib.suppress(RuntimeError):
                _end_capture(graph)
                has_ended = True
        if not (has_ended or _FINDS_GENERATORS):
            has_ended = _end_again(graph, self._stream)
        graph.reset()
        if not (has_ended or _FINDS_GENERATORS):
            _never_ended.append(graph)
            with contextlib.suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self._device.index, pool.handle)
                torch._C._cuda_releasePool(self._device.index, pool.handle)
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
                pool = self._take_allocator_pool(cleanup)
                graph = self._new_graph()
                workspaces.drop(stream)
                try:
                    graph.capture_begin(pool=pool.handle, capture_error_mode="thread_local")
                except BaseException:
                    self._recover(graph, pool)
                    raise
            self._open = graph, pool, cleanup.pop_all()

    def end(self, keep: bool, /) -> tuple[int, int, Callable[[], bool] | None] | None:
        assert self._open is not None
        (graph, pool, cleanup), self._open = self._open, None
        private = self._device_pool.order is None
        with cleanup, self._housekeeping():
            try:
                _end_capture(graph)
            except BaseException:
                self._recover(graph, pool)
                raise
            finally:
                workspaces.drop(self._stream)
                blocks = _blocks(pool)
                before, pool.bytes = pool.bytes, sum(size for _, size in blocks)
                if self._device_pool.order is not None:
                    self._device_pool.order.set_bytes(
                        sum(each.bytes for each in list(self._device_pool.allocator_pools))
                    )
            if not keep:
                graph.reset()
                return None
            graph.instantiate()
            self._scratch += blocks
            # An operation's own scratch memory moves between captures. Check mode must allow that.
            for address, size in self._scratch if self.function_has_returned else ():
                self._capture.new(address, address + size, False, False, True)
            pool.graphs.add(graph)
            self._capture.hold((graph, pool), pool.bytes - before if private else 0)
            return (
                graph.raw_cuda_graph(),
                graph.raw_cuda_graph_exec(),
                self._framework_launch(graph),
            )

    def _framework_launch(self, graph: Any) -> _FrameworkLaunch | None:
        if not _FINDS_GENERATORS:
            return _FrameworkLaunch(graph, self._device, self._generators)
        return _FrameworkLaunch(graph, self._device, ()) if graph._get_rng_state_buffers() else None
