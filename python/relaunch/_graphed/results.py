"""Plans how a replay makes its result from its own arguments and the graph's buffers."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._adapters.lookup import adapter_of, can_clone, memory_of
from .._adapters.protocol import ARGUMENT, OUTSIDE, UNUSED, Memory, Run
from .._reasons import Reason
from .trees import TooLargeError, flatten

# A source makes a value from the leaves of a call's key, which are its tensors and its objects.
Source = Callable[[Sequence[Any]], Any]


class RefusedError(Exception):
    """The call cannot be replayed. The arguments are a Reason and its text."""


def constant(value: object) -> Source:
    return lambda _: value


class Arguments:
    """The leaves of the key of the call that is being watched."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves
        self.places = {id(leaf): place for place, leaf in enumerate(leaves)}
        self.memory: dict[int, Memory] = {}

    def __contains__(self, value: object) -> bool:
        return id(value) in self.places

    def viewer(self, view: object, memory: Memory) -> Source | None:
        """A source that makes `view` again, from the argument whose memory it is part of."""
        for place, base in self.memory.items():
            inside = base.begin <= memory.begin and memory.end <= base.end
            if inside and (make := adapter_of(view).viewer(view, self.leaves[place])):
                return _of_leaf(make, place)
        return None


def _of_leaf(make: Callable[[Any], Any], place: int) -> Source:
    return lambda leaves: make(leaves[place])


def _preceded(first: Source, make: Source) -> Source:
    def both(leaves: Sequence[Any]) -> Any:
        first(leaves)
        return make(leaves)

    return both


def _is_number(value: object) -> bool:
    return isinstance(value, (numbers.Number, getattr(sys.modules.get("numpy"), "generic", int)))


class _Part(NamedTuple):
    """One leaf of a result. Two runs agree on it if they share any of its marks."""

    value: object  # It is kept alive, so that no other object can take its id or its address.
    marks: tuple[object, ...]
    source: Source | None = None  # If there is none, every replay returns the value itself.
    copies_outside: bool = False
    is_temporary: bool = False


def _tensor_part(run: Run, arguments: Arguments, tensor: object, memory: Memory) -> _Part:
    kind = run.capture.classify(memory.begin, memory.end)
    if kind == ARGUMENT:
        if source := arguments.viewer(tensor, memory):
            return _Part(None, (memory,), source)
        raise RefusedError(
            Reason.RESULT, f"the result is a {type(tensor).__name__} that views an argument"
        )
    is_empty = memory.begin == memory.end
    if kind == UNUSED and memory.on_host and not is_empty:
        raise RefusedError(
            Reason.HOST_CODE,
            "host code made the result, and only kernels are replayed: start from an empty "
            "tensor, and fill it with a kernel",
        )
    is_temporary = kind != OUTSIDE or is_empty
    marks = (memory, ("temporary", memory.layout)) if is_temporary else (memory,)
    # A copy on the host would not wait for the device's work.
    unordered = memory.on_host and not run.capture.on_host
    if run.options.outputs == "reuse" or unordered:
        return _Part(tensor, marks, None, False, is_temporary)
    if not can_clone(tensor):
        raise RefusedError(
            Reason.RESULT, f"a {type(tensor).__name__} cannot be copied: try outputs='reuse'"
        )
    clone = adapter_of(tensor).clone
    return _Part(tensor, marks, lambda _: clone(tensor), not is_temporary, is_temporary)


def _part(run: Run, arguments: Arguments, value: object) -> _Part:
    if value in arguments:
        place = arguments.places[id(value)]
        return _Part(None, (place,), operator.itemgetter(place))
    if memory := memory_of(value):
        return _tensor_part(run, arguments, value, memory)
    if _is_number(value) and not all(
        adapter_of(arguments.leaves[place]).shows_host_reads
        for place, each in arguments.memory.items()
        if each.on_host
    ):
        raise RefusedError(
            Reason.HOST_CODE, "host code made a number in the result, perhaps from a tensor"
        )
    if _is_number(value) or isinstance(value, (str, bytes)):
        return _Part(value, ((type(value), value),))
    return _Part(value, (("object", id(value)),))


class _ResultNotes(NamedTuple):
    form: list[object]
    parts: list[tuple[object, tuple[object, ...]]]  # Each is a part's value and its marks.


def _compare(run: Run, form: list[object], parts: list[_Part]) -> None:
    """Refuses a result that differs from the one of the key's last watched run."""
    # A warm-up's temporaries are not kept alive, because most keys are never seen again.
    kept = [(None if part.is_temporary else part.value, part.marks) for part in parts]
    run.notes.put(_ResultNotes(form, kept))
    last = run.last_notes.find(_ResultNotes)
    if last is None:
        return
    if form != last.form:
        raise RefusedError(
            Reason.RESULT, "the result is not nested as it was, with the same arguments"
        )
    for part, (_, marks) in zip(parts, last.parts, strict=True):
        if not any(mark in marks for mark in part.marks):
            raise RefusedError(
                Reason.HOST_CODE,
                f"host code made a new {type(part.value).__name__} in the result, and only "
                "kernels are replayed",
            )


class Result(NamedTuple):
    plan: object  # It is None, a leaf's index, a tuple of one constant, or a Source.
    temporaries: list[Any]
    copies_outside: bool


def plan_result(run: Run, arguments: Arguments, value: object, is_typical: bool) -> Result:
    """Unless the run `is_typical`, the next one may give its result in other memory."""
    try:
        leaves, form, build = flatten(value, arguments.__contains__)
    except TooLargeError as error:
        raise RefusedError(Reason.RESULT, f"the result {error}") from None
    # What is returned twice is copied once.
    distinct = {id(leaf): leaf for leaf in leaves}
    slots = {identity: slot for slot, identity in enumerate(distinct)}
    order = [slots[id(leaf)] for leaf in leaves]
    parts = [_part(run, arguments, leaf) for leaf in distinct.values()]
    if is_typical:
        _compare(run, [*form, order], parts)
    sources = [part.source or constant(part.value) for part in parts]

    def make(leaves: Sequence[Any]) -> Any:
        values = [source(leaves) for source in sources]
        return build(map(values.__getitem__, order))

    plan: object = make
    if value is None:
        plan = None
    elif value in arguments:
        plan = arguments.places[id(value)]
    elif form == [None]:
        plan = parts[0].source or (value,)
    elif form == [(tuple, len(leaves))] + [None] * len(leaves) and not any(p.source for p in parts):
        plan = (value,)
    if run.after_replay:
        plan = _preceded(run.after_replay, make)
    return Result(
        plan,
        [part.value for part in parts if part.is_temporary],
        any(part.copies_outside for part in parts),
    )
