"""A graphed function, bound to an object."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from .._adapters.torch.dynamo import untraced

P = ParamSpec("P")
R = TypeVar("R")


class GraphedMethod(Generic[P, R]):
    """Unlike a plain method, it binds `precapture` too. All objects of a class share the cache."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, function: Any, instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    @untraced
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.__func__(self.__self__, *args, **kwargs)
        return result

    def precapture(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.__func__.precapture(self.__self__, *args, **kwargs)
        return result

    @property
    def __wrapped__(self) -> Callable[P, R]:
        return functools.partial(self.__func__.__wrapped__, self.__self__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphedMethod, (self.__func__, self.__self__)

    def __eq__(self, other: object) -> bool:
        same_function = isinstance(other, GraphedMethod) and other.__func__ is self.__func__
        return same_function and getattr(other, "__self__", None) is self.__self__

    def __hash__(self) -> int:
        return hash((id(self.__func__), id(self.__self__)))
