"""A graph break: a call that runs between two graphs, with its results in fixed buffers."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._adapters.lookup import adapter_of, can_clone, memory_of
from .._adapters.protocol import OUTSIDE, Adapter, Capture, Place, Run
from .._reasons import Reason
from .dynamic import number_of
from .handlers import handler_between
from .operands import Sources
from .results import Source
from .trees import Tree, flatten


class Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def with_operands(self, change: Callable[[Any], Any]) -> Call:
        kwargs = {name: change(value) for name, value in self.kwargs.items()}
        return Call(self.function, tuple(map(change, self.args)), kwargs)


def add_break(name: str, function: Callable[[], object]) -> None:
    _core._add_break(name.encode(errors="backslashreplace").replace(b"\0", b""), function)


def _operands(call: Call) -> Iterator[tuple[int, Any]]:
    """The arguments by position, and the tensors directly in those that are lists or tuples."""
    for position, value in enumerate((*call.args, *call.kwargs.values()), 1):
        yield position, value
        if type(value) in (list, tuple):
            yield from ((position, item) for item in value if hasattr(item, "shape"))


def _describe(capture: Capture, call: Call) -> None:
    for position, value in _operands(call):
        if dynamic := _core._placeholder(value):
            capture.scalar(position, f"dynamic {dynamic[2]}")
        elif isinstance(value, (int, float, str)):
            capture.scalar(position, value)
        elif memory := memory_of(value):
            capture.use(position, memory.begin, memory.end, memory.on_host, value)
            capture.scalar(position, str(memory.layout))


def _flatten(result: object, call: Call) -> tuple[Tree, dict[int, int]]:
    places = {id(value): place for place, (_, value) in enumerate(_operands(call))}
    places.pop(id(None), None)
    return flatten(result, lambda value: id(value) in places), places


class Outputs:
    """Where a break's results go. The warm-up makes the buffers, and the graph takes them over."""

    def __init__(self, name: str, result: object, call: Call, is_dropped: bool = False) -> None:
        self._is_dropped = is_dropped  # The function makes no use of the result.
        (leaves, self._form, self._build), places = _flatten(result, call)
        self.name = name
        self.bytes = 0
        self.unfixed: str | None = None  # This names the type of a result that can have no buffer.
        # Each is None, the place of an operand that is returned as it is, or a buffer.
        self._slots = [self._slot_for(leaf, places) for leaf in leaves]

    def _slot_for(self, leaf: object, places: dict[int, int]) -> Any:
        memory = memory_of(leaf)
        if leaf is None or (memory and id(leaf) in places):
            return places.get(id(leaf))
        if not memory or not can_clone(leaf):
            self.unfixed = type(leaf).__name__
            return None
        self.bytes += memory.end - memory.begin
        return adapter_of(leaf).clone(leaf)

    def store(self, result: object, call: Call) -> None:
        if self._is_dropped:
            return
        (leaves, form, _), _ = _flatten(result, call)
        if form != self._form:
            raise self._changed("its result was nested one way", "another")
        for slot, leaf in zip(self._slots, leaves, strict=True):
            if slot is None or isinstance(slot, int):
                if leaf is not self._value(slot, call):
                    was = "None" if slot is None else "its own argument"
                    raise self._changed(f"it returned {was}", f"a new {type(leaf).__name__}")
                continue
            was_laid, now_laid = (each and each.layout for each in map(memory_of, (slot, leaf)))
            if was_laid != now_laid:
                raise self._changed(
                    f"its result's device, shape and dtype were {was_laid}",
                    str(now_laid or f"it is a {type(leaf).__name__}"),
                )
            adapter_of(slot).copy(slot, leaf)

    def _changed(self, was: str, now: str) -> ValueError:
        return ValueError(f"the graph break '{self.name}' must keep its shape: {was}, now {now}")

    @staticmethod
    def _value(slot: object, call: Call) -> Any:
        return list(_operands(call))[slot][1] if isinstance(slot, int) else slot

    def result(self, call: Call) -> Any:
        return self._build(self._value(slot, call) for slot in self._slots)


@dataclasses.dataclass
class _BreakNotes:
    # One item for each break that the run has passed, by its place.
    outputs: dict[Place, Outputs | None] = dataclasses.field(default_factory=dict)
    place: Place = (0,)  # That of the last break or body.
    bodies: set[Place] = dataclasses.field(default_factory=lambda: {()})  # These have been entered.
    # Whether this is a warm-up that went on with a break's own results, and not with the buffers.
    has_shared_results: bool = False
    # Those results, each with its break's name and its count of writes, until the run ends.
    shared: list[tuple[str, Any, int | None]] = dataclasses.field(default_factory=list)


def next_place(run: Run) -> Place:
    notes = run.notes.of(_BreakNotes)
    notes.place = (*notes.place[:-1], notes.place[-1] + 1)
    return notes.place


@contextlib.contextmanager
def within_body(run: Run, place: Place) -> Iterator[None]:
    notes = run.notes.of(_BreakNotes)
    notes.bodies.add(place)
    outer, notes.place = notes.place, (*place, 0)
    run.open_bodies += 1
    try:
        yield
    finally:
        notes.place = outer
        run.open_bodies -= 1


def _drops_result(frame: types.FrameType | None) -> bool:
    """Whether the result of the call that this frame is making is thrown away."""
    while frame:
        steps = dis.get_instructions(frame.f_code)
        following = next(each.opname for each in steps if each.offset > frame.f_lasti)
        if following != "RETURN_VALUE":
            return following == "POP_TOP"
        frame = frame.f_back
    return False


