"""Tests a value's class without running its code. `isinstance` would ask it for `__class__`."""

from typing import TYPE_CHECKING

__all__ = ["is_a"]

if TYPE_CHECKING:
    from builtins import isinstance as is_a
else:

    def is_a(value, classes):
        return issubclass(type(value), classes)
