"""Kernels of numba.njit functions: a packed function is compiled for each set of types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from .. import _core

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
# Offsets in an rln_value, and in a tensor object: an rln_object and then an rln_tensor.
_VALUE_SIZE, _PAYLOAD = 16, 8
_DATA, _SHAPE, _STRIDES, _BYTE_OFFSET = 24, 48, 56, 64
_LAYOUT_FLAGS = 0x503  # NumPy's flags for C order, Fortran order, alignment and writability
_PLAIN = (bool, float, type(None))


class NumbaKernel:
    """A `numba.njit` function whose calls are launches. It takes positional arguments."""

    is_kernel = True

    def __init__(self, dispatcher: Any, name: str) -> None:
        self.__name__ = name
        self.__doc__ = dispatcher.__doc__
        self._dispatcher = dispatcher
        self._compiled: dict[tuple[object, ...], tuple[_core.Function, bool]] = {}

    def __call__(self, *args: Any) -> None:
        key = tuple([self._key(argument) for argument in args])
        kernel, is_plain = self._compiled.get(key) or self._compile(key, args)
        if is_plain:
            kernel(*args)
        else:
            kernel(*_flattened(args))

    def __repr__(self) -> str:
        return f"<relaunch kernel {self.__name__}>"

    def _key(self, value: Any) -> object:
        """Stands for Numba's type of the value, which takes much longer to find."""
        kind = type(value)
        if kind is np.ndarray:
            return value.dtype, value.ndim, value.flags.num & _LAYOUT_FLAGS
        if kind in _PLAIN or (kind is int and -(2**63) < value < 2**63):
            return kind
        return self._type_of(value)

    def _type_of(self, value: Any) -> Any:
        if found := _core._placeholder(value):
            value = found[0]  # Its type is in the key, and the launch takes its value.
        if type(value) is tuple:
            return types.BaseTuple.from_types([self._type_of(item) for item in value])
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            return self._dispatcher.typeof_pyval(value)
        tensor = _core.from_dlpack(value)
        if tensor.device.type != "cpu":
            raise TypeError(f"{self.__name__} runs on the CPU, and a tensor is on {tensor.device}")
        element = numba.from_dtype(np.dtype(str(tensor.dtype)))
        layout = "C" if tensor.is_contiguous() else "A"
        return types.Array(element, tensor.ndim, layout, readonly=tensor.read_only)

    def _compile(self, key: tuple[object, ...], args: Sequence[Any]) -> tuple[_core.Function, bool]:
        kinds = [self._type_of(argument) for argument in args]
        for position, kind in enumerate(kinds, 1):
            if not _is_supported(kind):
                given = type(args[position - 1]).__name__
                raise TypeError(
                    f"{self.__name__}: argument {position} is a {given} ({kind}), and a kernel "
                    "takes numbers, arrays of numbers, None and tuples of those"
                )
        packed = _packed_function(self._dispatcher, self.__name__, kinds)
        kernel = _core._kernel_from_packed_address(self.__name__, packed.address, packed)
        needs_flattening = (types.BaseTuple, types.Complex)
        is_plain = not any(isinstance(k, needs_flattening) or k == types.uint64 for k in kinds)
        self._compiled[key] = kernel, is_plain
        return kernel, is_plain


def _is_supported(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_supported, kind))
    if isinstance(kind, types.Array):
        return isinstance(kind.dtype, (types.Number, types.Boolean))
    return isinstance(kind, (types.Number, types.Boolean, types.NoneType))


def _flattened(values: Sequence[Any]) -> Iterator[Any]:
    """The values in the forms that a packed call has, in the order in which _Unpacker reads."""
    for value in values:
        if isinstance(value, tuple):
            yield from _flattened(value)
        elif isinstance(value, (complex, np.complexfloating)):
            yield from (value.real, value.imag)
        elif (
            not _core._placeholder(value) and isinstance(value, (int, np.uint64)) and value >= 2**63
        ):
            yield int(value) - 2**64
        else:
            yield value


