"""Puts a graph break's results in fixed buffers, and finds when a copy of one would not do."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

from .._adapters.lookup import adapter_of, can_clone, memory_of
from .._adapters.protocol import OUTSIDE, Capture, Notes, Run
from .._reasons import Reason
from .operands import Call
from .trees import Tree, flatten


def _flatten(result: object, call: Call) -> tuple[Tree, dict[int, int]]:
    places = {id(value): place for place, (_, value) in enumerate(call.operands())}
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
        return list(call.operands())[slot][1] if isinstance(slot, int) else slot

    def result(self, call: Call) -> Any:
        return self._build(self._value(slot, call) for slot in self._slots)


@dataclasses.dataclass
class _SharedNotes:
    # Whether this is a warm-up that went on with a break's own results, and not with the buffers.
    has_shared_results: bool = False
    # Those results, each with its break's name and its count of writes, until the run ends.
    shared: list[tuple[str, Any, int | None]] = dataclasses.field(default_factory=list)


def refuse_mildly(run: Run, text: str) -> None:
    run.capture.refuse(Reason.GRAPH_BREAK, text, mild=run.options.guards is None)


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


def has_shared_results(notes: Notes) -> bool:
    return notes.of(_SharedNotes).has_shared_results


def check_shared_results(run: Run) -> None:
    """Refuses a warm-up that may have written to memory which a replay would use a copy of."""
    shared = run.notes.of(_SharedNotes).shared
    while shared:
        name, tensor, writes = shared.pop()
        is_unknown = writes is None and not run.capture.on_host
        if is_unknown or writes != adapter_of(tensor).count_writes(tensor):
            refuse_mildly(
                run,
                f"the function may write to memory that the graph break '{name}' returned, and a "
                "replay would use a copy of it: return a new tensor",
            )


def note_shared_results(run: Run, name: str, results: list[Any], call: Call) -> bool:
    """Whether a warm-up has to go on with the result, which is the one item of `results`."""
    is_guarded = run.options.guards is not False and not run.options.fills_outputs
    shared = _shared_tensors(run.capture, results, call) if is_guarded else []
    notes = run.notes.of(_SharedNotes)
    notes.has_shared_results |= bool(shared)
    for tensor in shared:
        memory = memory_of(tensor)
        assert memory
        run.capture.forbid_writes(memory.begin, memory.end)
        notes.shared.append((name, tensor, adapter_of(tensor).count_writes(tensor)))
    return bool(shared)
