"""Lets a graphed PyTorch module be used wherever the module was. Guards follow this code."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class ModuleProxy:
    """Gets and sets the module's attributes and items, apart from the names that it has itself."""

    __wrapped__: Any
    _is_forwarding = False  # Until this is set, the proxy is setting up attributes of its own.

    def __getattr__(self, name: str) -> Any:
        if _is_special(name):
            raise AttributeError(f"a graphed module has no attribute {name!r}")
        value = getattr(self.__wrapped__, name)
        if isinstance(value, types.MethodType) and value.__self__ is self.__wrapped__:
            return self._chaining(value)
        return value

    def _chaining(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Keeps `model = model.eval()` graphed."""

        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            return self if result is self.__wrapped__ else result

        return call

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_forwarding and not _is_special(name):
            setattr(self.__wrapped__, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.__wrapped__)})

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self.__wrapped__)
        return items

    def __getitem__(self, key: object) -> Any:
        return self.__wrapped__[key]

    def __setitem__(self, key: object, value: object) -> None:
        self.__wrapped__[key] = value

    def __delitem__(self, key: object) -> None:
        del self.__wrapped__[key]
