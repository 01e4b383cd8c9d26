"""Decides whether a call that was given an array is host code, which a replay would skip."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._adapters.lookup import memory_of
from .._adapters.protocol import ARGUMENT, OUTSIDE, Capture
from .._reasons import Reason

# These read no element, or else give a new array, which is judged where it is used.
_HARMLESS = frozenset(
    """
    array_split atleast_1d atleast_2d atleast_3d broadcast_to can_cast cast diagonal empty_like
    expand_dims flip full_like hsplit imag iscomplexobj isrealobj may_share_memory moveaxis ndim
    ones_like ravel real reshape result_type setflags shape shares_memory size sliding_window_view
    split squeeze swapaxes to_device transpose unstack view vsplit zeros_like
    """.split()  # noqa: SIM905
)

# NumPy calls methods on arrays that it has made to hold one scalar, but never these conversions.
_READS = frozenset({"bool()", "float()", "indexing", "int()"})
_BUFFERS = (
    ("array", "array"),
    ("builtins", "bytearray"),
    ("builtins", "memoryview"),
    ("ctypes", "Array"),
)
_MAX_HOOKED_TYPES = 64

_hooked: set[type] = set()


def _hook(cls: object, *, calls: bool, methods: bool = False) -> None:
    if not isinstance(cls, type) or cls in _hooked:
        return
    _hooked.add(cls)
    (_core._hook_calls if calls else _core._hook_arrays)(cls)
    for name, member in vars(cls).items() if methods else ():
        is_public = not name.startswith("_")
        if isinstance(member, types.MethodDescriptorType) and is_public and name not in _HARMLESS:
            _core._hook_method(member)


def hook_argument(value: object) -> None:
    """Hooks an argument's type, if it is a subclass of NumPy's array or a buffer of Python's."""
    for module, name in (("numpy", "ndarray"), *_BUFFERS):
        base = getattr(sys.modules.get(module), name, None)
        if isinstance(base, type) and isinstance(value, base):
            _hook(base, calls=False, methods=True)
            if len(_hooked) < _MAX_HOOKED_TYPES:
                _hook(type(value), calls=False)


def hook_loaded_libraries() -> object:
    """Hooks the libraries that are imported by now. Gives NumPy's C interface, if it is one."""
    _hook(getattr(sys.modules.get("tvm_ffi"), "Function", None), calls=True)
    _hook(getattr(sys.modules.get("numba.core.registry"), "CPUDispatcher", None), calls=True)
    numpy: Any = sys.modules.get("numpy")
    if not hasattr(numpy, "dot"):
        return None
    _hook(numpy.ndarray, calls=False, methods=True)
    _hook(numpy.ufunc, calls=True, methods=True)
    if not isinstance(numpy.dot, types.FunctionType):
        _hook(type(numpy.dot), calls=True)
    core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get(
        "numpy.core._multiarray_umath"
    )
    has_handlers = hasattr(core, "get_handler_name")
    return getattr(core, "_ARRAY_API", None) if has_handlers else None


def _operands(target: Any, args: object, kwargs: dict[str, Any] | None) -> Iterator[Any]:
    given: tuple[Any, ...] = args if isinstance(args, tuple) else (args,)
    for value in (target, *given, *(kwargs or {}).values()):
        yield from value if type(value) in (tuple, list) else (value,)


def judge(
    capture: Capture,
    names: dict[int, str],
    what: str | None,
    target: Any,
    args: object,
    kwargs: dict[str, Any] | None,
) -> None:
    """Refuses the capture if `what` of `target`, or else a call of it, touches host memory."""
    from_numpy = what or type(target).__module__.startswith("numpy")
    if not what:
        what = getattr(target, "__name__", None) or f"a {type(target).__module__} function"
    # With a device, an address is most likely for a copy that the driver captures.
    if (from_numpy and what in _HARMLESS) or (what == "ctypes" and not capture.on_host):
        return
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", ())
    for value in _operands(target, args, kwargs):
        is_array = isinstance(value, ndarray)
        may_be_seen = is_array or not from_numpy or value is target or id(value) in names
        memory = memory_of(value) if may_be_seen else None
        if not memory:
            continue
        kind = capture.classify(memory.begin, memory.end)
        if not memory.on_host:
            # The call is a launcher, and the driver captures what it does.
            if kind == OUTSIDE and capture.recording:
                capture.hold(value)
        elif kind == ARGUMENT or (
            (is_array or not from_numpy) and _matters(capture, kind, what, value)
        ):
            whose = "an argument" if kind == ARGUMENT else "an array"
            whose = f"argument '{names[id(value)]}'" if id(value) in names else whose
            capture.refuse(
                Reason.HOST_CODE,
                f"host code ({what}) used the contents of {whose}, and only kernels are replayed",
            )
            return


def _matters(capture: Capture, kind: int, what: str, array: object) -> bool:
    """Whether host code on memory that is no argument's refuses the run.

    Memory that a warm-up has made does not, since it may be a table that is filled only once.
    """
    is_scalar = getattr(array, "ndim", 1) == 0 and getattr(array, "base", None) is None
    judged = capture.recording and capture.on_host
    return kind == OUTSIDE or (judged and (what in _READS or not is_scalar))
