"""Finds the tensors of a call that are copied, and puts others in their places."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .trees import TooLargeError, Tree, flatten

# An argument's name, and for a tensor that is nested in it, its index among the leaves.
Place = tuple[str, "int | None"]

_CONTAINERS = (list, tuple, dict)


def positions_of(function: Callable[..., Any], names: Sequence[str]) -> dict[str, int | None]:
    """Where each named argument is when it is given by position."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return dict.fromkeys(names)
    positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    named = positional + [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    for name in names:
        if name not in named and not (takes_any and isinstance(name, str)):
            raise ValueError(f"copy= or pad= names {name!r}, and the parameters are {named}")
    return {name: positional.index(name) if name in positional else None for name in names}


def leaves_of(value: object) -> Tree:
    return flatten(value, lambda _: False)


class Arguments:
    """`args` and `kwargs` are copies of the call's, which `replace` changes."""

    __slots__ = ("_homes", "_trees", "args", "kwargs", "places", "values")

    def __init__(
        self, positions: Mapping[str, int | None], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.args, self.kwargs = list(args), dict(kwargs)
        self.places: list[Place] = []
        self.values: list[Any] = []
        self._homes: list[tuple[Any, Any]] = []  # of each value: its container, and its key there
        self._trees: list[tuple[str, Tree, Any, Any]] = []
        for name, position in positions.items():
            home: tuple[Any, Any]
            if position is not None and position < len(args):
                value, home = args[position], (self.args, position)
            else:
                value, home = kwargs.get(name), (self.kwargs, name)
            if isinstance(value, _CONTAINERS):
                self._add_nested(name, value, home)
            elif value is not None:
                self.places.append((name, None))
                self.values.append(value)
                self._homes.append(home)

    def _add_nested(self, name: str, value: object, home: tuple[Any, Any]) -> None:
        try:
            tree = leaves_of(value)
        except TooLargeError as error:
            raise ValueError(f"argument '{name}' {error}") from None
        self._trees.append((name, tree, *home))
        for index, leaf in enumerate(tree.leaves):
            if hasattr(leaf, "__dlpack__"):
                self.places.append((name, index))
                self.values.append(leaf)
                self._homes.append((tree.leaves, index))

    def replace(self, tensors: Iterable[Any]) -> None:
        for (container, key), tensor in zip(self._homes, tensors):  # noqa: B905
            container[key] = tensor
        for _, tree, container, key in self._trees:
            container[key] = tree.build(iter(tree.leaves))

    def check_unchanged(self) -> None:
        """The function had copies of the lists and dicts, so its change to one would be lost."""
        for name, tree, container, key in self._trees:
            now = leaves_of(container[key])
            if now.form != tree.form or not all(map(operator.is_, now.leaves, tree.leaves)):
                raise ValueError(
                    f"the function changed the list or dict in argument '{name}', which is a copy"
                )
