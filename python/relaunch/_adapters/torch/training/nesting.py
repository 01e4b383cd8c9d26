"""Finds and replaces the tensors in a call's arguments or result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...._graphed import trees

Split = Callable[[Any], trees.Parts | None]


def flatten_result(result: object) -> trees.Tree:
    return trees.flatten(result, torch.is_tensor, trees.split_new)


def replaced(value: Any, by_id: Mapping[int, Any], split: Split = trees.split) -> Any:
    """Only the containers that have such a tensor in them are made again."""
    if id(value) in by_id:
        return by_id[id(value)]
    if not by_id or not (parts := split(value)):
        return value
    _, items, join = parts
    new = [replaced(item, by_id, split) for item in items]
    return value if all(a is b for a, b in zip(new, items, strict=True)) else join(new)


def replaced_in_result(result: Any, by_id: Mapping[int, Any]) -> Any:
    return replaced(result, by_id, trees.split_new)
