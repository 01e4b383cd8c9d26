"""The Python side of a watched or recorded run."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core, _reasons
from .._adapters import lookup
from .._adapters.lookup import adapter_of, memory_of
from .._adapters.protocol import Adapter, Capture, Notes, Options, Place, Run
from .._reasons import Reason
from . import host_code
from .break_results import check_shared_results, has_shared_results
from .breaks import Break, next_place, refuse_if_handled, within_body
from .greenlets import SideStream
from .guards import user_code
from .guards.mentions import Mentions
from .guards.sets import GuardSets
from .identities import Identities, StrongReference
from .operands import Call, Sources
from .results import Arguments, RefusedError, plan_result
from .state import State
from .trims import WHOLE, Trim


class GraphWarning(UserWarning):
    """A call ran eagerly for a new reason, or check mode found a stale graph."""

    __module__ = "relaunch"

    reason = Reason.NONE


@dataclasses.dataclass
class _ObserverNotes:
    # A warm-up's new results, if `fill_outputs` will need their values.
    temporaries: list[Any] = dataclasses.field(default_factory=list)
    references: list[StrongReference] = dataclasses.field(default_factory=list)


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
        trim: Trim = WHOLE,
    ) -> None:
        self.name, self.function, self.names, self.options = name, function, names, options
        self._source = source  # It is the function, or the `forward` that a module would call.
        self.trim = trim
        self.shared = Notes()
        # The owner's method that sends its later calls through a router, if it can have one.
        self.route_calls: Callable[[], Callable[[], object] | None] = lambda: None
        self.router: Callable[..., Any] | None = None
        self.identities = Identities(cache)
        self.guard_sets = (
            None
            if options.guards is False
            else GuardSets(cache, not options.guards, options.has_key, options.outputs == "copy")
        )

    def __call__(self, *details: Any) -> Observer:
        return Observer(self, *details)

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
            place = user_code.users_line(observer.caller) or user_code.first_line(self._source)
        text = _reasons.note(Reason(reason), place or user_code.users_line())
        # The cache knows only that it saw a new key, and that may have been for a guard.
        is_for_a_new_key = reason in (Reason.SEALED, Reason.CACHE_FULL, Reason.ARGUMENTS_CHANGE)
        changes = self.guard_sets.changes() if self.guard_sets and is_for_a_new_key else None
        if changes:
            text = f". Of all that it reads, {changes.most_common(1)[0][0]} changed most{text}"
        return text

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
        self._run.route_calls = wrapped.route_calls()
        objects = [leaf for leaf, _, by_identity in leaves if by_identity]
        self._run.mentioned = lambda: Mentions(wrapped.function, objects).tensors
        self._arguments = Arguments([leaf for leaf, _, _ in leaves])
        count, keywords = len(given[0]), list(given[1])
        names = {
            id(leaf): wrapped.name_at(at, count, keywords) for leaf, at, _ in leaves if at >= 0
        }
        self._temporaries: list[Any] = []
        self._side_stream = SideStream(capture, adapter)
        wrapped.identities.sweep()
        for place, (leaf, _, by_identity) in enumerate(leaves):
            if by_identity and (reference := wrapped.identities.follow(leaf)):
                # If another object gets its address, guards tell whether a warm-up holds for it.
                if capture.recording or not wrapped.guard_sets:
                    self._run.notes.of(_ObserverNotes).references.append(reference)
            elif not by_identity and (memory := memory_of(leaf)):
                self._arguments.memory[place] = memory
        self._state = State(self._run, wrapped.guard_sets, self._arguments, names, wrapped.warn)
        self._state.pin_key([leaf for leaf, position, _ in leaves if position < 0])
        self._adapters = lookup.loaded()
        for each in self._adapters:
            each.prepare(self._run)
        if stand_ins := self._run.stand_ins:
            self._arguments.add_stand_ins(stand_ins)
            self._call = self._call.with_operands(lambda each: stand_ins.get(id(each), each))

    def _call_function(self, device: _core.Device) -> Any:
        function, args, kwargs = self._call
        if self._adapter:
            return self._adapter.call(device, function, args, kwargs)
        return function(*args, **kwargs)

    def _follow_function(self) -> Any:
        function, args, kwargs = self._call
        named = [(self._wrapped.name_at(at, len(args), ()), each) for at, each in enumerate(args)]
        call = functools.partial(self._call_function, self._run.capture.device)
        return self._state.follow(call, function, [*named, *kwargs.items()])

    def __call__(self) -> tuple[Any, object]:
        """Runs the function. Gives its value, and the plan by which a replay makes that value."""
        capture, notes = self._run.capture, self._run.notes.of(_ObserverNotes)
        with contextlib.ExitStack() as watches:
            watches.enter_context(self._side_stream)
            for each in self._adapters:
                watches.enter_context(each.watch(self._run))
            value = _core._call_noting_arrays(self._follow_function, host_code.numpy_api())
        check_shared_results(self._run)
        self._state.judge(value)
        if capture.refused:
            return value, None
        holders = self._state.holders_of_moving_tensors()
        notes.references = [each for each in notes.references if id(each.value) not in holders]
        try:
            is_typical = not has_shared_results(self._run.notes)
            result = plan_result(self._run, self._arguments, value, is_typical, self._state.found)
        except RefusedError as refusal:
            capture.refuse(*refusal.args, mild=refusal.is_mild)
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

    def put_back(self) -> None:
        self._state.put_back()

    def run_control(
        self, control: Callable[..., None], bodies: Sequence[Callable[[], object]], repeats: bool
    ) -> None:
        """Runs a loop or a branch, as `control(*bodies)` would. Each body is followed once."""
        run = self._run

        def followed(body: Callable[[], object], place: Place) -> None:
            if place not in run.unseen_bodies:
                body()
                return
            run.unseen_bodies.remove(place)
            with within_body(run, place):
                self._state.run_body(body, repeats)

        places = [next_place(run) for _ in bodies]
        run.unseen_bodies.update(places)
        given = (functools.partial(followed, *each) for each in zip(bodies, places, strict=True))
        self._state.run_control(functools.partial(control, *given))

    def run_break(self, name: str, call: Call) -> Any:
        frame = sys._getframe(1)

        def record() -> Any:
            added = Break(name, self._adapter, self._run, self._state.recheck, frame)
            sources = Sources(self._run.capture, self._arguments, self._state.pins)
            return added.record(self._run, sources, call)

        refuse_if_handled(self._run, name, sys._getframe(), self.caller)
        arguments = [*call.args, *call.kwargs.values()]
        return self._state.run_break(name, call.function, arguments, record)
