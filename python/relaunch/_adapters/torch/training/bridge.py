"""Makes a replayed forward pass one node of the program's own autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .nesting import flatten_result
from .tape import Part, Tape

_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class _Pass(NamedTuple):
    part: Part
    backward: Callable[..., Any] | None  # Without this, the backward pass is eager.
    lease: object  # While this lives, no replay overwrites the tape's saved tensors.


class Replayed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, own: _Pass, values: Sequence[Any], *sources: Any) -> Any:
        context.own, context.sources, context.saves = own, sources, own.part.saves_tensors
        context.set_materialize_grads(False)
        context.save_for_backward(*own.part.saved_outside)
        return tuple(value.detach() for value in values)

    @staticmethod
    def backward(context: Any, *given: Any) -> Any:
        if context.saves:
            _ = (
                context.saved_tensors
            )  # This raises if one has changed, or if the pass has been run.
        own, sources = context.own, context.sources
        found: Sequence[Any]
        if all(each is None for each in given):
            found = [None] * len(own.part.leaves)
        elif torch.is_grad_enabled():
            found = _differentiable_gradients(own, given, sources)
        elif own.backward:
            found = own.part.replayed_gradients(own.backward, given)
        else:
            found = own.part.gradients(given)
        if context.saves and not _keeps_graph():
            context.own = context.sources = None
        return None, None, *found


def _differentiable_gradients(own: _Pass, given: Sequence[Any], sources: Sequence[Any]) -> Any:
    """For `create_graph`. The gradients extend the tape, and get a node of their own."""
    linked = [at for at, each in enumerate(given) if each is not None and each.requires_grad]
    leaves = list(given)
    for at in linked:
        leaves[at] = given[at].detach().requires_grad_()
    found = list(own.part.gradients(leaves, create_graph=True))
    places = [at for at, each in enumerate(found) if each is not None and each.requires_grad]
    outputs = [found[at] for at in places]
    part = Part(
        outputs, [*own.part.leaves, *(leaves[at] for at in linked)], own.part.saved_outside, True
    )
    values = Replayed.apply(
        _Pass(part, None, own.lease), outputs, *sources, *(given[at] for at in linked)
    )
    for at, value in zip(places, values, strict=True):
        found[at] = value
    return found


def with_history(
    result: Any, tape: Tape, given: Sequence[Any], backward: Callable[..., Any], lease: object
) -> Any:
    """`result` is a replay's, and `given` are the leaves of its call."""
    is_one = isinstance(result, torch.Tensor)
    tree = None if is_one else flatten_result(result)
    leaves = tree.leaves if tree else [result]
    for part, places, sources in tape.parts:
        values = Replayed.apply(
            _Pass(part, backward, lease if part.saves_tensors else None),
            [leaves[each[0]] for each in places],
            *[given[each] if isinstance(each, int) else each() for each in sources],
        )
        for its_places, value in zip(places, values, strict=True):
            for place in its_places:
                leaves[place] = value
    return tree.build(iter(leaves)) if tree else leaves[0]
