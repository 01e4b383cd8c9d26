"""The adapter that lets `graphed` capture PyTorch's operations."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ... import _core
from ..._reasons import Reason, Refusal
from ..protocol import Adapter, Memory, Notes, Run
from . import workspaces
from .moved import MovedTensors
from .pool import DevicePool, Pool
from .recorder import Recorder, lasting_obstacle
from .streams import on_current_stream
from .tensors import PLAIN_TYPES, is_plain, span
from .training import calls, watch
from .training.state import TrainingNotes
from .training.state import thread as training_thread
from .versions import Writes
from .watcher import Watcher, Written

_cuda_is_ready = torch.cuda.is_initialized
_grad_is_enabled = torch.is_grad_enabled
_in_inference_mode = torch.is_inference_mode_enabled
_in_any_autocast = torch._C._is_any_autocast_enabled
_any_requires_grad = torch._C._any_requires_grad
_torchs_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # A CPU build lacks it.
_torchs_device: Any = getattr(torch._C, "_cuda_getDevice", None)
_new_on_device: Any = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
_our_stream = _core.get_raw_stream
# The index of each CUDA device on which PyTorch is known to have started.
_ready: dict[_core.Device, int] = {}
os.register_at_fork(after_in_child=_ready.clear)


class _ThreadState(threading.local):
    # While a run is watched, this collects the tensors that the function returns.
    returned: list[Any] | None = None


_thread = _ThreadState()


@dataclasses.dataclass
class _RunNotes:
    """What a run did. The defaults are what must be assumed of a key that has had no run."""

    uses_torch: bool = True
    generators: Sequence[Any] = ()
    leaves_tensors: bool = True  # Whether tensors other than its results outlived the call.
    operations: int | None = None  # A hash of their names.
    compiled: bool = False
    # `prepare` leaves these for `watch`.
    expects_autograd: bool = False
    caller_stream: Any = None
    recorder: Recorder | None = None
    moved: MovedTensors | None = None


@dataclasses.dataclass
class _FunctionNotes:
    pool: Pool = dataclasses.field(default_factory=Pool)
    written: Written = dataclasses.field(default_factory=weakref.WeakKeyDictionary)


@functools.cache
def _cuda_device(index: int) -> _core.Device:
    return _core.device("cuda", index)


def _generators(run: Run) -> list[Any]:
    """The device's default generator, the caller's own, and those that the warm-up used."""
    index = run.capture.device.index
    used = run.last_notes.of(_RunNotes).generators
    known = (torch.cuda.default_generators[index], *run.options.generators, *used)
    here = (g for g in known if g.device.type == "cuda" and g.device.index in (None, index))
    return list({generator._cdata: generator for generator in here}.values())


def _pool(run: Run) -> DevicePool:
    """A graph shares its pool only if nothing in it is read after the call has returned."""
    options = run.options
    leaves_tensors = run.changes_state or run.last_notes.of(_RunNotes).leaves_tensors
    if options.outputs == "reuse" or leaves_tensors:
        return DevicePool(None)
    if options.pool is None and options.max_bytes:
        return DevicePool(None)  # Evicting a graph from a shared pool would free nothing.
    return (options.pool or run.shared.of(_FunctionNotes).pool)._on(run.capture.device)


@contextlib.contextmanager
def _without_cached_casts(shares_casts: bool) -> Iterator[None]:
    """Autocast frees its copies of the weights on exit, and a graph must cast them afresh.

    Within one run the casts may be shared, which changes how their gradients are rounded.
    """
    was_enabled = torch.is_autocast_cache_enabled()
    torch.clear_autocast_cache()
    torch.set_autocast_cache_enabled(was_enabled and shares_casts)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)
        torch.clear_autocast_cache()


def _hand_over(storages: list[Any], stream: Any) -> None:
    """Tells the allocator that memory made on our stream is used on the caller's from now on."""
    if stream.stream_id and not stream.stream_id & 1:
        return  # It is an external stream, which may be gone by the time the memory is freed.
    for storage in storages:
        torch.empty(0, dtype=torch.uint8, device=stream.device).set_(storage).record_stream(stream)


