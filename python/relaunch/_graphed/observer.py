"""The Python side of a watched or recorded run."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core, _reasons
from .._adapters import lookup
from .._adapters.lookup import adapter_of, memory_of
from .._adapters.protocol import OUTSIDE, TEMPORARY, Adapter, Capture, Notes, Options, Run
from .._reasons import Reason
from . import host_code
from .breaks import Break, Call
from .results import Arguments, RefusedError, plan_result
from .state import Snapshot
from .trees import TooLargeError, flatten


class GraphWarning(UserWarning):
    """A call ran eagerly for a new reason, or check mode found a stale graph."""

    __module__ = "relaunch"

    reason = Reason.NONE


@dataclasses.dataclass
class _ObserverNotes:
    # The attributes and items that the run changed.
    changed: set[tuple[int, object]] = dataclasses.field(default_factory=set)
    # A warm-up's new results, if `fill_outputs` will need their values.
    temporaries: list[Any] = dataclasses.field(default_factory=list)


class WrappedFunction:
    """What the runs of one graphed function share. The extension calls it to begin each run."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        source: Callable[..., Any],
        names: Sequence[str],
        cache: _core.Cache,
        options: Options,
    ) -> None:
        self.name, self.function, self.names, self.options = name, function, names, options
        self._source = source  # It is the function, or the `forward` that a module would call.
        self.shared = Notes()
        self._cache = cache
        self._weak_references: dict[int, weakref.ref[Any]] = {}

    def __call__(self, *details: Any) -> Observer:
        return Observer(self, *details)

    def forget_with(self, value: object) -> bool:
        """Forgets the keys that name `value` when it dies. False if it has no weak references."""
        if id(value) not in self._weak_references:
            on_death = functools.partial(WrappedFunction._forget, weakref.ref(self), id(value))
            try:
                self._weak_references[id(value)] = weakref.ref(value, on_death)
            except TypeError:
                return False
        return True

    @staticmethod
    def _forget(wrapped: weakref.ref[WrappedFunction], identity: int, _: object) -> None:
        if self := wrapped():
            del self._weak_references[identity]
            self._cache.forget(identity)

    def name_at(self, position: int, count: int, keywords: Sequence[str]) -> str:
        """The name of an argument of a call that has `count` by position, and then the keywords."""
        if position >= count:
            return keywords[position - count]
        names = self.names
        return names[position] if position < len(names) else f"args[{position - len(names)}]"

    def has_no_key(
        self, error: str, position: int, count: int, keywords: Sequence[str] | None
    ) -> str:
        which = "the value of key="
        if position >= 0:
            which = f"'{self.name_at(position, count, keywords or ())}'"
        # PyTorch's errors go on with a C++ stack.
        return f"an argument has no key: {which}: " + error.partition("\n")[0]

    def note(self, reason: int, observer: Observer | None, place: str | None) -> str:
        """Says what to do about a refusal, and where it arose.

        That is the line in the function, while it runs. It is the function's first line if a run
        is found wanting after it has ended, and otherwise it is the line of the call.
        """
        if observer and not place:
            place = _reasons.users_line(observer.caller) or _reasons.first_line(self._source)
        return _reasons.note(Reason(reason), place or _reasons.users_line())

    def warn(self, reason: int, text: str) -> None:
        frame: types.FrameType | None = sys._getframe()
        level, package = 1, os.path.dirname(os.path.dirname(__file__)) + os.sep
        while frame and frame.f_code.co_filename.startswith(package):
            frame, level = frame.f_back, level + 1
        warning = GraphWarning(f"{self.name}: {text}")
        warning.reason = Reason(reason)
        warnings.warn(warning, stacklevel=level)


