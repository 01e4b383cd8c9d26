"""Why a call was not replayed: the codes, and what a user can do about each."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Reason(enum.IntEnum):
    """The code of a refusal, for a program to test. Later releases may add more."""

    __module__ = "relaunch"

    NONE = 0
    DISABLED = 1
    SEALED = 2
    CACHE_FULL = 3
    OVER_BUDGET = 4
    ARGUMENTS_CHANGE = 5
    REENTERED = 6
    UNAVAILABLE = 7
    NO_KEY = 8
    NOT_COPIED = 9
    ABOVE_BUCKETS = 10
    NOTHING_LAUNCHED = 11
    HOST_CODE = 12
    HOST_WAIT = 13
    STATE_CHANGED = 14
    LAUNCHES_DIFFER = 15
    RESULT = 16
    OUTSIDE_CAPTURE = 17
    GRAPH_BREAK = 18
    NEEDS_AUTOGRAD = 19
    UNSUPPORTED = 20
    LIMIT_EXCEEDED = 21
    REQUESTED = 22
    FUNCTION_FAILED = 23
    CAPTURE_FAILED = 24
    OUT_OF_MEMORY = 25
    STALE_GRAPH = 26
    HIDDEN_STATE = 27
    VALUE_NEEDED = 28


class Refusal(NamedTuple):
    reason: Reason
    text: str


_MOVE_IT = "Move that out of the function, or into a graph break with relaunch.eager"
_ADVICE = {
    Reason.DISABLED: "Unset it to replay again",
    Reason.SEALED: "Precapture these arguments, or call unseal()",
    Reason.CACHE_FULL: "Raise max_graphs, or use copy= or buckets= to make fewer keys",
    Reason.OVER_BUDGET: "Raise max_bytes, or do less in one call",
    Reason.ARGUMENTS_CHANGE: "Name a changing number in dynamic=, and a new tensor in copy=",
    Reason.REENTERED: "Make the inner call through __wrapped__, or give it a function of its own",
    Reason.UNAVAILABLE: "Run `python -m relaunch` to see which devices can be used",
    Reason.NO_KEY: "Pass a plain, dense tensor in its place",
    Reason.NOT_COPIED: "Pass a tensor with memory of its own, on the device of the others",
    Reason.ABOVE_BUCKETS: "Add a larger size to buckets=",
    Reason.NOTHING_LAUNCHED: "Do the work with kernels, on the current stream of the call's device",
    Reason.HOST_CODE: "Make it a kernel with relaunch.kernel, or a graph break with relaunch.eager",
    Reason.HOST_WAIT: _MOVE_IT,
    Reason.STATE_CHANGED: "Keep that state in a tensor, or change it outside the function",
    Reason.LAUNCHES_DIFFER: "Pass what decides the launches as an argument, or return it from key=",
    Reason.RESULT: "Return only tensors that kernels wrote, arguments and constants",
    Reason.OUTSIDE_CAPTURE: "Launch on the current stream, and join any other before returning",
    Reason.GRAPH_BREAK: "Make the same breaks on every call, and return only tensors from them",
    Reason.NEEDS_AUTOGRAD: "Use torch.no_grad() for inference",
    Reason.UNSUPPORTED: _MOVE_IT,
    Reason.LIMIT_EXCEEDED: "Split the work between several calls",
    Reason.REQUESTED: "See the code that called rln_capture_refuse",
    Reason.FUNCTION_FAILED: "If it fails only when it is captured, make that step a graph break",
    Reason.CAPTURE_FAILED: "Move the step that cannot be captured into a graph break",
    Reason.OUT_OF_MEMORY: "Free some memory, or lower max_graphs",
    Reason.STALE_GRAPH: "Pass what changed as an argument, or return it from key=",
    Reason.HIDDEN_STATE: "Read that outside the function, and pass the value in",
    Reason.VALUE_NEEDED: "Use it only in + - * / and for kernels. For PyTorch, pass a tensor",
}


def note(reason: Reason, place: str | None) -> str:
    """What follows the text of a refusal."""
    return f". {_ADVICE[reason]}" + (f" ({place})" if place else "")
