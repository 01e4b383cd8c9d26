"""Finds a graph break's operands again in a replay, which has arguments of its own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._adapters.lookup import memory_of
from .._adapters.protocol import ARGUMENT, Capture
from .pins import Pins
from .results import Arguments, Source, constant, dynamic_source
from .trees import MAX_DEPTH, Join, split


class Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def with_operands(self, change: Callable[[Any], Any]) -> Call:
        kwargs = {name: change(value) for name, value in self.kwargs.items()}
        return Call(self.function, tuple(map(change, self.args)), kwargs)

    def operands(self) -> Iterator[tuple[int, Any]]:
        """The arguments by position, and the tensors directly in those that are lists or tuples."""
        for position, value in enumerate((*self.args, *self.kwargs.values()), 1):
            yield position, value
            if type(value) in (list, tuple):
                yield from ((position, item) for item in value if hasattr(item, "shape"))


class Sources:
    """Works out how a later call finds values again, where they come from its own arguments."""

    def __init__(self, capture: Capture, arguments: Arguments, pins: Pins) -> None:
        self._capture, self._arguments, self._pins = capture, arguments, pins
        self._unchanged: list[object] = []  # Every replay gets these very objects.
        self._known: dict[int, tuple[object, Source | None]] = {}  # By the id of each value.

    def of_call(self, call: object) -> Source:
        source = self._find(call, 0)
        self._pins.kept(self._unchanged, "a graph break that it is not passed to")
        if self._capture.captured_by_driver:
            self._pins.all_tensors()  # The break would not see the copies that the graph uses.
        return (lambda leaves: source(_Leaves(leaves))) if source else constant(call)

    def _find(self, value: object, depth: int) -> Source | None:
        if id(value) not in self._known:
            # A value that holds itself cannot be made again, so inside itself it stays as it is.
            self._known[id(value)] = value, None
            self._known[id(value)] = value, self._work_out(value, depth)
        return self._known[id(value)][1]

    def _work_out(self, value: object, depth: int) -> Source | None:
        if value in self._arguments:
            return operator.itemgetter(self._arguments.places[id(value)])
        if parts := split(value) if depth < MAX_DEPTH else None:
            _, items, join = parts
            found = [self._find(item, depth + 1) for item in items]
            sources = [each or constant(item) for each, item in zip(found, items, strict=True)]
            return _once_per_call(join, sources) if any(found) else None
        source, memory = dynamic_source(value), memory_of(value)
        if memory and self._capture.classify(memory.begin, memory.end) == ARGUMENT:
            source = (self._arguments.viewer(value, memory) or (None,))[0]
        if not source:
            self._unchanged.append(value)
        return source


class _Leaves(list[Any]):
    """A call's leaves, with the containers that have been made from them so far."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        super().__init__(leaves)
        self.made: dict[int, Any] = {}


def _once_per_call(join: Join, sources: list[Source]) -> Source:
    def make(leaves: Any) -> Any:
        if id(sources) not in leaves.made:
            leaves.made[id(sources)] = join([each(leaves) for each in sources])
        return leaves.made[id(sources)]

    return make
