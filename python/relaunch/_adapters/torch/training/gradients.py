"""Follows what a function does to the `.grad` of parameters, and does the same after a replay.

A guard could not do this. Autograd assigns `.grad` in native code, and the tensor is a new one in
each step. So the key says which gradients exist before the call, and where.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ...protocol import ARGUMENT, OUTSIDE, Capture
from ..streams import on_current_stream
from ..tensors import is_plain, span

# One kernel of a `_foreach` operation takes no more tensors than this.
_BATCH = 64
_count_users = torch._C._storage_Use_Count


def batches(tensors: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (tensors[at : at + _BATCH] for at in range(0, len(tensors), _BATCH))


def _layout(tensor: Any) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


class _Parameter:
    """A leaf of autograd. Replays put its gradient in one buffer, whose address keys can have."""

    def __init__(self, reference: weakref.ref[Any]) -> None:
        self.reference = reference
        self.is_read = False  # Whether a run has used the gradient that it found.
        self._buffer: Any = None
        self._storage: Any = None
        self._layout: object = None

    def adopt(self, gradient: Any) -> None:
        if self._buffer is None:
            self._keep(gradient.detach())

    def _keep(self, buffer: Any) -> None:
        self._buffer, self._layout = buffer, _layout(buffer)
        self._storage = buffer.untyped_storage()

    def free_buffer(self, like: Any, layout: object) -> Any:
        """If the program has kept an earlier gradient, that must not change, so this is another."""
        if layout != self._layout or _count_users(self._storage._cdata) > 2:  # Two are our own.
            self._keep(torch.empty_like(like))
        return self._buffer

    def state(self) -> object:
        parameter = self.reference()
        if parameter is None:
            return None
        gradient = parameter.grad
        found: object = gradient is not None
        if found and self.is_read:
            found = is_plain(gradient) and (gradient.data_ptr(), gradient.stride(), gradient.dtype)
        before, after = parameter._backward_hooks, parameter._post_accumulate_grad_hooks
        return found, parameter.requires_grad, *(before or ()), None, *(after or ())


class Gradients:
    """The parameters whose gradients the runs of one function have used."""

    def __init__(self) -> None:
        self._parameters: dict[int, _Parameter] = {}
        self._watched: dict[int, weakref.ref[Any]] = {}
        self._deaths = 0

    def key(self) -> int:
        """It differs between calls that must not share a graph."""
        return hash((self._deaths, *[each.state() for each in list(self._parameters.values())]))

    def watch(self, parameter: Any) -> weakref.ref[Any]:
        """Guards know a parameter by its id, which can be reused, so its death changes the key."""
        if id(parameter) not in self._watched:
            forget = functools.partial(Gradients._forget, weakref.ref(self), id(parameter))
            self._watched[id(parameter)] = weakref.ref(parameter, forget)
        return self._watched[id(parameter)]

    def add(self, parameter: Any) -> _Parameter:
        return self._parameters.setdefault(id(parameter), _Parameter(self.watch(parameter)))

    @staticmethod
    def _forget(owner: weakref.ref[Gradients], identity: int, _: object) -> None:
        if (self := owner()) is not None:
            self._deaths += 1
            del self._watched[identity]
            self._parameters.pop(identity, None)


def _is_dropping_gradients() -> bool:
    """Whether the code that we follow is PyTorch's `zero_grad`, looking for gradients to drop."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("relaunch."):
        frame = frame.f_back
    is_torchs = frame.f_globals.get("__name__", "").startswith("torch.")
    is_zero_grad = is_torchs and frame.f_code.co_name == "zero_grad"
    return bool(is_zero_grad and frame.f_locals.get("set_to_none") is True)


class GradientLog:
    """The gradients that one watched run finds, and those that it leaves."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._found: dict[int, tuple[Any, Any]] = {}  # Each is a parameter and its first gradient.
        self._read: set[int] = set()
        self.addresses: set[int] = set()  # Those of the tensors that operations took.

    def __bool__(self) -> bool:
        return bool(self._found)

    def note(self, parameter: Any, reads: bool) -> None:
        """Comes before the run reads, assigns or adds to the gradient."""
        gradient = parameter.grad
        if id(parameter) not in self._found:
            self._found[id(parameter)] = parameter, gradient
            if gradient is not None and is_plain(gradient):
                self._capture.guarded(*span(gradient))
        is_first = gradient is not None and gradient is self._found[id(parameter)][1]
        if reads and is_first and not _is_dropping_gradients():
            self._read.add(id(parameter))

    def changes(self) -> list[tuple[Any, Any]]:
        """Each parameter that has another gradient now, with that gradient."""
        return [(each, each.grad) for each, first in self._found.values() if each.grad is not first]

    def put_back(self) -> None:
        assign(list(self._found.values()))

    def _kind(self, gradient: Any) -> int:
        return self._capture.classify(*span(gradient)) if gradient.numel() else OUTSIDE

    def objection(self) -> str | None:
        for _, gradient in self.changes():
            if gradient is None:
                continue
            if not is_plain(gradient) or not gradient.is_cuda:
                return "the function leaves a gradient that is not a dense tensor on the device"
            if gradient.requires_grad:
                return "the function leaves a gradient with a history: do without create_graph"
            if self._kind(gradient) == ARGUMENT:
                return "the function makes an argument the gradient of a parameter: assign a clone"
        return None

    def new_gradients(self) -> list[tuple[Any, Any]]:
        changes = [pair for pair in self.changes() if pair[1] is not None]
        return [pair for pair in changes if self._kind(pair[1]) != OUTSIDE]

    def tell(self, gradients: Gradients) -> None:
        for parameter, first in self._found.values():
            is_used = first is not None and is_plain(first) and first.data_ptr() in self.addresses
            gradients.add(parameter).is_read |= is_used or id(parameter) in self._read
        for parameter, gradient in self.new_gradients() if self._capture.running else ():
            gradients.add(parameter).adopt(gradient)

    def delivery(self, gradients: Gradients) -> Callable[[], None] | None:
        """What each replay has to call. Like a result, a new gradient is copied out of the pool."""
        new = self.new_gradients()
        made = {id(parameter) for parameter, _ in new}
        # The parameters are not kept alive. The key changes when one of them dies.
        assigned = [
            (gradients.watch(parameter), None if id(parameter) in made else gradient)
            for parameter, gradient in self.changes()
        ]
        copied = [(gradients.add(each), gradient, _layout(gradient)) for each, gradient in new]
        sources, device = list(batches([gradient for _, gradient in new])), self._capture.device

        def deliver() -> None:
            assign([(reference(), gradient) for reference, gradient in assigned])
            with on_current_stream(device):
                buffers = [each.free_buffer(like, layout) for each, like, layout in copied]
                for to, source in zip(batches(buffers), sources, strict=True):
                    torch._foreach_copy_(to, source)
            assign([(c[0].reference(), b.detach()) for c, b in zip(copied, buffers, strict=True)])

        return deliver if assigned else None


def assign(pairs: Sequence[tuple[Any, Any]]) -> None:
    for parameter, gradient in pairs:
        if parameter is not None:
            parameter.grad = gradient