class _Unpacker:
    """Emits the code that reads one rln_value after another, as Numba's values."""

    def __init__(self, context: Any, builder: Any, values: Any) -> None:
        self._context, self._builder, self._values = context, builder, values
        self._offset = _PAYLOAD - _VALUE_SIZE

    def _load(self, base: Any, offset: int, kind: Any) -> Any:
        place = self._builder.gep(base, [_INT64(offset)])
        return self._builder.load(self._builder.bitcast(place, kind.as_pointer()))

    def _next(self, kind: Any) -> Any:
        self._offset += _VALUE_SIZE
        return self._load(self._values, self._offset, kind)

    def read(self, kind: Any) -> Any:
        context, builder = self._context, self._builder
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, [self.read(item) for item in kind])
        if isinstance(kind, types.Array):
            return self._array(kind, self._next(_BYTE.as_pointer()))
        if isinstance(kind, types.Complex):
            number = context.make_complex(builder, kind)
            number.real = self.read(kind.underlying_float)
            number.imag = self.read(kind.underlying_float)
            return number._getvalue()
        if isinstance(kind, types.Float):
            return context.cast(builder, self._next(ir.DoubleType()), types.float64, kind)
        integer = self._next(_INT64)
        if isinstance(kind, types.NoneType):
            return context.get_dummy_value()
        return context.cast(builder, integer, types.int64, kind)

    def _array(self, kind: Any, tensor: Any) -> Any:
        context, builder, pointer = self._context, self._builder, _BYTE.as_pointer()
        data = self._load(tensor, _DATA, pointer)
        data = builder.gep(data, [self._load(tensor, _BYTE_OFFSET, _INT64)])
        sizes, steps = self._load(tensor, _SHAPE, pointer), self._load(tensor, _STRIDES, pointer)
        item_size = _INT64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        offsets = range(0, 8 * kind.ndim, 8)
        array = context.make_array(kind)(context, builder)
        populate_array(
            array,
            data=builder.bitcast(data, array.data.type),
            shape=[self._load(sizes, at, _INT64) for at in offsets],
            strides=[builder.mul(self._load(steps, at, _INT64), item_size) for at in offsets],
            itemsize=item_size,
            meminfo=None,
        )
        return array._getvalue()


def _packed_function(dispatcher: Any, name: str, kinds: Sequence[Any]) -> Any:
    """A numba.cfunc in the packed convention, which calls `dispatcher` with these types."""
    typing_context = dispatcher.typingctx
    typing_context.refresh()
    called = typing_context.resolve_function_type(numba.typeof(dispatcher), tuple(kinds), {})
    if called is None:
        raise TypeError(f"{name} has no signature for ({', '.join(map(str, kinds))})")
    if called.return_type != types.none:
        raise TypeError(f"{name} returns {called.return_type}, and a kernel returns nothing")
    arguments = types.Tuple(kinds)

    def forward(args: Any) -> None:
        dispatcher(*args)

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        inner = types.none(arguments)
        compiled = context.compile_subroutine(builder, forward, inner)
        values = _Unpacker(context, builder, operands[0]).read(arguments)
        status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, inner, [values])
        code = cgutils.alloca_once_value(builder, _INT32(0))
        # A cfunc would print the exception and go on, so it is made the launch's error instead.
        with builder.if_then(status.is_error, likely=False):
            python = context.get_python_api(builder)
            state = python.gil_ensure()
            context.call_conv.raise_error(builder, python, status)
            pointer = ir.FunctionType(_INT32, []).as_pointer()
            fail = builder.inttoptr(_INT64(_core._fail_address()), pointer)
            builder.store(builder.call(fail, []), code)
            python.gil_release(state)
        return builder.load(code)

    call = intrinsic(lambda context, values: (types.int32(types.voidptr), emit))
    signature = types.int32(types.voidptr, types.voidptr, types.int32, types.voidptr)
    return numba.cfunc(signature)(lambda self, values, count, result: call(values))