def _refuse(run: Run, text: str) -> None:
    run.capture.refuse(Reason.GRAPH_BREAK, text, mild=run.options.guards is None)


def refuse_if_handled(
    run: Run, name: str, innermost: types.FrameType, outermost: types.FrameType | None
) -> None:
    if run.options.guards is False or run.capture.refused:
        return
    if handler := handler_between(innermost, outermost):
        _refuse(
            run,
            f"the graph break '{name}' is inside {handler}, which a replay would skip if the break "
            "raised: handle the exception inside the break",
        )


def _shared_tensors(capture: Capture, results: list[Any], call: Call) -> list[Any]:
    """The tensors in a break's result whose memory can also be reached by another way."""
    (leaves, _, _), places = _flatten(results[0], call)
    # This has just the references that a new tensor has, so a leaf with more is held elsewhere.
    holder = [object()]
    leaves += holder
    counts = [sys.getrefcount(leaf) for leaf in leaves]
    shared = []
    for leaf, count in zip(leaves, counts, strict=True):
        memory = None if id(leaf) in places else memory_of(leaf)
        is_view = memory and any(
            getattr(leaf, name, None) is not None for name in ("base", "_base")
        )
        if memory and (
            is_view or count > counts[-1] or capture.classify(memory.begin, memory.end) != OUTSIDE
        ):
            shared.append(leaf)
    return shared


def has_shared_results(run: Run) -> bool:
    return run.notes.of(_BreakNotes).has_shared_results


def check_shared_results(run: Run) -> None:
    """Refuses a warm-up that may have written to memory which a replay would use a copy of."""
    shared = run.notes.of(_BreakNotes).shared
    while shared:
        name, tensor, writes = shared.pop()
        is_unknown = writes is None and not run.capture.on_host
        if is_unknown or writes != adapter_of(tensor).count_writes(tensor):
            _refuse(
                run,
                f"the function may write to memory that the graph break '{name}' returned, and a "
                "replay would use a copy of it: return a new tensor",
            )


class Break:
    """What a replay calls between two segments. It keeps none of the call's arguments alive."""

    def __init__(
        self,
        name: str,
        adapter: Adapter | None,
        run: Run,
        recheck: Callable[[int], None] | None,
        site: types.FrameType,
    ) -> None:
        self._name = name
        self._adapter = adapter
        self._device = run.capture.device
        self._first: Callable[[], None] | None = None
        self._source: Source | None = None
        last, self._place = run.last_notes.of(_BreakNotes), next_place(run)
        self._recheck, self._number = recheck, len(run.notes.of(_BreakNotes).outputs) + 1
        found = last.outputs.get(self._place)
        self._outputs = found if found and found.name == name else None
        # The warm-up did not reach this body, so nothing is known of the result.
        if run.capture.recording and self._place[:-1] not in last.bodies and _drops_result(site):
            self._outputs = Outputs(name, None, Call(type(None), (), {}), is_dropped=True)

    def _run(self, call: Call) -> Any:
        return (
            self._adapter.call(self._device, *call)
            if self._adapter
            else call.function(*call.args, **call.kwargs)
        )

    def __call__(self) -> None:
        if self._first:
            return self._first()
        assert self._source and self._outputs
        call = self._source(_core._current_leaves())
        self._outputs.store(self._run(call), call)
        if self._recheck:
            self._recheck(self._number)

    def _notes_shared(self, run: Run, results: list[Any], call: Call) -> bool:
        is_guarded = run.options.guards is not False and not run.options.fills_outputs
        shared = _shared_tensors(run.capture, results, call) if is_guarded else []
        notes = run.notes.of(_BreakNotes)
        notes.has_shared_results |= bool(shared)
        for tensor in shared:
            memory = memory_of(tensor)
            assert memory
            run.capture.forbid_writes(memory.begin, memory.end)
            notes.shared.append((self._name, tensor, adapter_of(tensor).count_writes(tensor)))
        return bool(shared)

    def record(self, run: Run, sources: Sources, call: Call) -> Any:
        capture = run.capture
        results = []

        def first() -> None:
            _describe(capture, call)
            results.append(self._run(call.with_operands(number_of)))
            if self._outputs:
                self._outputs.store(results[0], call)
            elif not capture.refused:
                self._outputs = Outputs(self._name, results[0], call)

        source = sources.of_call(call)
        if capture.recording:
            self._source = source
            if not self._outputs:
                capture.refuse(
                    Reason.GRAPH_BREAK, f"the graph break '{self._name}' was not in the warm-up"
                )
        self._first = first
        try:
            add_break(self._name, self)
        finally:
            self._first = None
        outputs = self._outputs
        run.notes.of(_BreakNotes).outputs[self._place] = outputs
        if not capture.running:
            _describe(capture, call)
        if outputs and outputs.unfixed:
            capture.refuse(
                Reason.GRAPH_BREAK,
                f"the graph break '{self._name}' returned a {outputs.unfixed}, which the rest of "
                "the function would see only once",
            )
        if results and capture.refused:
            return results[0]
        if not outputs:
            raise RuntimeError(f"the graph break '{self._name}' was not in the warm-up")
        capture.hold(outputs, outputs.bytes)
        if run.last_notes.of(_BreakNotes).has_shared_results:
            capture.ignore_warm_up()
        if not capture.recording and self._notes_shared(run, results, call):
            return results[0]
        return outputs.result(call)
