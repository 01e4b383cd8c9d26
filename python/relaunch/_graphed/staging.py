"""Passes arguments through buffers that the cache owns, so that fresh tensors still replay.

A kernel's writes cannot all be seen, so each argument is copied in, and afterwards back.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._adapters.lookup import adapter_of
from .._adapters.protocol import Adapter, Notes
from .buckets import Buckets, Pad
from .staging_arguments import Arguments, Place, leaves_of, positions_of
from .staging_buffers import Buffers, Layout, Slot

__all__ = ["Pad", "Staging"]

Bypass = Callable[[str, Sequence[Any], Mapping[str, Any]], Any]

_MAX_PLANS = 4096  # a plan is made again over the same addresses, so forgetting it costs no graph
_PER_THREAD_STREAM = 2  # CUDA's handle, which names another stream on each thread


class _UnstagedError(Exception):
    """The call runs eagerly on the caller's own arguments, for this reason."""


class _Plan(NamedTuple):
    """What is the same for all calls whose copied tensors have the same layouts."""

    device: _core.Device
    framework: Adapter | None  # that of any of them that has one
    owned: list[int]  # which those are
    slots: list[Slot]
    tensors: list[Any]  # the slots', which the function gets
    real: dict[str, int]
    padded: dict[str, int]


def _layout(place: Place, value: object) -> Layout:
    try:
        found = _core._describe(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        why = str(error).partition("\n")[0]
        raise _UnstagedError(f"argument '{place[0]}' cannot be copied: {why}") from None
    if found is None:
        raise TypeError(
            f"argument '{place[0]}' is copied, so it must be a tensor with DLPack, or a list, "
            f"tuple or dict of them, not {type(value).__name__}"
        )
    if not adapter_of(value).can_adopt(value):
        raise _UnstagedError(
            f"argument '{place[0]}' is a {type(value).__name__}, which cannot be copied"
        )
    return Layout(found[0], *found[2:])


class Staging:
    """The calls of one function take turns with its buffers, on any threads and streams."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        copy: Iterable[str],
        buckets: Mapping[str, Iterable[int]] | None,
        pad: Mapping[str, Pad] | None,
        trim: Mapping[int, str] | None,
        reserve: Callable[[int], bool],
        shared: Notes,
    ) -> None:
        """`reserve` asks the budget for so many bytes in all, and `shared` is the runs'."""
        self._buckets = Buckets(buckets or {}, pad or {}, trim or {})
        self._pad = dict(pad or {})
        copied = [copy] if isinstance(copy, str) else list(copy or ())
        self._positions = positions_of(function, [*copied, *self._pad])
        self._buffers = Buffers(reserve)
        self._plans: dict[object, _Plan] = {}
        self._shared = shared
        self._lock = threading.RLock()
        self._user: int | None = None  # the thread whose call is using the buffers
        # For each device, the last stream to use its buffers, and the end of that use.
        self._last: dict[_core.Device, tuple[int, _core.Event]] = {}
        _stagings.add(self)

    def bucket_for(self, /, **sizes: int) -> int | dict[str, int]:
        return self._buckets.bucket_for(sizes)

    def clear(self, clear_graphs: Callable[[], None]) -> None:
        """No call comes between the end of the graphs and that of the buffers they use."""
        with self._lock:
            if self._user is not None:
                raise RuntimeError("a function's buffers cannot be cleared during its own call")
            clear_graphs()
            for device, (stream, event) in self._last.items():
                with _core.use_raw_stream(device, 0):
                    (event if stream else event.record()).synchronize()
            self._last.clear()
            self._plans.clear()
            self._buffers.clear()

    def call(
        self,
        run: Callable[..., Any],
        bypass: Bypass,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        given = Arguments(self._positions, args, kwargs)
        if not given.values:
            return run(*args, **kwargs)
        key = _core._layouts(given.values), *given.places
        with self._lock:
            try:
                plan = self._plans.get(key) or self._new_plan(key, given)
                stream = self._admit(plan, given)
            except _UnstagedError as error:
                reason = str(error)
            else:
                if stream == _core.get_raw_stream(plan.device):
                    return self._run(run, plan, given, stream)
                with _core.use_raw_stream(plan.device, stream):
                    return self._run(run, plan, given, stream)
        return bypass(reason, args, kwargs)

    def _new_plan(self, key: object, given: Arguments) -> _Plan:
        layouts = list(map(_layout, given.places, given.values))
        device = layouts[0].device
        for (name, _), layout in zip(given.places, layouts, strict=True):
            if layout.device != device:
                raise _UnstagedError(
                    f"argument '{name}' is on {layout.device}, and another copied one on {device}"
                )
        real = self._sizes(given.places, layouts)
        padded = self._buckets.pad(real)
        if isinstance(padded, str):
            raise _UnstagedError(padded)
        libraries = list(map(adapter_of, given.values))
        framework = next((each for each in libraries if each.launches_work), None)
        owned = [index for index, each in enumerate(libraries) if each is framework]
        plan = _Plan(device, framework, owned, [], [], real, padded)
        self._admit(plan, given)  # no memory is taken for a call that cannot use it
        for place, value, layout in zip(given.places, given.values, layouts, strict=True):
            plan.slots.append(self._slot(place, value, layout, padded))
            plan.tensors.append(plan.slots[-1].tensor)
        if len(self._plans) == _MAX_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def _sizes(self, places: Sequence[Place], layouts: Sequence[Layout]) -> dict[str, int]:
        real: dict[str, int] = {}
        first: dict[str, str] = {}
        for (name, _), layout in zip(places, layouts, strict=True):
            axes = self._pad[name]._axes(name, len(layout.shape)) if name in self._pad else {}
            for axis, bucket in axes.items():
                first.setdefault(bucket, name)
                if real.setdefault(bucket, layout.shape[axis]) != layout.shape[axis]:
                    raise ValueError(
                        f"'{bucket}' is {real[bucket]} in argument '{first[bucket]}', and "
                        f"{layout.shape[axis]} in argument '{name}'"
                    )
        return real

    def _slot(self, place: Place, value: Any, layout: Layout, padded: Mapping[str, int]) -> Slot:
        shape = list(layout.shape)
        if pad := self._pad.get(place[0]):
            for axis, bucket in pad.dimensions.items():
                shape[axis] = padded[bucket]
        slot = self._buffers.slot(place, value, layout, tuple(shape), pad)
        if slot is None:
            raise _UnstagedError(f"over budget: a copy of '{place[0]}' does not fit in max_bytes")
        return slot

    def _admit(self, plan: _Plan, given: Arguments) -> int:
        """The call's stream, if copies of its arguments will do for them."""
        values, device, framework = given.values, plan.device, plan.framework
        # A write to one of two tensors that overlap would not show in the other.
        for index in _core._overlaps(values, (given.args, given.kwargs), 1):
            raise _UnstagedError(
                f"argument '{given.places[index][0]}' is copied, and shares memory with another"
            )
        stream = _core.get_raw_stream(device)
        if framework:
            entered = framework.enter(device, [values[index] for index in plan.owned])
            if isinstance(entered, str):
                raise _UnstagedError(entered)
            stream = entered[1] if entered else stream
            for index in self._written_directly(plan, values):
                raise _UnstagedError(
                    f"argument '{given.places[index][0]}' is copied, and the function also writes "
                    "to its memory directly: pass a clone"
                )
        with _core.use_raw_stream(device, stream):
            if self._user is not None or _core._capturing(device):
                raise _UnstagedError("the function was called from inside itself, or a capture")
        return stream

    def _written_directly(self, plan: _Plan, values: Sequence[Any]) -> list[int]:
        framework = plan.framework
        if not framework:
            return []
        return [i for i in plan.owned if framework.is_written(self._shared, values[i])]

    def _take_turn(self, device: _core.Device, stream: int) -> _core.Event:
        last_stream, event = self._last.get(device) or (None, _core.Event(device))
        if last_stream != stream or stream == _PER_THREAD_STREAM:
            if last_stream == 0:  # the default stream never ends, so its mark could wait until now
                with _core.use_raw_stream(device, 0):
                    event.record()
            event.wait()
            self._last[device] = stream, event
        return event

    def _run(self, run: Callable[..., Any], plan: _Plan, given: Arguments, stream: int) -> Any:
        values = given.values
        event = self._take_turn(plan.device, stream)
        loaded: list[bytes | None] = []
        overwritten: list[int] = []
        try:
            self._user = threading.get_ident()
            loaded = list(map(Slot.load, plan.slots, values))
            given.replace(plan.tensors)
            result = run(*given.args, **given.kwargs)
            given.check_unchanged()
            if result is None or hasattr(result, "__dlpack__"):
                return self._deliver(plan, values, result, overwritten)
            leaves, _, build = leaves_of(result)
            distinct = {id(leaf): leaf for leaf in leaves}
            made = {
                i: self._deliver(plan, values, leaf, overwritten) for i, leaf in distinct.items()
            }
            if all(made[identity] is leaf for identity, leaf in distinct.items()):
                return result
            return build(made[id(leaf)] for leaf in leaves)
        finally:
            self._user = None
            try:
                overwritten += self._written_directly(plan, values)
                for index, contents in enumerate(loaded):
                    if index not in overwritten:
                        plan.slots[index].store(values[index], contents)
            finally:
                if stream:
                    event.record()

    def _deliver(self, plan: _Plan, values: list[Any], leaf: Any, overwritten: list[int]) -> Any:
        """A part of the result as the caller gets it, with nothing of the buffers."""
        if not hasattr(leaf, "shape"):
            return leaf
        for index in _core._overlaps(plan.tensors + values, leaf, 0):
            if index >= len(values):
                # With outputs="reuse", the last call's result has come back as an argument.
                overwritten.append(index - len(values))
            elif leaf is plan.tensors[index]:
                return values[index]
            else:
                leaf = adapter_of(leaf).clone(leaf)
        return self._buckets.trim(leaf, plan.real, plan.padded) if self._buckets.trimmed else leaf

    @staticmethod
    def _after_fork() -> None:
        """A thread that had its turn is gone, and so are the streams."""
        for self in _stagings:
            if self._user != threading.get_ident():
                self._lock, self._user = threading.RLock(), None
            self._last.clear()


_stagings: weakref.WeakSet[Staging] = weakref.WeakSet()
os.register_at_fork(after_in_child=Staging._after_fork)
