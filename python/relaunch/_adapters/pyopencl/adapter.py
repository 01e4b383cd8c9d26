"""The adapter that lets `graphed` take PyOpenCL's arrays, buffers and queues."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import pyopencl as cl
from pyopencl.array import Array
from pyopencl.tools import PooledBuffer

from ... import _core
from ..._reasons import Reason, Refusal
from ...opencl import device_of
from ..protocol import Adapter, Layout, Memory, Run
from .watcher import Watcher

_devices: dict[int, _core.Device] = {}
# A buffer belongs to a context, and not to one device, so any will do in its layout.
_ANY_DEVICE = _core.device("opencl", 0)

# A sub-buffer has these from its parent, and may not be given them.
_INHERITED_FLAGS = (
    cl.mem_flags.USE_HOST_PTR | cl.mem_flags.ALLOC_HOST_PTR | cl.mem_flags.COPY_HOST_PTR
)

# Dropping a transfer's event waits for the transfer, so such events are kept here until it ends.
_transfers: list[Any] = []
_transfers_lock = threading.RLock()


def _device_of(queue: Any, cl_device: int) -> _core.Device:
    if cl_device not in _devices:
        _devices[cl_device] = device_of(queue)
    return _devices[cl_device]


def _current_queue(device: _core.Device) -> Any:
    stream = _core.get_raw_stream(device)
    return cl.CommandQueue.from_int_ptr(stream) if stream else None


def _current_queue_in(context: Any, own: Any) -> Any:
    """The current stream of the device of the queue `own`, or else of any device of `context`."""
    if own is not None:
        device = _device_of(own, own.device.int_ptr)
        if _core.get_raw_stream(device) in (0, own.int_ptr):
            return own
        devices = [device]
    else:
        count = sum(len(platform.get_devices()) for platform in cl.get_platforms())
        devices = [_core.device("opencl", index) for index in range(count)]
    queues = (queue for queue in map(_current_queue, devices) if queue is not None)
    return next((queue for queue in queues if queue.context == context), own)


def _merge_events(lists: list[list[Any]], enqueue: Callable[..., Any], queue: Any) -> None:
    """Replaces the events in `lists` by one that follows them all, and all the work on `queue`."""
    events = list({id(event): event for each in lists for event in each}.values())
    merged = enqueue(queue, events)
    transfers = [event for event in events if type(event) is cl.NannyEvent]
    if transfers or _transfers:
        with _transfers_lock:
            _transfers[:] = [e for e in _transfers + transfers if e.command_execution_status > 0]
    for each in lists:
        each[:] = (merged,)


def _mark_replay(device: _core.Device, others: list[list[Any]], leaves: Sequence[Any]) -> None:
    """Makes `finish`, and other queues, wait for the replay as they would for its kernels."""
    lists = others + [leaf.events for leaf in leaves if isinstance(leaf, Array)]
    if lists and (queue := _current_queue(device)) is not None:
        _merge_events(lists, cl.enqueue_marker, queue)


def _buffer_of(value: Any) -> Any:
    return value.base_data if isinstance(value, Array) else value


def _region_of(buffer: Any) -> tuple[int, int, int] | None:
    """For a sub-buffer: its parent's handle, and its offset and size."""
    parent = buffer.associated_memobject if isinstance(buffer, cl.Buffer) else None
    return None if parent is None else (parent.int_ptr, buffer.offset, buffer.size)


def _buffer_viewer(view: Any, base: Any) -> Callable[[Any], Any]:
    """Finds the buffer `view` from any tensor laid out as `base`: it is the same, or a part."""
    region = None if view is None or view.int_ptr == _buffer_of(base).int_ptr else _region_of(view)
    if region is None:
        return _buffer_of
    (_, offset, size), access = region, view.flags & ~_INHERITED_FLAGS
    # A pooled buffer has no get_sub_region of its own.
    return lambda leaf: cl.Buffer.from_int_ptr(_buffer_of(leaf).int_ptr).get_sub_region(
        offset, size, access
    )


def _extent(value: Any) -> tuple[int, int]:
    """The offset and the size of the part of its buffer that `value` reaches."""
    if not isinstance(value, Array):
        return 0, value.size
    if not value.size:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(value.shape, value.strides, strict=True)]
    before = sum(reach for reach in reaches if reach < 0)
    return value.offset + before, sum(map(abs, reaches)) + value.dtype.itemsize


def _queue_for(value: Any) -> Any:
    queue = _current_queue_in(value.context, getattr(value, "queue", None))
    if queue is None:
        raise ValueError(f"this {type(value).__name__} has no queue, and none is current")
    return queue


@functools.cache
def _dtype_name(dtype: Any) -> str | None:
    """The core's name for it. Structs, such as OpenCL's vector types, have none."""
    is_plain = dtype.isbuiltin == 1 and dtype.kind in "biufc" and dtype.char not in "gG"
    return dtype.name if is_plain else None


