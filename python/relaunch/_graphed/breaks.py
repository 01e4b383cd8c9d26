"""A graph break: a call that runs between two graphs."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import types
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._adapters.lookup import memory_of
from .._adapters.protocol import Adapter, Capture, Place, Run
from .._reasons import Reason
from .break_results import Outputs, has_shared_results, note_shared_results, refuse_mildly
from .dynamic import number_of
from .handlers import handler_between
from .operands import Call, Sources
from .results import Source


def add_break(name: str, function: Callable[[], object]) -> None:
    _core._add_break(name.encode(errors="backslashreplace").replace(b"\0", b""), function)


def _describe(capture: Capture, call: Call) -> None:
    for position, value in call.operands():
        if dynamic := _core._placeholder(value):
            capture.scalar(position, f"dynamic {dynamic[2]}")
        elif isinstance(value, (int, float, str)):
            capture.scalar(position, value)
        elif memory := memory_of(value):
            capture.use(position, memory.begin, memory.end, memory.on_host, value)
            capture.scalar(position, str(memory.layout))


@dataclasses.dataclass
class _BreakNotes:
    # One item for each break that the run has passed, by its place.
    outputs: dict[Place, Outputs | None] = dataclasses.field(default_factory=dict)
    place: Place = (0,)  # That of the last break or body.
    bodies: set[Place] = dataclasses.field(default_factory=lambda: {()})  # These have been entered.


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


def refuse_if_handled(
    run: Run, name: str, innermost: types.FrameType, outermost: types.FrameType | None
) -> None:
    if run.options.guards is False or run.capture.refused:
        return
    if handler := handler_between(innermost, outermost):
        refuse_mildly(
            run,
            f"the graph break '{name}' is inside {handler}, which a replay would skip if the break "
            "raised: handle the exception inside the break",
        )


class Break:
    """What a replay calls between two segments. It keeps none of the call's arguments alive."""

    def __init__(
        self,
        name: str,
        adapter: Adapter | None,
        run: Run,
        recheck: Callable[[int], None] | None,
        frame: types.FrameType,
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
        if run.capture.recording and self._place[:-1] not in last.bodies and _drops_result(frame):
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
        if has_shared_results(run.last_notes):
            capture.ignore_warm_up()
        if not capture.recording and note_shared_results(run, self._name, results, call):
            return results[0]
        return outputs.result(call)