def _is_block(tensor: Any) -> bool:
    """Whether a copy of its bytes is a copy of the tensor, and the extension can make that."""
    is_bare = type(tensor) is torch.Tensor and not tensor.requires_grad and tensor.is_contiguous()
    try:
        return bool(is_bare and tensor.numel() and not tensor.is_neg() and _core._memory(tensor))
    except (TypeError, ValueError, BufferError, RuntimeError):
        return False


class Torch(Adapter):
    launches_work = True
    changing_attributes = ("_grad", "grad", "is_leaf", "requires_grad")
    has_strided_copy = True

    def owns(self, cls: type) -> bool:
        return issubclass(cls, torch.Tensor)

    def is_subclass(self, cls: type) -> bool:
        return cls not in PLAIN_TYPES

    def key(self, value: Any) -> tuple[object, ...]:
        if not is_plain(value):
            raise TypeError(f"a {type(value).__name__} is not one block of memory")
        return (value.as_subclass(torch.Tensor),)

    def enter(
        self, device: _core.Device | None, values: list[Any]
    ) -> tuple[_core.Device, int, object] | Refusal | None:
        # For speed, torch_mode.c gives the same answer where there is no autocast or autograd.
        if device is None:
            return None
        if (index := _ready.get(device)) is None:
            if device.type != "cuda" or not _cuda_is_ready():
                return None
            index = _ready[device] = device.index
            _core._use_torch_mode(
                self, _grad_is_enabled, _in_inference_mode, _in_any_autocast, _torchs_stream
            )
        mode: object
        if _grad_is_enabled():
            mode = calls.mode_with_gradients(values) if _any_requires_grad(*values) else 0
            if isinstance(mode, Refusal):
                return mode
        else:
            mode = 2 if _in_inference_mode() else 1
        if _in_any_autocast() and torch.is_autocast_enabled("cuda"):
            mode = f"{mode} {torch.get_autocast_dtype('cuda')}"
        # The call runs on PyTorch's current stream, or on ours if PyTorch's is the default one.
        return device, _torchs_stream(index) or _our_stream(device), mode

    def call(
        self,
        device: _core.Device,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        returned = _thread.returned
        _thread.returned = None
        try:
            with on_current_stream(device):
                result = calls.run(function, args, kwargs)
        finally:
            _thread.returned = returned
        if returned is not None:
            returned.extend(leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        return result

    def on_current_stream(self, device: _core.Device) -> contextlib.AbstractContextManager[object]:
        return on_current_stream(device)

    def locate_flag(self, flag: Any) -> tuple[None, _core.StreamContext | None]:
        index = flag.get_device()
        stream = _torchs_stream(index) if flag.is_cuda else 0
        return None, _core.use_raw_stream(_cuda_device(index), stream) if stream else None

    def prepare(self, run: Run) -> None:
        capture, device, notes = run.capture, run.capture.device, run.notes.of(_RunNotes)
        if device.type != "cuda" or not _cuda_is_ready():
            return
        if not run.values and not run.last_notes.of(_RunNotes).uses_torch:
            return
        if obstacle := lasting_obstacle():
            # A warm-up with none of PyTorch's tensors may yet show that it is not used at all.
            if run.values or capture.recording:
                capture.refuse(Reason.UNAVAILABLE, obstacle, permanent=True)
            return
        # PyTorch lends each of its streams to many users, whose work a capture would swallow.
        # But a backward pass, even a much later one, runs on the streams of its forward pass.
        notes.expects_autograd = watch.expects_autograd(run)
        stays = notes.expects_autograd and not capture.recording
        if not stays and (run.values or not _core.get_raw_stream(device)):
            capture.use_own_stream()
            notes.caller_stream = torch.cuda.current_stream(device.index)
        notes.moved = MovedTensors(capture)
        if not watch.needs_tape(run):  # A tape makes copies of its own.
            run.stand_ins = notes.moved.stand_ins()
        if not capture.recording:
            return
        if workspaces.endangers_other_graphs():
            text = (
                "a capture in this version of PyTorch would free the cuBLAS workspace of a "
                "CUDAGraph that was captured on the stream of its warm-up: capture that on another"
            )
            return capture.refuse(Reason.UNAVAILABLE, text, mild=True)
        if watch.may_differ_from_warm_up(run):
            capture.follow_set_up()
        pool = _pool(run)
        if pool.order is not None:
            capture.join_order(pool.order)
        notes.recorder = Recorder(capture, pool, _generators(run))
        capture.record_with(notes.recorder)

    @contextlib.contextmanager
    def watch(self, run: Run) -> Iterator[None]:
        capture, notes, last = run.capture, run.notes.of(_RunNotes), run.last_notes.of(_RunNotes)
        written = run.shared.of(_FunctionNotes).written
        recorder, moved, notes.recorder, notes.moved = notes.recorder, notes.moved, None, None
        writes = Writes()
        autograd = watch.AutogradWatch(run, writes, notes.expects_autograd)
        watcher = Watcher(capture, recorder is not None, written, writes, autograd, moved)
        returned: list[Any] = []
        with contextlib.ExitStack() as stack:
            if capture.device.type == "cuda" and _cuda_is_ready():
                stack.enter_context(on_current_stream(capture.device))
                stack.enter_context(_without_cached_casts(notes.expects_autograd))
            stack.callback(setattr, _thread, "returned", _thread.returned)
            _thread.returned = returned
            with autograd.watching(), watcher.watching():
                yield
        if recorder:
            recorder.function_has_returned = True
        if moved:
            moved.finish(writes.places)
        counting = writes.counting() if capture.recording else []
        actions = [*counting, *autograd.finish(watcher.uses_device), watcher.pinned.after_replay()]
        if capture.recording:
            run.after_replay += filter(None, actions)
        survivors = watcher.survivors()
        if capture.running and notes.caller_stream is not None:
            _hand_over(survivors, notes.caller_stream)
        results = {t.untyped_storage()._cdata for t in returned if is_plain(t)} | autograd.kept
        notes.uses_torch = watcher.uses_device or bool(run.unseen_bodies)
        notes.generators = list(watcher.generators.values())
        stores = any(storage._cdata not in results for storage in survivors)
        notes.leaves_tensors = stores or autograd.has_history
        notes.operations = watcher.digest
        notes.compiled = watcher.compiled
        may_differ = watcher.asks_if_capturing or last.compiled
        if may_differ and watcher.digest != last.operations:
            capture.ignore_warm_up()

    def memory(self, value: Any) -> Memory | None:
        if not is_plain(value):
            return None
        begin, end = span(value)
        return Memory(begin, end, value.is_cpu, (value.device, value.shape, value.dtype))

    def fingerprint(self, tensor: Any) -> tuple[object, ...]:
        where = tensor.data_ptr(), tensor.get_device()
        return (
            *where,
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.is_conj(),
            tensor.is_neg(),
        )

    def attributes_that_matter(self) -> tuple[str, ...]:
        return ("requires_grad",) if _grad_is_enabled() else ()

    def identity_matters(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad and _grad_is_enabled())  # It is what gets the gradient.

    def can_move(self, tensor: Any) -> bool:
        # A tape would save the tensor itself for its backward pass.
        routed = training_thread.routed
        has_tape = routed and routed.shared.of(TrainingNotes).has_left_history
        return not tensor.requires_grad and not has_tape

    def takes_over(self, tensor: Any, name: str, assigns: bool) -> bool:
        autograd = training_thread.watch
        return bool(
            autograd and name in ("grad", "_grad") and autograd.on_gradient(tensor, assigns)
        )

    def owner(self, tensor: Any) -> object:
        return tensor.untyped_storage() if is_plain(tensor) else tensor

    def count_writes(self, tensor: Any) -> int | None:
        return None if tensor.is_inference() else int(tensor._version)

    def clone(self, tensor: Any) -> Any:
        if tensor.is_cpu:
            return _core._copy(torch.empty_like(tensor), tensor)
        with on_current_stream(_cuda_device(tensor.get_device())):
            return tensor.clone()

    def cloner(self, tensor: Any) -> Callable[[object], Any]:
        if tensor.is_cpu:
            return lambda _: self.clone(tensor)
        index, copy = tensor.get_device(), _core._copy
        device, shape, strides, dtype = (
            _cuda_device(index),
            (*tensor.shape,),
            tensor.stride(),
            tensor.dtype,
        )

        # One copy by the driver takes half the time of PyTorch's `clone`.
        def clone_block(_: object) -> Any:
            if _torchs_stream(index) == _our_stream(device) and _torchs_device() == index:
                return copy(_new_on_device(shape, strides, dtype), tensor)
            return self.clone(tensor)

        return clone_block if _is_block(tensor) else lambda _: self.clone(tensor)

    def allocator(self, tensor: Any) -> Callable[[], tuple[Any, int]] | None:
        def allocate() -> tuple[Any, int]:
            made = torch.empty_like(tensor)
            return made, made.data_ptr()

        return allocate if type(tensor) is torch.Tensor and tensor.is_contiguous() else None

    def cloner_of_views(self, tensors: Sequence[Any]) -> Callable[[], list[Any]] | None:
        storage = tensors[0].untyped_storage()
        for t in tensors:
            is_usual = type(t) in PLAIN_TYPES and not t.is_conj() and not t.is_neg()
            if not is_usual or t.untyped_storage()._cdata != storage._cdata:
                return None
        # Each tensor begins a whole number of its elements after the copy does.
        widest = max(tensor.element_size() for tensor in tensors)
        first = min(t.storage_offset() * t.element_size() for t in tensors) // widest * widest
        size = max(span(t)[1] for t in tensors) - storage.data_ptr() - first
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device)
        clone_whole = self.cloner(whole.set_(storage, first, (size,)))
        views = [
            (t.new_empty, t.storage_offset() - first // t.element_size(), t.shape, t.stride())
            for t in tensors
        ]

        def clone() -> list[Any]:
            copy = clone_whole(None).untyped_storage()
            return [new(0).set_(copy, *layout) for new, *layout in views]

        return clone

    def copy(self, to: Any, source: Any) -> None:
        if to.is_cpu and source.is_cpu:
            _core._copy(to, source.detach())
            return
        with on_current_stream(_cuda_device((source if to.is_cpu else to).get_device())):
            # `to` may have been made in another mode, or saved for a backward pass.
            with torch.inference_mode():
                to.data.copy_(source)

    def can_adopt(self, like: Any) -> bool:
        return type(like) in PLAIN_TYPES

    def adopt(self, tensor: _core.Tensor, like: Any) -> Any:
        with torch.inference_mode(False):  # Later calls may use it in any mode.
            return torch.from_dlpack(tensor.__dlpack__(stream=-1 if like.is_cuda else None))

    def is_written(self, shared: Notes, tensor: Any) -> bool:
        written = shared.of(_FunctionNotes).written
        if not written or not (known := written.get(tensor.untyped_storage())):
            return False
        begin, end = span(tensor)
        return bool(begin < known[1] and known[0] < end)

    def viewer(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        if not isinstance(base, torch.Tensor) or view.dtype != base.dtype or view.is_conj():
            return None
        shape, strides = view.shape, view.stride()
        offset = (view.data_ptr() - base.data_ptr()) // view.element_size()
        return lambda tensor: tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


ADAPTER = Torch()
