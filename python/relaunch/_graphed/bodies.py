"""Records the body of a loop or a branch, and refuses one that a recording cannot stand for.

The guards know only of what is outside the call. To a body, the call's own variables are outside
too, so it has a listener of its own.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable
from typing import Any

from .._adapters.protocol import Capture
from .._reasons import Reason
from .guards.calls import CACHED_FUNCTION, NativeCall
from .guards.listener import Listener
from .guards.tree import Tree
from .host_code import HostCode

_BODY = "the body of a loop or a branch"


class _Abandoned(BaseException):
    """Ends a body whose work is not running, just before a step that could not be undone."""


class _BodyTree(Tree):
    def __init__(self, capture: Capture) -> None:
        super().__init__(lambda _: None)
        self._capture = capture

    def note_hidden_state(self, what: str) -> None:
        text = f"{_BODY} uses {what}, and it is recorded only once"
        self._capture.refuse(Reason.HIDDEN_STATE, text)
        if not self._capture.running:
            raise _Abandoned


class _BodyHostCode(HostCode):
    """The function's own judge has already refused what this one stops."""

    def _is_judging(self) -> bool:
        return self._capture.active and not self._capture.running

    def _refuse(self, text: str, is_new: bool) -> None:
        super()._refuse(text, is_new)
        raise _Abandoned

    def call(self, call: NativeCall, caller: str) -> None:
        if judge_afterwards := super().call(call, caller):
            judge_afterwards(None)


class _BodyListener(Listener):
    def __init__(self, tree: Tree, capture: Capture) -> None:
        super().__init__(tree, _BodyHostCode(capture, tree, {}, False))
        self._capture = capture
        # For each call of a cached function under way: its caller, it, and the launches before it.
        self._cached: list[tuple[types.FrameType, Any, int]] = []

    def returned(self, frame: types.FrameType, _: None, result: object) -> None:
        """A cache must not keep tensors whose launches did not run."""
        super().returned(frame, None, result)
        if not self._cached:
            return
        caller, function, launches = self._cached[-1]
        if frame is caller:
            self._cached.pop()
        if launches != self._capture.launches:
            if frame is caller:  # It is too late to stop the function.
                function.cache_clear()
            self._cached.clear()
            self.tree.note_hidden_state(f"{function.__name__}(), whose cache it would fill")

    def call(self, frame: types.FrameType, _: None, callee: object, *args: object) -> None:
        function = callee.__func__ if type(callee) is types.MethodType else callee
        if type(function) is CACHED_FUNCTION and not self._capture.running:
            self._cached.append((frame, function, self._capture.launches))
        super().call(frame, None, callee, *args)
        if used := self.calls.outside_input or self.calls.other_thread:
            self.calls.outside_input = self.calls.other_thread = None
            self.tree.note_hidden_state(used)


def _read_again(outer: Tree, body: Tree) -> None:
    """A loop's next iteration reads it all again, after the graph breaks of this one."""
    for read in body.reads:
        holder = read.holder and outer.known.get(id(read.holder.value))
        if holder and (same := holder.children.get((read.kind, read.key))):
            same.segment = outer.segment


def record_body(capture: Capture, outer: Listener, body: Callable[[], Any], repeats: bool) -> None:
    """`outer` follows the whole function, and is paused."""
    tree, segment = _BodyTree(capture), outer.tree.segment
    listener = _BodyListener(tree, capture)
    has_ended = False
    try:
        with contextlib.suppress(_Abandoned):
            if outer.is_following:
                listener.prepare(body, "the body", ())
                outer.run_with(listener, body)
            elif capture.running:
                body()
        if listener.failure or not outer.is_following:
            capture.refuse(Reason.HIDDEN_STATE, f"what {_BODY} reads could not be followed")
        elif changes := listener.writes.changes():
            text = f"{_BODY} changed {changes[0]}, and it is recorded only once"
            capture.refuse(Reason.STATE_CHANGED, text, place=changes[0].where)
        has_ended = True
    finally:
        if not capture.running and (capture.refused or not has_ended):
            listener.writes.put_back()
    if repeats and outer.tree.segment != segment:
        _read_again(outer.tree, tree)
