"""How the adapter enters and runs a call that may use autograd."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .... import _core
from ...._reasons import Reason, Refusal
from ..versions import copies_in_call, counting_for_given
from .arguments import call_with_own_tensors
from .state import TrainingNotes, thread

# The extension hands a call with this reason to the function's router, if it can have one.
_NEEDS_ROUTER = Refusal(
    Reason.NEEDS_AUTOGRAD, "an argument needs autograd, which only graphed replays"
)
_IS_PADDED = Refusal(
    Reason.NEEDS_AUTOGRAD,
    "an argument needs autograd, and the call is padded: graph the whole step",
)


def mode_with_gradients(values: Sequence[Any]) -> Refusal | tuple[bool, ...]:
    """For a call in which some of these arguments require a gradient."""
    routed = thread.routed
    if routed is None or routed.in_function:
        return _NEEDS_ROUTER
    return _IS_PADDED if routed.is_padded else tuple(each.requires_grad for each in values)


def run(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Runs a graphed function, or one of its graph breaks."""
    watch, routed, copies = thread.watch, thread.routed, copies_in_call()
    if routed and (routed.in_function or function is not routed.function):
        routed = None
    if routed:
        routed.in_function = True
    try:
        with counting_for_given(copies):
            if watch and not watch.has_begun:
                return watch.call(function, args, kwargs)
            if watch:
                watch.on_break()
            if routed and not routed.shared.of(TrainingNotes).can_use_buffers(
                _core._given_leaves()
            ):
                return call_with_own_tensors(function, args, kwargs, copies)
            return function(*args, **kwargs)
    finally:
        if routed:
            routed.in_function = False