def _element_strides(array: Any) -> list[int] | None:
    """The strides in elements, unless the array is one that the core cannot describe."""
    size = array.dtype.itemsize
    strides = [stride // size for stride in array.strides if not stride % size]
    return strides if len(strides) == len(array.shape) and _dtype_name(array.dtype) else None


class OpenCL(Adapter):
    launches_work = True
    has_own_keys = True
    bookkeeping = ("events", "_flags")

    def owns(self, cls: type) -> bool:
        return issubclass(cls, (Array, cl.Buffer, PooledBuffer, cl.CommandQueue))

    def describe(self, value: Any) -> tuple[Layout | None, object]:
        if isinstance(value, cl.CommandQueue):
            return None, value.int_ptr
        if not isinstance(value, Array):
            return (_ANY_DEVICE, value.int_ptr, 0, (value.size,), (1,), "uint8"), None
        buffer, dtype = value.base_data, value.dtype
        if buffer is not None and not isinstance(buffer, cl.MemoryObjectHolder):
            raise TypeError("it is in shared virtual memory, which a graph cannot keep alive")
        handle = 0 if buffer is None else buffer.int_ptr
        queue = None if value.queue is None else value.queue.int_ptr
        strides, name = _element_strides(value), _dtype_name(dtype)
        if strides is not None and name:
            return (_ANY_DEVICE, handle, value.offset, value.shape, strides, name), queue
        start, size = _extent(value)
        details = queue, value.offset, value.shape, value.strides, repr(dtype)
        return (_ANY_DEVICE, handle, start, (size,), (1,), "uint8"), details

    def enter(
        self, device: _core.Device | None, values: list[Any]
    ) -> tuple[_core.Device, int, object] | Refusal | None:
        arrays = [value for value in values if isinstance(value, Array)]
        named = [value for value in values if isinstance(value, cl.CommandQueue)]
        named += [array.queue for array in arrays if array.queue is not None]
        queue = named[0] if named else _current_queue_in(values[0].context, None)
        if queue is None:
            return Refusal(
                Reason.OUTSIDE_CAPTURE,
                "no argument has a queue: pass one, or make it current with relaunch.use_stream",
            )
        context, cl_device = queue.context, queue.device.int_ptr
        found = _device_of(queue, cl_device)
        if device is not None and device != found:
            return Refusal(
                Reason.OUTSIDE_CAPTURE,
                f"the call is on {device}, and its PyOpenCL arguments are on {found}",
            )
        if any(array.context != context for array in arrays):
            return Refusal(
                Reason.OUTSIDE_CAPTURE, "the arguments are of more than one OpenCL context"
            )
        # An array's events may be of other queues, and its operations would wait for them.
        if pending := [array.events for array in arrays if array.events]:
            _merge_events(pending, cl.enqueue_barrier, queue)
        # A queue's address may be used again in another context, so the context is in the key too.
        # The context's own address cannot be, because a graph's kernels keep it alive.
        return found, queue.int_ptr, (queue.int_ptr, context.int_ptr, cl_device)

    def locate_flag(self, flag: Any) -> tuple[Layout | None, _core.StreamContext | None]:
        layout, _ = self.describe(flag)
        if layout is None:
            return None, None
        queue = getattr(flag, "queue", None) or _queue_for(flag)
        device = _device_of(queue, queue.device.int_ptr)
        return (device, *layout[1:]), _core.use_raw_stream(device, queue.int_ptr)

    def prepare(self, run: Run) -> None:
        if run.capture.device.type == "opencl" and not run.capture.recording:
            # Otherwise the warm-up would miss the launches that go through a second loader.
            try:
                run.capture.prepare_device()
            except _core.Error as error:
                run.capture.refuse(Reason.UNAVAILABLE, str(error))

    @contextlib.contextmanager
    def watch(self, run: Run) -> Iterator[None]:
        capture, watcher = run.capture, Watcher(run.capture)
        with watcher.watching():
            yield
        if capture.device.type == "opencl" and capture.recording:
            mark = functools.partial(_mark_replay, capture.device, watcher.event_lists())
            run.after_replay.append(lambda: mark(_core._current_leaves()))

    def memory(self, value: Any) -> Memory | None:
        layout: object
        if isinstance(value, Array):
            layout = value.shape, value.strides, value.dtype
        elif isinstance(value, cl.CommandQueue):
            return None
        else:
            layout = value.size
        buffer = _buffer_of(value)
        if buffer is None:
            return Memory(0, 0, False, layout)
        if not isinstance(buffer, cl.MemoryObjectHolder):
            return None
        # A buffer has no address, so its handle stands for all of its bytes.
        return Memory(buffer.int_ptr, buffer.int_ptr + 1, False, layout)

    def enclosing_memory(self, tensor: Any) -> Memory | None:
        region, own = _region_of(_buffer_of(tensor)), self.memory(tensor)
        if region is None or own is None:
            return None
        return Memory(region[0], region[0] + 1, False, (own.layout, *region[1:]))

    def remaker(self, run: Run, value: object) -> Callable[[object], Any] | None:
        """In place of an event, a replay gives one that follows all of its work."""
        device, event = run.capture.device, cast(Any, value)
        if type(value) is not cl.Event or device.type != "opencl":
            return None
        queue = event.command_queue
        if queue is None or queue.int_ptr != _core.get_raw_stream(device):
            return None
        if queue.properties & cl.command_queue_properties.PROFILING_ENABLE:
            run.capture.refuse(
                Reason.RESULT,
                "the function returns an event of a queue with profiling, and a replay has no "
                "times for it",
            )
        return lambda _: cl.enqueue_marker(_current_queue(device))

    def fingerprint(self, tensor: Any) -> tuple[object, ...]:
        if not isinstance(tensor, Array):
            return tensor.int_ptr, tensor.size
        handles = [0 if each is None else each.int_ptr for each in (tensor.base_data, tensor.queue)]
        return *handles, tensor.offset, tensor.shape, tensor.strides, tensor.dtype.str

    def clone(self, tensor: Any) -> Any:
        start, size = _extent(tensor)
        allocate = getattr(tensor, "allocator", None) or functools.partial(
            cl.Buffer, tensor.context, cl.mem_flags.READ_WRITE
        )
        clone = allocate(size) if size else None
        if isinstance(tensor, Array):
            # This keeps what a subclass has added.
            clone = tensor._new_with_changes(clone, tensor.offset - start if size else 0)
            clone.events = []
        self.copy(clone, tensor)
        return clone

    def allocator(self, tensor: Any) -> Callable[[], tuple[Any, int]] | None:
        buffer = _buffer_of(tensor)
        if buffer.flags & _INHERITED_FLAGS or _extent(tensor) != (0, buffer.size):
            return None
        size, is_array = buffer.size, isinstance(tensor, Array)
        new_buffer = getattr(tensor, "allocator", None) or functools.partial(
            cl.Buffer, tensor.context, buffer.flags
        )

        def allocate() -> tuple[Any, int]:
            made = new_buffer(size)
            handle = made.int_ptr
            if is_array:
                made = tensor._new_with_changes(made, tensor.offset)
                made.events = []
            return made, handle

        return allocate

    def cloner_of_views(self, tensors: Sequence[Any]) -> Callable[[], list[Any]] | None:
        buffers = [_buffer_of(each) for each in tensors]
        parents = (each.associated_memobject for each in buffers if _region_of(each))
        whole = next(parents, buffers[0])
        finders = [_buffer_viewer(each, whole) for each in buffers]
        array = next((each for each in tensors if isinstance(each, Array)), whole)

        def clone() -> list[Any]:
            made = cl.Buffer(whole.context, cl.mem_flags.READ_WRITE, whole.size)
            event = cl.enqueue_copy(_queue_for(array), made, whole, byte_count=whole.size)
            clones = [find(made) for find in finders]
            for place, tensor in enumerate(tensors):
                if isinstance(tensor, Array):
                    clones[place] = tensor._new_with_changes(clones[place], tensor.offset)
                    clones[place].events = [event]
            return clones

        return clone

    def copy(self, to: Any, source: Any) -> None:
        (to_start, _), (start, size) = _extent(to), _extent(source)
        if not size:
            return
        event = cl.enqueue_copy(
            _queue_for(source),
            _buffer_of(to),
            _buffer_of(source),
            byte_count=size,
            src_offset=start,
            dst_offset=to_start,
            wait_for=getattr(source, "events", None),
        )
        if isinstance(to, Array):
            to.add_event(event)

    def can_adopt(self, like: Any) -> bool:
        if isinstance(like, Array):
            return type(like) is Array and _element_strides(like) is not None
        return True

    def adopt(self, tensor: _core.Tensor, like: Any) -> Any:
        buffer = cl.Buffer.from_int_ptr(tensor.data_ptr())
        if not isinstance(like, Array):
            return buffer if buffer.size == tensor.nbytes else buffer[: tensor.nbytes]
        place = like.context if like.queue is None else like.queue
        return Array(place, tensor.shape, like.dtype, allocator=like.allocator, data=buffer)

    def after_copies(self, device: _core.Device, values: list[Any]) -> None:
        _mark_replay(device, [], values)

    def viewer(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        find_buffer = _buffer_viewer(_buffer_of(view), base)
        if not isinstance(view, Array):
            is_part = find_buffer is not _buffer_of
            return find_buffer if is_part or view is _buffer_of(base) else None
        if type(view) is not Array:
            return None  # What the subclass has added cannot be made again.
        # The argument's offset is in the key, so the view's holds for every call.
        place = view.context if view.queue is None else view.queue
        shape, dtype, strides, offset = view.shape, view.dtype, view.strides, view.offset
        return lambda leaf: Array(
            place,
            shape,
            dtype,
            allocator=getattr(leaf, "allocator", None),
            data=find_buffer(leaf),
            offset=offset,
            strides=strides,
            events=getattr(leaf, "events", None),
        )


ADAPTER = OpenCL()
