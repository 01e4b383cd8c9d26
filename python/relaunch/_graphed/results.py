"""Plans how a replay makes its result from its own arguments and the graph's buffers."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._adapters.lookup import adapter_of, can_clone, loaded, memory_of
from .._adapters.protocol import ARGUMENT, OUTSIDE, UNUSED, Memory, Run
from .._reasons import Reason
from .trees import TooLargeError, flatten, split, split_new

# A source makes a value from the leaves of a call's key, which are its tensors and its objects.
Source = Callable[[Sequence[Any]], Any]


class RefusedError(Exception):
    """The call cannot be replayed. The arguments are a Reason and its text."""

    def __init__(self, reason: Reason, text: str, *, is_mild: bool = False) -> None:
        super().__init__(reason, text)
        self.is_mild = is_mild


def constant(value: object) -> Source:
    return lambda _: value


class Arguments:
    """The leaves of the key of the call that is being watched."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves
        self.places = {id(leaf): place for place, leaf in enumerate(leaves)}
        self.memory: dict[int, Memory] = {}
        self._stand_ins: list[tuple[int, Any, Memory]] = []

    def add_stand_ins(self, stand_ins: Mapping[int, Any]) -> None:
        """Each takes the place of the leaf with this id, for one recording."""
        for identity, tensor in stand_ins.items():
            place = self.places[id(tensor)] = self.places[identity]
            memory = memory_of(tensor)
            assert memory
            self._stand_ins.append((place, tensor, memory))

    def __contains__(self, value: object) -> bool:
        return id(value) in self.places

    def viewer(self, view: object, memory: Memory) -> tuple[Source, object] | None:
        """A source that makes `view` again from the argument that it is in, and its place."""
        own = ((place, self.leaves[place], base) for place, base in self.memory.items())
        for place, leaf, base in (*own, *self._stand_ins):
            inside = base.begin <= memory.begin and memory.end <= base.end
            if inside and (make := adapter_of(view).viewer(view, leaf)):
                where = place, memory.begin - base.begin, memory.end - base.begin, memory.layout
                return _of_leaf(make, place), where
        return None


def dynamic_source(value: object) -> Source | None:
    """For a placeholder: a source of the number that it stands for in a replay."""
    number, expression, _ = _core._placeholder(value) or (None, 0, 0)
    cls = type(number)
    return (lambda _: _core._value_of(expression, cls)) if expression else None


def _of_leaf(make: Callable[[Any], Any], place: int) -> Source:
    return lambda leaves: make(leaves[place])


def _preceded(actions: Sequence[Callable[[], None]], plan: Any) -> object:
    """A plan that calls the actions, and then gives what `plan` would. See `Result`."""
    if plan is None or isinstance(plan, tuple):
        return (*(plan or (None,)), *actions)
    make = operator.itemgetter(plan) if isinstance(plan, int) else plan

    def run_and_make(leaves: Sequence[Any]) -> Any:
        for action in actions:
            action()
        return make(leaves)

    return run_and_make


def _is_number(value: object) -> bool:
    return isinstance(value, (numbers.Number, getattr(sys.modules.get("numpy"), "generic", int)))


def _is_value(value: object) -> bool:
    """Whether it cannot change, so that an equal one would do as well."""
    torchs = (getattr(sys.modules.get("torch"), name, ()) for name in ("Size", "device"))
    return _is_number(value) or isinstance(value, (str, bytes, *torchs))


class _Part(NamedTuple):
    """One leaf of a result. Two runs agree on it if they share any of its marks."""

    value: object  # It is kept alive, so that no other object can take its id or its address.
    marks: tuple[object, ...]
    source: Source | None = None  # If there is none, every replay returns the value itself.
    copies_outside: bool = False
    is_temporary: bool = False
    cloned: Memory | None = None  # The memory that the source copies.


