"""A tape is the autograd graph of a recorded forward pass. Each replay fills its saved tensors."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ...protocol import OUTSIDE, Capture
from ..tensors import is_plain, span
from .gradients import batches
from .history import History, connected


@dataclasses.dataclass(eq=False)
class Part:
    """Outputs that share operations. As in eager code, each part has a backward pass of its own."""

    outputs: Sequence[Any]
    leaves: Sequence[Any]  # They take the places of the call's arguments and parameters.
    saved_outside: Sequence[Any]  # The program must not change these before the backward pass.
    saves_tensors: bool
    _buffers: dict[int, Any] = dataclasses.field(default_factory=dict)

    def gradients(self, given: Sequence[Any], create_graph: bool = False) -> Sequence[Any]:
        """Runs backward. `given` has the gradient of each output, or None."""
        used = [at for at, each in enumerate(given) if each is not None]
        found: Sequence[Any] = torch.autograd.grad(
            [self.outputs[at] for at in used],
            self.leaves,
            [given[at] for at in used],
            retain_graph=True,
            create_graph=create_graph,
            allow_unused=True,
        )
        return found

    def replayed_gradients(self, backward: Callable[..., Any], given: Sequence[Any]) -> list[Any]:
        """`backward` is `gradients` under `graphed`, and gives the graph's own tensors."""
        fixed = [None if g is None else self._buffer(at).copy_(g) for at, g in enumerate(given)]
        found = backward(self, fixed)
        # Autograd keeps what it is given as a `.grad`, and adds to it, so these must be copies.
        present = [each for each in found if each is not None]
        copies = (each for batch in batches(present) for each in torch._foreach_mul(batch, 1))
        return [None if each is None else next(copies) for each in found]

    def _buffer(self, place: int) -> Any:
        if place not in self._buffers:
            self._buffers[place] = torch.empty_like(self.outputs[place])
        return self._buffers[place]


# The place of an argument among a call's leaves, or else a parameter.
Source = int | weakref.ref[Any]


@dataclasses.dataclass
class Tape:
    """For each part, the places of its outputs among a result's leaves, and its leaves' sources."""

    parts: list[tuple[Part, list[list[int]], list[Source]]]


class TapeRecorder:
    """Cuts a recording off from the program's own autograd graph.

    A tape that led to a real parameter would run its hooks twice, and would launch on the stream
    that the parameter's node was made on. So the parameters are leaves of our own meanwhile.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._sources: dict[int, tuple[Any, Source]] = {}
        self._saved_outside: dict[int, Any] = {}
        self.storages: set[int] = set()  # Those of all that it saved.

    def stand_in(self, argument: Any, place: int, needs_gradient: bool) -> Any:
        """A copy, since the argument or its buffer may be used again before the backward pass."""
        leaf = argument.detach().requires_grad_(needs_gradient)
        if needs_gradient:
            self._sources[id(leaf)] = leaf, place
        return leaf.clone()

    def _pack(self, tensor: Any) -> Any:
        tensor = tensor.detach()
        storage = tensor.untyped_storage()._cdata if is_plain(tensor) else 0
        self.storages.add(storage)
        if storage and tensor.numel() and self._capture.classify(*span(tensor)) == OUTSIDE:
            self._saved_outside.setdefault(storage, tensor)
        return tensor

    @contextlib.contextmanager
    def recording(self, parameters: Sequence[weakref.ref[Any]]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for reference in parameters:
                if (parameter := reference()) is not None:
                    leaf = parameter.detach().requires_grad_(parameter.requires_grad)
                    torch._C._swap_tensor_impl(parameter, leaf)
                    stack.callback(torch._C._swap_tensor_impl, parameter, leaf)
                    self._sources[id(leaf)] = leaf, reference
            stack.callback(torch.clear_autocast_cache)  # Its references would prevent the swap.
            # With hooks, autograd does not object that a saved weight has been updated since.
            with torch.autograd.graph.saved_tensors_hooks(self._pack, _unpack):
                yield

    def knows(self, leaf: Any) -> bool:
        return id(leaf) in self._sources

    def tape(self, outputs: list[Any], places: list[list[int]], found: list[History]) -> Tape:
        parts = []
        for group in connected(found):
            reached = {identity for at in group for identity in found[at].leaves}
            known = [pair for identity, pair in self._sources.items() if identity in reached]
            part = Part(
                [outputs[at] for at in group],
                [leaf for leaf, _ in known],
                list(self._saved_outside.values()),
                bool(self.storages),
            )
            parts.append((part, [places[at] for at in group], [source for _, source in known]))
        # The saved tensors keep the hook, and so this object, which must not keep the tape.
        self._sources, self._saved_outside = {}, {}
        return Tape(parts)


def _unpack(tensor: Any) -> Any:
    return tensor
