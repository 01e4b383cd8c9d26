"""What the core's copies need of Python's objects. The extension calls these functions."""

from __future__ import annotations

import dataclasses
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import _core
from .._adapters.lookup import adapter_of, memory_of
from .guards.mentions import Mentions
from .guards.values import ATOMS, Category, category_of
from .trees import MAX_DEPTH, TooLargeError, Tree, flatten, split_new
from .trims import Span, Trim, trims_of

if TYPE_CHECKING:
    from .observer import WrappedFunction

# The arguments that the function gets, and for each that is a rebuilt container, its tree.
Replaced = tuple[tuple[Any, ...], dict[int, Tree]]

_MAX_SEARCHES = 64


@dataclasses.dataclass
class _MentionedTensors:
    # The keys are the ids of the objects among a call's arguments.
    by_objects: dict[tuple[int, ...], list[weakref.ref[Any]]] = dataclasses.field(
        default_factory=dict
    )


def _tree_of(value: object) -> Tree:
    return flatten(value, lambda _: False)


def is_written(wrapped: WrappedFunction, tensor: Any) -> bool:
    return adapter_of(tensor).is_written(wrapped.shared, tensor)


def objection(wrapped: WrappedFunction, tensor: Any) -> str:
    """Why a copy would not do for this tensor. It is empty if one would."""
    adapter = adapter_of(tensor)
    if not adapter.can_adopt(tensor):
        return f"is a {type(tensor).__name__}, which cannot be copied"
    if adapter.is_written(wrapped.shared, tensor):
        return "is copied, and the function also writes to its memory directly"
    return ""


def may_reach(wrapped: WrappedFunction, arguments: Sequence[object], begin: int, end: int) -> bool:
    """Whether the function might reach this memory other than through its tensor arguments.

    It is asked until a run has shown what the function reads. By then a copy has been made, so
    that would be too late for the first call.
    """
    objects = [each for each in arguments if category_of(type(each)) is Category.OBJECT]
    objects = [each for each in objects if type(each) not in ATOMS]
    known = wrapped.shared.of(_MentionedTensors).by_objects
    key = tuple(map(id, objects))
    if key not in known or any(reference() is None for reference in known[key]):
        if len(known) == _MAX_SEARCHES:
            known.clear()
        found = Mentions(wrapped.function, objects).tensors
        known[key] = [weakref.ref(each) for each in found if type(each).__weakrefoffset__]
    spans = (memory_of(reference()) for reference in known[key])
    return any(each and each.begin < end and begin < each.end for each in spans)


def adopt(buffer: _core.Tensor, like: Any) -> Any:
    return adapter_of(like).adopt(buffer, like)


def clone(tensor: Any) -> Any:
    return adapter_of(tensor).clone(tensor)


def copy_strided(given: Any, buffer: _core.Tensor, inward: bool) -> bool:
    adapter = adapter_of(given)
    if adapter.has_strided_copy:
        ours = adapter.adopt(buffer, given)
        adapter.copy(*((ours, given) if inward else (given, ours)))
    return adapter.has_strided_copy


def replace_tensors(
    arguments: tuple[Any, ...], given: Sequence[tuple[Any, int]], buffers: Sequence[Any]
) -> Replaced:
    """`given` has each copied tensor, with the position of the argument that it is, or is in."""
    buffer_of = {id(tensor): buffer for (tensor, _), buffer in zip(given, buffers, strict=True)}
    values, trees = list(arguments), {}
    for position in {position for _, position in given}:
        value = arguments[position]
        if id(value) in buffer_of:
            values[position] = buffer_of[id(value)]
            continue
        try:
            tree = _tree_of(value)
        except TooLargeError as error:
            raise ValueError(f"a copied argument {error}") from None
        tree.leaves[:] = [buffer_of.get(id(leaf), leaf) for leaf in tree.leaves]
        values[position], trees[position] = tree.build(iter(tree.leaves)), tree
    return tuple(values), trees


def check_unchanged(
    wrapped: WrappedFunction, replaced: Replaced, count: int, keywords: Sequence[str] | None
) -> None:
    """The function was given copies of the lists and dicts, so a change to one would be lost."""
    values, trees = replaced
    for position, tree in trees.items():
        now = _tree_of(values[position])
        if now.form != tree.form or not all(map(operator.is_, now.leaves, tree.leaves)):
            name = wrapped.name_at(position, count, keywords or ())
            raise ValueError(
                f"the function changed the list or dict in argument '{name}', which is a copy"
            )


def _deliver_leaf(leaf: Any, trim: Trim | str) -> Any:
    if not hasattr(leaf, "shape") and not adapter_of(leaf).has_own_keys:
        return leaf
    if isinstance(trim, Span):
        return _core._deliver(leaf, *trim)
    kind = type(leaf).__name__
    raise ValueError(
        trim if isinstance(trim, str) else f"trim has parts where the result is a {kind}"
    )


def _deliver(value: Any, trim: Trim | str, made: dict[tuple[int, object], Any], depth: int) -> Any:
    """What is in the result twice is delivered once, and what needs no change is not made again."""
    key = id(value), trim if isinstance(trim, Span) else id(trim)
    if key in made:
        return made[key]
    made[key] = value
    if parts := None if depth > MAX_DEPTH else split_new(value):
        _, items, join = parts
        trims = [trim] * len(items) if isinstance(trim, str) else trims_of(trim, value, parts)
        given = [_deliver(*pair, made, depth + 1) for pair in zip(items, trims, strict=True)]
        made[key] = value if all(map(operator.is_, given, items)) else join(given)
    else:
        made[key] = _deliver_leaf(value, trim)
    return made[key]


def deliver(wrapped: WrappedFunction, result: Any) -> Any:
    """The result as the caller gets it: trimmed, and with none of the buffers in it."""
    if hasattr(type(result), "__dlpack__"):
        return _deliver_leaf(result, wrapped.trim)
    return _deliver(result, wrapped.trim, {}, 0)
