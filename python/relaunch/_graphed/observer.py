"""The Python side of a watched or recorded run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _core
from .._adapters import protocol
from .._adapters.lookup import library_of, memory_of
from .._adapters.protocol import OUTSIDE, TEMPORARY, Capture, Framework, Run
from . import host_code
from .breaks import Break, Call
from .results import Arguments, RefusedError, plan_result
from .state import Snapshot
from .trees import TooLargeError, flatten


class GraphWarning(UserWarning):
    """A call ran eagerly for a new reason, or check mode found a stale graph."""

    __module__ = "relaunch"


class Site:
    """What the runs of one graphed function share. The C side calls it to begin each."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        names: Sequence[str],
        cache: _core.Cache,
        options: Mapping[str, Any],
    ) -> None:
        self.name, self.function, self.names, self.options = name, function, names, options
        self.shared: dict[str, Any] = {}
        self._cache = cache
        self._mortals: dict[int, weakref.ref[Any]] = {}

    def __call__(self, *details: Any) -> Observer:
        return Observer(self, *details)

    def forget_with(self, value: object) -> bool:
        """Has the keys that name `value` go when it does; false if its end cannot be known."""
        if id(value) not in self._mortals:
            on_death = functools.partial(Site._forget, weakref.ref(self), id(value))
            try:
                self._mortals[id(value)] = weakref.ref(value, on_death)
            except TypeError:
                return False
        return True

    @staticmethod
    def _forget(site: weakref.ref[Site], identity: int, _: object) -> None:
        if self := site():
            del self._mortals[identity]
            self._cache.forget(identity)

    def warn(self, reason: str) -> None:
        frame: types.FrameType | None = sys._getframe()
        level, package = 1, os.path.dirname(os.path.dirname(__file__)) + os.sep
        while frame and frame.f_code.co_filename.startswith(package):
            frame, level = frame.f_back, level + 1
        warnings.warn(f"{self.name}: {reason}", GraphWarning, stacklevel=level)


class Observer:
    def __init__(
        self,
        site: Site,
        capture: Capture,
        framework: Framework | None,
        values: list[Any] | None,
        given: tuple[tuple[Any, ...], dict[str, Any]],
        leaves: list[tuple[Any, str, bool]],
        last_notes: dict[str, Any] | None,
        notes: dict[str, Any],
    ) -> None:
        self._site, self._framework = site, framework
        self._call = Call(site.function, *given)
        self._run = Run(capture, site.options, site.shared, last_notes or {}, notes, values or ())
        self._arguments = Arguments([leaf for leaf, _, _ in leaves])
        self._names = {id(leaf): name for leaf, name, _ in leaves if name}
        self._temporaries: list[Any] = []
        for place, (leaf, name, by_identity) in enumerate(leaves):
            if by_identity and not site.forget_with(leaf):
                capture.hold(leaf)
            elif not by_identity and (memory := memory_of(leaf)):
                self._arguments.memory[place] = memory
                capture.argument(memory.begin, memory.end, memory.on_host, name or "key=")
                host_code.hook_argument(leaf)
        self._frameworks = protocol.loaded()
        for each in self._frameworks:
            each.prepare(self._run)
        self._snapshot = Snapshot(self._roots())
        if capture.recording and capture.device.type == "cuda":
            self._hold_reachable_tensors()

    def _hold_reachable_tensors(self) -> None:
        """A launcher such as Triton's takes a tensor's address unseen."""
        capture, held = self._run.capture, []
        for tensor in self._snapshot.tensors:
            memory = memory_of(tensor)
            if memory and not memory.on_host and capture.classify(*memory[:2]) == OUTSIDE:
                with contextlib.suppress(TypeError, ValueError, BufferError, RuntimeError):
                    held.append(_core.from_dlpack(tensor))
        capture.hold(held)

    def _roots(self) -> list[tuple[str, object]]:
        function, args, kwargs = self._call
        names = self._site.names
        roots = [
            (names[place] if place < len(names) else f"args[{place - len(names)}]", value)
            for place, value in enumerate(args)
        ]
        owner = function.__self__ if inspect.ismethod(function) else function
        return [*roots, *kwargs.items(), ("self", owner)]

    def _call_function(self) -> Any:
        function, args, kwargs = self._call
        if self._framework:
            return self._framework.call(self._run.capture.device, function, args, kwargs)
        return function(*args, **kwargs)

    def _check_state(self, *, in_break: bool = False) -> None:
        capture = self._run.capture
        # A warm-up may set up what later runs use, and a break runs on every call.
        change = self._snapshot.look_again(
            counters=not in_break, anything=capture.recording and not in_break
        )
        if change:
            capture.refuse(change)

    def _take_back_stored_tensors(self) -> None:
        """A recording that stored tensors will never run, so the next run must not read them.

        Other changes stay: they may be another thread's.
        """
        classify, changed_before = (
            self._run.capture.classify,
            self._run.last_notes.get("changed", ()),
        )
        for change in reversed(self._snapshot.changes):
            with contextlib.suppress(TooLargeError, LookupError, AttributeError):
                stored = filter(None, map(memory_of, flatten(change.new, lambda _: False).leaves))
                if any(
                    change.place in changed_before or classify(each.begin, each.end) >= TEMPORARY
                    for each in stored
                ):
                    change.undo()

    def __call__(self) -> tuple[Any, object]:
        """The function's value, and the plan that makes the caller's."""
        capture = self._run.capture
        numpy_api = host_code.hook_loaded_libraries()
        try:
            with contextlib.ExitStack() as watches:
                for each in self._frameworks:
                    watches.enter_context(each.watch(self._run))
                value = _core._call_hooked(self._call_function, numpy_api)
        finally:
            self._check_state()
            self._run.notes["changed"] = {change.place for change in self._snapshot.changes}
            if not capture.running:
                self._take_back_stored_tensors()
        if capture.refused:
            return value, None
        try:
            result = plan_result(self._run, self._arguments, value)
        except RefusedError as refusal:
            capture.refuse(str(refusal))
            return value, None
        self._temporaries = result.temporaries
        if self._site.options["fills_outputs"] and not capture.recording:
            self._run.notes["temporaries"] = result.temporaries
        return value, result.plan if capture.recording or result.copies_outside else None

    def fill_outputs(self) -> None:
        """Gives a recording that has not run the values that the warm-up has just made."""
        computed = self._run.last_notes["temporaries"]
        for output, value in zip(self._temporaries, computed, strict=False):
            library_of(output).copy(output, value)

    def touched(self, what: str | None, target: Any, args: object, kwargs: Any) -> None:
        host_code.judge(self._run.capture, self._names, what, target, args, kwargs)

    def run_break(self, name: str, call: Call) -> Any:
        self._check_state()
        result = Break(name, self._framework, self._run).record(self._run, self._arguments, call)
        self._check_state(in_break=True)
        return result