class Observer:
    """Watches one warm-up or recording, and refuses it if a replay would get something wrong."""

    def __init__(
        self,
        wrapped: WrappedFunction,
        capture: Capture,
        adapter: Adapter | None,
        values: list[Any] | None,
        given: tuple[tuple[Any, ...], dict[str, Any]],
        leaves: list[tuple[Any, int, bool]],
        last_notes: dict[type, Any] | None,
        notes: dict[type, Any],
    ) -> None:
        self._wrapped, self._adapter = wrapped, adapter
        self._call = Call(wrapped.function, *given)
        # The frame that made the call comes before this one and that of `wrapped`.
        self.caller = sys._getframe(1).f_back
        self._run = Run(
            capture, wrapped.options, wrapped.shared, Notes(last_notes), Notes(notes), values or ()
        )
        self._arguments = Arguments([leaf for leaf, _, _ in leaves])
        count, keywords = len(given[0]), list(given[1])
        self._names = {
            id(leaf): wrapped.name_at(at, count, keywords) for leaf, at, _ in leaves if at >= 0
        }
        self._temporaries: list[Any] = []
        for place, (leaf, _, by_identity) in enumerate(leaves):
            if by_identity and not wrapped.forget_with(leaf):
                capture.hold(leaf)
            elif not by_identity and (memory := memory_of(leaf)):
                self._arguments.memory[place] = memory
                host_code.hook_argument(leaf)
        self._adapters = lookup.loaded()
        for each in self._adapters:
            each.prepare(self._run)
        self._snapshot = Snapshot(self._roots())
        if capture.recording and capture.captured_by_driver:
            self._hold_reachable_tensors()

    def _hold_reachable_tensors(self) -> None:
        """A launcher such as Triton's takes a tensor's address without telling us."""
        capture, held = self._run.capture, []
        for tensor in self._snapshot.tensors:
            memory = memory_of(tensor)
            if memory and not memory.on_host and capture.classify(*memory[:2]) == OUTSIDE:
                with contextlib.suppress(TypeError, ValueError, BufferError, RuntimeError):
                    held.append(_core.from_dlpack(tensor))
        capture.hold(held)

    def _roots(self) -> list[tuple[str, object]]:
        function, args, kwargs = self._call
        roots = [(self._wrapped.name_at(at, len(args), ()), value) for at, value in enumerate(args)]
        owner = function.__self__ if inspect.ismethod(function) else function
        return [*roots, *kwargs.items(), ("self", owner)]

    def _call_function(self) -> Any:
        function, args, kwargs = self._call
        if self._adapter:
            return self._adapter.call(self._run.capture.device, function, args, kwargs)
        return function(*args, **kwargs)

    def _check_state(self, *, in_break: bool = False) -> None:
        capture = self._run.capture
        # A warm-up may set up what later runs use, and a break runs on every call.
        change = self._snapshot.look_again(
            counters=not in_break, anything=capture.recording and not in_break
        )
        if change:
            capture.refuse(Reason.STATE_CHANGED, change)

    def _take_back_stored_tensors(self) -> None:
        """Undoes the stores of tensors by a recording that will never run to fill them.

        Other changes stay, because another thread may have made them.
        """
        classify = self._run.capture.classify
        changed_before = self._run.last_notes.of(_ObserverNotes).changed
        for change in reversed(self._snapshot.changes):
            with contextlib.suppress(TooLargeError, LookupError, AttributeError):
                stored = filter(None, map(memory_of, flatten(change.new, lambda _: False).leaves))
                if any(
                    change.place in changed_before or classify(each.begin, each.end) >= TEMPORARY
                    for each in stored
                ):
                    change.undo()

    def __call__(self) -> tuple[Any, object]:
        """Runs the function. Gives its value, and the plan by which a replay makes that value."""
        capture, notes = self._run.capture, self._run.notes.of(_ObserverNotes)
        numpy_api = host_code.hook_loaded_libraries()
        try:
            with contextlib.ExitStack() as watches:
                for each in self._adapters:
                    watches.enter_context(each.watch(self._run))
                value = _core._call_hooked(self._call_function, numpy_api)
        finally:
            self._check_state()
            notes.changed = {change.place for change in self._snapshot.changes}
            if not capture.running:
                self._take_back_stored_tensors()
        if capture.refused:
            return value, None
        try:
            result = plan_result(self._run, self._arguments, value)
        except RefusedError as refusal:
            capture.refuse(*refusal.args)
            return value, None
        self._temporaries = result.temporaries
        if self._wrapped.options.fills_outputs and not capture.recording:
            notes.temporaries = result.temporaries
        return value, result.plan if capture.recording or result.copies_outside else None

    def fill_outputs(self) -> None:
        """Gives a recording that has not run the values that the warm-up has just made."""
        computed = self._run.last_notes.of(_ObserverNotes).temporaries
        for output, value in zip(self._temporaries, computed, strict=False):
            adapter_of(output).copy(output, value)

    def touched(self, what: str | None, target: Any, args: object, kwargs: Any) -> None:
        host_code.judge(self._run.capture, self._names, what, target, args, kwargs)

    def run_break(self, name: str, call: Call) -> Any:
        self._check_state()
        result = Break(name, self._adapter, self._run).record(self._run, self._arguments, call)
        self._check_state(in_break=True)
        return result