def _tensor_part(run: Run, arguments: Arguments, tensor: object, memory: Memory) -> _Part:
    kind = run.capture.classify(memory.begin, memory.end)
    if kind != ARGUMENT and (enclosing := adapter_of(tensor).enclosing_memory(tensor)):
        memory, kind = enclosing, run.capture.classify(enclosing.begin, enclosing.end)
    if kind == ARGUMENT:
        if viewer := arguments.viewer(tensor, memory):
            return _Part(None, (viewer[1],), viewer[0])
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
    clone = adapter_of(tensor).cloner(tensor)
    return _Part(tensor, marks, clone, not is_temporary, is_temporary, memory)


def _subclass_part(run: Run, arguments: Arguments, array: Any, memory: Memory) -> _Part:
    """An array of a subclass of NumPy's is a plain array, with a class and perhaps attributes."""
    ndarray, cls = sys.modules["numpy"].ndarray, type(array)
    part = _tensor_part(run, arguments, ndarray.view(array, ndarray), memory)
    if (plain := part.source) is None:
        return part._replace(value=array)
    attributes = getattr(array, "__dict__", {})
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    if has_slots or not all(each is None or _is_value(each) for each in attributes.values()):
        raise RefusedError(Reason.RESULT, f"a {cls.__name__} cannot be copied: try outputs='reuse'")

    def make(leaves: Sequence[Any]) -> Any:
        made = ndarray.view(plain(leaves), cls)
        if attributes:
            vars(made).update(attributes)
        return made

    marks = tuple((mark, cls, dict(attributes)) for mark in part.marks)
    return part._replace(value=array if part.cloned else None, marks=marks, source=make)


def _part(run: Run, arguments: Arguments, value: object, found: Callable[[object], bool]) -> _Part:
    if value in arguments:
        place = arguments.places[id(value)]
        return _Part(None, (place,), operator.itemgetter(place))
    if dynamic := _core._placeholder(value):
        source = dynamic_source(value) if run.capture.recording else None
        return _Part(
            _core._look(value, "the result") if not dynamic[1] else dynamic[0],
            (("dynamic", dynamic[2]),),
            source,
        )
    if memory := memory_of(value):
        ndarray = getattr(sys.modules.get("numpy"), "ndarray", ())
        if isinstance(value, ndarray) and type(value) is not ndarray:
            return _subclass_part(run, arguments, value, memory)
        return _tensor_part(run, arguments, value, memory)
    if _is_number(value) and not all(
        adapter_of(arguments.leaves[place]).shows_host_reads
        for place, each in arguments.memory.items()
        if each.on_host
    ):
        raise RefusedError(
            Reason.HOST_CODE, "host code made a number in the result, perhaps from a tensor"
        )
    if _is_value(value):
        return _Part(value, ((type(value), value),))
    for adapter in () if found(value) else loaded():
        if source := adapter.remaker(run, value):
            return _Part(None, (("new", type(value)),), source)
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


def _overlapping(parts: Sequence[_Part]) -> list[list[int]]:
    """The places of the parts that are copied from the same memory, in groups."""
    spans = [(p.cloned, at) for at, p in enumerate(parts) if p.cloned]
    groups: list[list[int]] = []
    end, on_host = 0, False
    for memory, place in sorted(spans, key=lambda pair: (pair[0].on_host, pair[0].begin)):
        if memory.begin == memory.end:
            continue
        if memory.begin >= end or memory.on_host != on_host:
            groups.append([])
            end = 0
        groups[-1].append(place)
        end, on_host = max(end, memory.end), memory.on_host
    return [group for group in groups if len(group) > 1]


def _cloner_of_views(tensors: list[Any]) -> Callable[[], list[Any]]:
    adapter = adapter_of(tensors[0])
    are_alike = all(adapter_of(each) is adapter for each in tensors)
    if are_alike and (clone := adapter.cloner_of_views(tensors)):
        return clone
    text = "tensors in the result share memory, and their copies would not: try outputs='reuse'"
    raise RefusedError(Reason.RESULT, text, is_mild=True)


