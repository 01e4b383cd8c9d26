"""What NumPy, PyTorch and the built-ins get when they ask a placeholder for a special method."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core

# These ufuncs are recorded, as the operators are. The order is that of the core's operations.
RECORDED_UFUNCS = ("add", "subtract", "multiply", "divide", "negative")
_BUILT_INS: dict[str, Callable[..., Any]] = {
    "__ceil__": math.ceil,
    "__complex__": complex,
    "__floor__": math.floor,
    "__format__": format,
    "__round__": round,
    "__trunc__": math.trunc,
}


def number_of(value: Any) -> Any:
    """A placeholder's number, or else the value. This is no look, so it must decide nothing."""
    found = _core._placeholder(value)
    return found[0] if found else value


def _looked_at(value: Any, what: str) -> Any:
    cls = type(value)
    if cls is dict:
        return {name: _looked_at(item, what) for name, item in value.items()}
    if cls is slice:
        return slice(*_looked_at((value.start, value.stop, value.step), what))
    if cls is tuple or cls is list:
        return cls(_looked_at(item, what) for item in value)
    return _core._look(value, what)


def _call_looking(
    function: Callable[..., Any], what: str, args: Sequence[Any], kwargs: dict[str, Any] | None
) -> Any:
    return function(*_looked_at(args, what), **_looked_at(kwargs or {}, what))


def _ufunc(ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__
    if method != "__call__" or kwargs or name not in RECORDED_UFUNCS:
        return _call_looking(getattr(ufunc, method), f"numpy.{name}", inputs, kwargs)
    result = ufunc(*map(number_of, inputs))
    return _core._record(RECORDED_UFUNCS.index(name), result, *inputs)


def _torch_function(
    function: Any, _types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
) -> Any:
    return _call_looking(function, "a PyTorch operation", args, kwargs)


def follow_protocol(
    name: str, placeholder: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None
) -> Any:
    """The extension calls this for the special method `name`."""
    kwargs = kwargs or {}
    if name == "__torch_function__":
        return _torch_function(*args, **kwargs)
    if name == "__array_function__":
        function, _, args, kwargs = args
        return _call_looking(function, f"numpy.{function.__name__}", args, kwargs)
    if name == "__array_ufunc__":
        return _ufunc(*args, **kwargs)
    if name == "__array__":
        return sys.modules["numpy"].array(_core._look(placeholder, "NumPy"), *args[:1])
    if name == "__reduce_ex__":
        number = _core._look(placeholder, "a copy or a pickle")
        return type(number), (number,)
    return _BUILT_INS[name](_core._look(placeholder, f"{name.strip('_')}()"), *args)
