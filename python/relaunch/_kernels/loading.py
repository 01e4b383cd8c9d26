"""Kernels from shared libraries, ctypes, Numba and TVM-FFI."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import sys
from _ctypes import CFuncPtr
from collections.abc import Mapping
from typing import Any, cast

from .. import _core
from .prototypes import Prototype

# The keys are the letters by which both ctypes and NumPy name these types.
_C_TYPES = {
    "?": "bool",
    "b": "signed char",
    "B": "unsigned char",
    "c": "char",
    "h": "short",
    "H": "unsigned short",
    "i": "int",
    "I": "unsigned",
    "l": "long",
    "L": "unsigned long",
    "q": "long long",
    "Q": "unsigned long long",
    "f": "float",
    "d": "double",
    "F": "float complex",
    "D": "double complex",
    "P": "void *",
}
_NATIVE_ORDER = "__ctype_le__" if sys.byteorder == "little" else "__ctype_be__"
_NEEDS_THE_GIL = 4  # This is one of a ctypes function's flags.


class Module:
    """The functions of a shared library. Each attribute is one of them, as a kernel."""

    __module__ = "relaunch"

    def __init__(self, path: str, prototypes: Mapping[str, Prototype]) -> None:
        self._path = path
        self._library = _core._load_module(path)
        self._prototypes = prototypes

    def __getitem__(self, name: str) -> _core.Function:
        address = _core._own_symbol(self._path, name)
        if address and name in self._prototypes:
            text, struct_sizes, problem = self._prototypes[name]
            try:
                if not problem:
                    return _core._kernel_from_c(text, address, None, struct_sizes)
            except ValueError as error:
                problem = str(error)
            raise TypeError(f"{name} cannot be a kernel: {problem}")
        try:
            return _core._module_function(self._library, name, True)
        except LookupError as error:
            if address:
                raise KeyError(
                    f"{name!r} is neither packed nor a void function from relaunch.compile: give "
                    "it to relaunch.kernel, through ctypes"
                ) from None
            if name in self._prototypes:
                hint = 'it must not be static, and in C++ it must be extern "C"'
                raise KeyError(f"{name} is not exported: {hint}") from None
            known = [known for known in self._prototypes if _core._own_symbol(self._path, known)]
            problem = f"no kernel {name!r}, only {', '.join(known)}" if known else str(error)
            raise KeyError(problem) from None

    def __getattr__(self, name: str) -> _core.Function:
        if name.startswith("__") or "_prototypes" not in vars(self):
            raise AttributeError(name)
        try:
            function = self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None
        setattr(self, name, function)
        return function

    def get_function(self, name: str) -> _core.Function:
        """A packed function that is not a kernel: it runs at once, and may return a value."""
        return _core._module_function(self._library, name, False)

    def __repr__(self) -> str:
        return f"<relaunch.Module {self._path!r}>"


def load_module(path: str | os.PathLike[str]) -> Module:
    """Load, permanently, a shared library that exports packed functions as `__tvm_ffi_<name>`."""
    path = os.path.realpath(path)
    os.stat(path)  # A missing file raises the usual exception.
    try:
        return Module(path, {})
    except _core.Error as error:
        if "TVM's runtime" not in str(error) or not importlib.util.find_spec("tvm"):
            raise
    importlib.import_module("tvm")  # This loads the runtime.
    return Module(path, {})


def kernel(
    function: Any, prototype: str | None = None, *, name: str | None = None
) -> _core.Function:
    """Mark a ctypes function, a numba.njit or numba.cfunc one, or a tvm_ffi.Function as a kernel.

    Parameter types come from `argtypes`, or from a C `prototype`, which can also say `const`.
    """
    if isinstance(function, _core.Function) or (
        callable(function) and hasattr(type(function), "__chandle__")
    ):
        if prototype is not None:
            raise TypeError("a packed function has no prototype")
        return _core._kernel_from_packed(name or getattr(function, "__name__", "kernel"), function)
    if hasattr(function, "py_func") and hasattr(function, "nopython_signatures"):
        from .numba_kernels import NumbaKernel

        if prototype is not None:
            raise TypeError("a numba.njit function has no prototype")
        return cast(_core.Function, NumbaKernel(function, name or function.__name__))
    native = function.ctypes if hasattr(function, "native_name") else function
    if not isinstance(native, CFuncPtr):
        raise TypeError(
            "relaunch.kernel takes a ctypes function, a numba.njit or numba.cfunc one, or a "
            f"tvm_ffi.Function, not {type(function).__name__}: Python code runs on every call "
            "under relaunch.eager"
        )
    name = name or getattr(function, "__name__", "kernel")
    if native._flags_ & _NEEDS_THE_GIL:
        raise TypeError(f"{name} needs the GIL, and kernels run without it")
    address = ctypes.c_void_p.from_buffer_copy(native).value  # cast() would make a cycle.
    if not address:
        raise ValueError(f"{name} is a null function pointer")
    if prototype:
        return _core._kernel_from_c(prototype, address, function)
    text = _prototype(native, name)
    struct_sizes = tuple(map(_struct_size, native.argtypes))
    return _core._kernel_from_c(text, address, function, struct_sizes)


def _prototype(function: Any, name: str) -> str:
    if function.argtypes is None:
        raise TypeError(f"set the argtypes of {name}, or give relaunch.kernel its prototype")
    # ctypes assumes that a function returns c_int unless its `restype` has been set.
    if function.restype not in (None, ctypes.c_int):
        raise TypeError(f"{name} returns a value, and a kernel returns nothing")
    parameters = [_c_type(kind) for kind in function.argtypes]
    for position, (kind, parameter) in enumerate(zip(function.argtypes, parameters, strict=True)):
        if parameter is None:
            raise TypeError(
                f"parameter {position + 1} of {name} is a {getattr(kind, '__name__', kind)}, and "
                "a kernel takes numbers, and pointers to numbers or structs"
            )
    identifier = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    return f"void {identifier}({', '.join(map(str, parameters))})"


def _struct_size(pointer: Any) -> int:
    """The size of the struct that a ctypes type points to, or 0."""
    dtype, inner = getattr(pointer, "_dtype_", None), getattr(pointer, "_type_", None)
    if dtype is not None:
        return int(dtype.itemsize) if dtype.names else 0
    return ctypes.sizeof(inner) if inner and hasattr(inner, "_fields_") else 0


def _c_type(kind: Any) -> str | None:
    if _struct_size(kind):
        return "struct unnamed *"
    dtype = getattr(kind, "_dtype_", None)  # of numpy.ctypeslib.ndpointer
    inner = getattr(kind, "_type_", None)
    if dtype is not None:
        pointee = _C_TYPES.get(dtype.char) if dtype.isnative else None
    elif isinstance(inner, str):
        return _C_TYPES.get(inner) if getattr(kind, _NATIVE_ORDER, kind) is kind else None
    else:
        pointee = inner and _c_type(inner)
    return pointee and f"{pointee} *"
