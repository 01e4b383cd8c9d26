"""Makes the calls of a graphed function once it is known to use autograd."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ...._graphed.decorators import graphed
from ...._reasons import Reason, Refusal
from .bridge import with_history
from .state import RoutedCall, TrainingNotes, thread
from .tape import Part

if TYPE_CHECKING:
    from ...._graphed.decorators import Graphed

_IS_OUTSTANDING = Refusal(
    Reason.NEEDS_AUTOGRAD,
    "the backward pass of an earlier call is still to come, and needs what the graph saved: "
    "graph a function that makes both calls, or the whole step",
)
_HAS_HOOKS = Refusal(
    Reason.NEEDS_AUTOGRAD,
    "the call is under checkpointing or other hooks on saved tensors, which a graph would bypass: "
    "checkpoint with use_reentrant=True, or graph the whole step",
)
_IS_TRANSFORMED = Refusal(
    Reason.NEEDS_AUTOGRAD,
    "the call is under torch.func or forward-mode autograd: graph the transformed function",
)

_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks


class _Lease:
    """Whoever has it may fill the saved tensors of a function's tapes."""

    __slots__ = ("_holders", "_name")

    def __init__(self, holders: dict[object, int], name: object) -> None:
        self._holders, self._name = holders, name
        holders.setdefault(name, id(self))

    def __bool__(self) -> bool:
        return self._holders.get(self._name) == id(self)

    def __del__(self) -> None:
        if self:
            del self._holders[self._name]


class Router:
    def __init__(self, function: Graphed[..., Any], module: object, given: dict[str, Any]) -> None:
        self._function, self._module = weakref.ref(function), module
        self._wrapped, self._given = function._wrapped, given
        self._holders: dict[object, int] = {}
        self._last_stream: Any = None  # The last replay of a tape was on it, as its backward was.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(False, args, kwargs)

    def precapture(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(True, args, kwargs)

    def _call(self, precaptures: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, shared = self._function(), self._wrapped.shared
        assert function is not None
        notes = shared.of(TrainingNotes)
        if not torch.is_grad_enabled() and not notes.enables_grad:
            return function._call_as(None, None, precaptures, *args, **kwargs)
        # Calls with other modules have other graphs, as the layers of a graphed `forward` do.
        modules = [id(each) for each in args if isinstance(each, torch.nn.Module)]
        lease = _Lease(self._holders, tuple(modules))
        refusal = _objection(lease)
        if (last := self._last_stream) and last != (now := torch.cuda.current_stream(last.device)):
            now.wait_stream(last)
        wrapped, mode = self._wrapped, (self._module, notes.gradients.key())
        call = RoutedCall(wrapped.function, shared, bool(self._given["pad"]), precaptures)
        outer, thread.routed = thread.routed, call
        try:
            result = function._call_as(mode, refusal, precaptures, *args, **kwargs)
        except BaseException:
            del lease  # The traceback would keep it.
            raise
        finally:
            thread.routed = outer
            if call.finish:
                call.finish()
        if call.tape is None:
            return result
        device = call.tape.parts[0][0].outputs[0].device
        self._last_stream = torch.cuda.current_stream(device)
        notes.backward = notes.backward or self._graphed_backward()
        return with_history(result, call.tape, call.given, notes.backward, lease)

    def _graphed_backward(self) -> Callable[..., Any]:
        limits = {name: self._given[name] for name in ("guards", "max_graphs", "max_bytes")}
        backward = graphed(Part.gradients, outputs="reuse", **limits)
        backward._wrapped.name = f"the backward pass of {self._wrapped.name}"
        backward._wrapped.shared.of(TrainingNotes).is_backward = True
        return backward


def _objection(lease: _Lease) -> Refusal | None:
    if _saved_tensor_hooks(True):
        return _HAS_HOOKS
    is_dual = torch.autograd.forward_ad._current_level >= 0
    if is_dual or torch._C._are_functorch_transforms_active():
        return _IS_TRANSFORMED
    return None if lease else _IS_OUTSTANDING
