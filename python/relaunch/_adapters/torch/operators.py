"""What a watched run needs to know about an operator and its operands."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# PyTorch marks these as views, though they may copy.
_MAYBE_VIEWS = names("to reshape reshape_as flatten contiguous")
_METADATA = names("detach_ squeeze_ unsqueeze_ t_ transpose_ as_strided_ is_pinned record_stream")
_BLANK = names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
# These look past a tensor's elements, or change where they are.
_LOCATING = ("as_strided", "is_set_to", "resize", "set_", "_reshape_alias", "_resize_output")
# These write their running statistics, although their schemas do not say so.
_NORMS = ("batch_norm", "instance_norm")
_SCALARS = frozenset({bool, float, int, str, type(None), torch.dtype})


class Operator(NamedTuple):
    name: str
    namespace: str | None
    is_built_in: bool
    computes: bool  # Otherwise it makes a view, or changes only a tensor's metadata.
    may_view: bool  # Whether it computes on some calls, and makes a view on others.
    is_blank: bool  # Whether it only allocates.
    is_random: bool
    needs_addresses: bool  # Whether a copy of an operand would not do as well.
    writes_statistics: bool
    written: tuple[tuple[int, str], ...]  # The place and the name of each parameter that it writes.


@functools.lru_cache(maxsize=4096)
def describe(operator: Any) -> Operator:
    name = getattr(operator, "_opname", None) or operator.__name__
    namespace, tags = getattr(operator, "namespace", None), getattr(operator, "tags", ())
    parameters = getattr(getattr(operator, "_schema", None), "arguments", ())
    is_built_in, may_view = namespace in ("aten", "prims"), name in _MAYBE_VIEWS
    return Operator(
        name,
        namespace,
        is_built_in,
        name not in _METADATA and (may_view or not getattr(operator, "is_view", False)),
        may_view,
        name in _BLANK,
        torch.Tag.nondeterministic_seeded in tags,
        not is_built_in or torch.Tag.inplace_view in tags or name.startswith(_LOCATING),
        any(norm in name for norm in _NORMS) and "backward" not in name,
        tuple(
            (place, each.name)
            for place, each in enumerate(parameters)
            if each.alias_info and each.alias_info.is_write
        ),
    )


def leaves_of(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, (list, tuple)):
            found += leaves_of(value)
        elif isinstance(value, dict):
            found += leaves_of(value.values())
        else:
            found.append(value)
    return found


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """Those on the meta device are left out."""
    found = []
    for value in values:
        if type(value) in _SCALARS:
            continue
        if isinstance(value, torch.Tensor):
            if not value.is_meta:
                found.append(value)
        elif isinstance(value, (list, tuple, dict)):
            found += tensors_in(value.values() if isinstance(value, dict) else value)
    return found
