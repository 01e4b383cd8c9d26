"""Questions about classes, for code that runs on each instruction of a watched run."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

__all__ = ["QuickEnum", "cached_by_class", "is_a"]

T = TypeVar("T")

if TYPE_CHECKING:
    from builtins import isinstance as is_a
    from enum import IntEnum as QuickEnum
else:

    def is_a(value, classes):
        """Runs none of the value's code. `isinstance` would ask it for `__class__`."""
        return issubclass(type(value), classes)

    class QuickEnum:
        """Its members are small ints. Before Python 3.12 an Enum's are slow to look up."""


def cached_by_class(find: Callable[[type], T]) -> Callable[[type], T]:
    """It does not hash a class, which could run its metaclass's code, nor keep it alive."""
    answers: dict[int, tuple[T, object]] = {}

    @functools.wraps(find)
    def answer(cls: type) -> T:
        if (known := answers.get(id(cls))) is None:
            forget = functools.partial(answers.pop, id(cls))
            known = answers[id(cls)] = find(cls), weakref.ref(cls, forget)
        return known[0]

    return answer
