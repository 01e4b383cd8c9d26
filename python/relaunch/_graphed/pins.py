"""Finds what has to stay in a call's key, because a replay could not be given another.

That is the address of a tensor whose identity or memory the function looks at, and the value of a
dynamic scalar that reaches code which we cannot follow.
"""

from __future__ import annotations

import gc
import types
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from .. import _core
from .._adapters.lookup import memory_of
from .._adapters.protocol import Capture
from .dynamic import RECORDED_UFUNCS
from .guards import values
from .guards.calls import CACHED_FUNCTION, NativeCall
from .guards.classes import is_a
from .guards.libraries import names
from .guards.probes import LOCATING
from .guards.tree import Tree

_IDENTIFYING = names("hash id proxy ref ReferenceType __hash__")
# These only store a placeholder, or else ask it for what they need.
_TAKING_PLACEHOLDERS = names(
    "builtins collections functools itertools math operator pyopencl relaunch types _collections "
    "_functools _operator"
)
# We see what these do with a tensor, through their adapters or as host code.
_FOLLOWED = names("numpy pyopencl relaunch scipy torch")
_MAX_OBJECTS = 1 << 12


class Pins:
    def __init__(self, capture: Capture, tree: Tree, arguments: Container[object]) -> None:
        self._capture, self._tree, self._arguments = capture, tree, arguments
        self._placeholders: list[Any] = []

    def follow(self, arguments: Iterable[object]) -> None:
        self._placeholders = [each for each in arguments if type(each) in values.PLACEHOLDERS]

    def tensor(self, value: object) -> None:
        if values.category(value) is values.Category.TENSOR and (memory := memory_of(value)):
            self._capture.pin(memory.begin, memory.end)

    def all_tensors(self) -> None:
        self._capture.pin(0, (1 << 64) - 1)

    def _reached(self, given: Iterable[object]) -> Iterator[Any]:
        """These values, and what they hold by way of the arguments or of what the run has made."""
        waiting = {id(each): each for each in given}
        found = list(waiting.values())
        for value in found:
            if len(found) > _MAX_OBJECTS:
                self.all_tensors()
                yield from self._placeholders
                return
            yield value
            for part in self._parts(value):
                if id(part) not in waiting:
                    waiting[id(part)] = part
                    found.append(part)

    def _parts(self, value: Any) -> Sequence[object]:
        read, cls = self._tree.known.get(id(value)), type(value)
        is_outside = read and (not read.in_key or value in self._arguments)
        if is_outside or cls in values.ATOMS or is_a(value, (type, types.ModuleType)):
            return ()
        if cls is types.FunctionType:
            return value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__
        if values.category_of(cls) is values.Category.TENSOR or is_a(value, _core.Dispatcher):
            return ()
        return [each for each in gc.get_referents(value) if not _is_globals(each)]

    def kept(self, given: Iterable[object], what: str) -> None:
        """`what` keeps these very objects, and will not find those of a later call."""
        for value in self._reached(given):
            self.tensor(_core._look(value, what))

    def attribute(self, owner: object) -> None:
        if self._capture.active:
            self.tensor(owner)

    def call(self, call: NativeCall) -> None:
        capture, args = self._capture, call.args
        if not capture.active or capture.refused:
            return
        if self._placeholders:
            self._show_numbers(call)
        is_named = call.name == "getattr" and len(args) > 1 and type(args[1]) is str
        if call.is_standard and (call.name in _IDENTIFYING or (is_named and args[1] in LOCATING)):
            self.tensor(args[0] if args else call.receiver)
        # An OpenCL handle leads only to its own buffer, and the layer sees where it is used.
        has_addresses = capture.on_host or capture.captured_by_driver
        is_foreign = not call.is_standard and call.package not in _FOLLOWED
        if type(call.callee) is CACHED_FUNCTION or (is_foreign and has_addresses):
            for value in self._reached([call.receiver, *args]):
                self.tensor(value)

    def _show_numbers(self, call: NativeCall) -> None:
        """Native code may take nothing but a real number, so a placeholder turns into one."""
        given: Iterable[object] = call.args
        if call.callee is not type:
            is_recorded = call.package == "numpy" and call.name in RECORDED_UFUNCS
            # A launcher takes the placeholder itself, for a pointer to its value.
            if (
                is_recorded
                or call.package in _TAKING_PLACEHOLDERS
                or self._capture.captured_by_driver
            ):
                return
            given = list(self._reached(given))
        for value in given:
            _core._look(value, f"{call.name}()", True)


def _is_globals(value: object) -> bool:
    return type(value) is dict and "__builtins__" in value
