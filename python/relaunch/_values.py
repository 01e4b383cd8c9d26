"""Values that Python has no type for, and the conversions that the extension leaves to Python."""

from __future__ import annotations

import sys

from . import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Shape(tuple[int, ...]):
    """Sizes that a packed function gets as a shape. A plain tuple becomes an array."""

    __slots__ = ()
    __module__ = "relaunch"


class DType(str):
    """A name such as "float32", which a packed function gets as a dtype and not as a string."""

    __slots__ = ()
    __module__ = "relaunch"


def dtype_name(dtype: object) -> str:
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    numpy = sys.modules.get("numpy")
    if numpy is not None and (
        isinstance(dtype, numpy.dtype)
        or (isinstance(dtype, type) and issubclass(dtype, numpy.generic))
    ):
        return str(numpy.dtype(dtype))
    raise TypeError(f"a dtype is a name such as 'float32', or NumPy's or PyTorch's, not {dtype!r}")


def copy_to_numpy(tensor: _core.Tensor) -> Any:
    if tensor.device.type == "cuda_host":
        _core.synchronize(_core._ambient_device())  # A kernel on the GPU may be writing to it.
    array = __import__("numpy").empty(tensor.shape, str(tensor.dtype))
    _core.from_dlpack(array).copy_(tensor)
    _core.synchronize()
    return array


def view_as_numpy(tensor: Any, dtype: object = None, **options: object) -> Any:
    return __import__("numpy").asarray(memoryview(tensor), dtype, **options)


def call_through_tvm_ffi(packed_function: int, pointer: int) -> object:
    import ctypes

    import tvm_ffi

    return tvm_ffi.Function.__from_extern_c__(packed_function)(ctypes.c_void_p(pointer))


def register_as_decorator(name: Any, override: bool) -> object:
    if callable(name):
        return _core.register_global_func(name.__name__, name, override)
    if not isinstance(name, str):
        raise TypeError(f"a function's name must be a str, not {type(name).__name__}")
    return lambda function: _core.register_global_func(name, function, override)


def device_of_class(cls: type[_core.Device], code: int, index: int) -> _core.Device:
    """Unpickles a subclass's device, without calling the subclass's constructor."""
    device = _core.Device.__new__(cls, code, index)
    _core.Device.__init__(device, code, index)
    return device


# The array interface's name for each dtype that both it and DLPack have.
_TYPESTRS = {
    "bool": "|b1",
    **{
        f"{name}{8 * size}": f"{'|' if size == 1 else '<'}{name[0]}{size}"
        for name, sizes in [
            ("int", (1, 2, 4, 8)),
            ("uint", (1, 2, 4, 8)),
            ("float", (2, 4, 8)),
            ("complex", (8, 16)),
        ]
        for size in sizes
    },
}
_DTYPES = {order + each[1:]: name for name, each in _TYPESTRS.items() for order in "<=|"}


def cuda_array_layout(interface: Any) -> tuple[tuple[object, ...], bool]:
    """The layout that a `__cuda_array_interface__` describes, and whether it is read-only."""
    try:
        (address, read_only), shape = interface["data"], tuple(interface["shape"])
        typestr, strides = interface["typestr"], interface.get("strides")
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"this __cuda_array_interface__ is not valid: {error!r}") from None
    if typestr not in _DTYPES:
        raise TypeError(f"a __cuda_array_interface__ has {typestr!r}, and DLPack has no such dtype")
    if interface.get("mask") is not None:
        raise TypeError("a __cuda_array_interface__ has a mask, and a tensor cannot")
    size = int(typestr[2:])
    if strides is None:
        steps = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            steps[axis - 1] = steps[axis] * shape[axis]
    elif any(step % size and count > 1 for step, count in zip(strides, shape, strict=False)):
        raise ValueError("a stride of a __cuda_array_interface__ is not a whole number of elements")
    else:
        steps = [step // size for step in strides]
    # The interface names no device.
    device = _core.device("cuda", _core._ambient_device().index)
    return (device, address or 0, 0, shape, steps, _DTYPES[typestr]), bool(read_only)


def cuda_array_interface(tensor: _core.Tensor) -> dict[str, object]:
    typestr = _TYPESTRS.get(tensor.dtype)
    if tensor.device.type != "cuda" or typestr is None:
        raise AttributeError(f"{tensor!r} has no __cuda_array_interface__")
    strides = tuple(step * int(typestr[2:]) for step in tensor.strides)
    return {
        "version": 3,
        "data": (tensor.data_ptr() if tensor.nbytes else 0, tensor.read_only),
        "shape": tensor.shape,
        "strides": None if tensor.is_contiguous() else strides,
        "typestr": typestr,
        "stream": _core.get_raw_stream(tensor.device) or 1,  # 1 is the default stream.
    }