def _maker(parts: list[_Part], order: list[int], build: Callable[[Iterator[Any]], Any]) -> Source:
    """`order` has the place among the parts of each leaf of the result."""
    groups = [(g, _cloner_of_views([parts[at].value for at in g])) for g in _overlapping(parts)]
    grouped = {place for group, _ in groups for place in group}
    constants = [None if part.source else part.value for part in parts]
    sources = [(at, p.source) for at, p in enumerate(parts) if p.source and at not in grouped]
    is_in_order = order == list(range(len(parts)))

    def make(leaves: Sequence[Any]) -> Any:
        values = constants.copy()
        for place, source in sources:
            values[place] = source(leaves)
        for group, clone in groups:
            for place, tensor in zip(group, clone(), strict=True):
                values[place] = tensor
        return build(iter(values) if is_in_order else map(values.__getitem__, order))

    return make


class NewTensor(NamedTuple):
    """A result that each replay writes straight into. The extension reads these fields."""

    allocate: object  # It is what Adapter.allocator gave.
    clone: Source  # For the call that has done its work while it was recorded.


def _bind(run: Run, parts: list[_Part], first_place: int) -> tuple[NewTensor, ...]:
    """Makes parts into leaves that come after the call's own, if they need not be copied."""
    shared = {place for group in _overlapping(parts) for place in group}
    made: list[NewTensor] = []
    for place, part in enumerate(parts):
        memory = part.cloned if part.is_temporary and place not in shared else None
        if not (memory and part.source and memory.begin != memory.end):
            continue
        allocate = adapter_of(part.value).allocator(part.value)
        if allocate is not None and run.capture.add_result(memory.begin, memory.end):
            parts[place] = part._replace(source=operator.itemgetter(first_place + len(made)))
            made.append(NewTensor(allocate, part.source))
    return tuple(made)


class Result(NamedTuple):
    # It is None, a leaf's index, a Source, or a tuple of a constant and the functions to call
    # before it is given. It may also be a list of one of those and the NewTensors.
    plan: object
    temporaries: list[Any]
    copies_outside: bool


def plan_result(
    run: Run, arguments: Arguments, value: object, is_typical: bool, found: Callable[[object], bool]
) -> Result:
    """Unless the run `is_typical`, the next one may give its result in other memory.

    `found` says whether an object is from outside the run.
    """
    try:
        leaves, form, build = flatten(
            value, arguments.__contains__, lambda each: (split if found(each) else split_new)(each)
        )
    except TooLargeError as error:
        raise RefusedError(Reason.RESULT, f"the result {error}") from None
    # What is returned twice is copied once.
    distinct = {id(leaf): leaf for leaf in leaves}
    slots = {identity: slot for slot, identity in enumerate(distinct)}
    order = [slots[id(leaf)] for leaf in leaves]
    parts = [_part(run, arguments, leaf, found) for leaf in distinct.values()]
    if is_typical:
        _compare(run, [*form, order], parts)
    can_bind = run.capture.recording and not run.capture.captured_by_driver
    new_tensors = _bind(run, parts, len(arguments.leaves)) if can_bind else ()
    make = _maker(parts, order, build)
    plan: object = make
    if value is None:
        plan = None
    elif value in arguments:
        plan = arguments.places[id(value)]
    elif form == [None] and new_tensors:
        plan = len(arguments.leaves)
    elif form == [None]:
        plan = parts[0].source or (value,)
    elif form == [(tuple, len(leaves))] + [None] * len(leaves) and not any(p.source for p in parts):
        plan = (value,)
    if run.after_replay:
        plan = _preceded(run.after_replay, plan)
    return Result(
        [plan, new_tensors] if new_tensors else plan,
        [part.value for part in parts if part.is_temporary],
        any(part.copies_outside for part in parts),
    )
