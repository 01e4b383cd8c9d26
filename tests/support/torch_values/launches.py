"""The one kernel that stands for every operation, and its twin, which runs a recipe."""

import atexit
import contextlib
import ctypes
import functools
import sys
import traceback

import torch

from . import randomness, recipes

_MAX_TENSORS = 255
_Addresses = ctypes.c_uint64 * _MAX_TENSORS
_PTX = f"""
.version 8.0
.target sm_80
.address_size 64
.visible .entry torch_value(
  .param .u64 recipe,
  .param .align 8 .b8 random_state[{ctypes.sizeof(randomness.State)}],
  .param .align 8 .b8 addresses[{ctypes.sizeof(_Addresses)}]
) {{ ret; }}
"""
_DEVICE_ASSERTION = 710

_standin = None
_own_kernels_run = 0


def connect(standin):
    global _standin
    if _standin is None:
        _standin = standin
        standin.register_kernel(
            "torch_value", _twin, [ctypes.c_uint64, randomness.State, _Addresses]
        )
        atexit.register(standin.finish)  # no twin can run once the interpreter has gone


def kernels_without_values():
    """Counts the kernels that have run and were not ours, such as Triton's."""
    return _standin.kernels_run() - _own_kernels_run


@contextlib.contextmanager
def as_native_code():
    """Hides a block from profile hooks, modes, autocast and autograd, as a C++ kernel is hidden."""
    hook = sys.getprofile()
    if callable(hook):
        sys.setprofile(None)
    try:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            with torch._C._DisableAutocast(), torch.no_grad():
                yield
    finally:
        if callable(hook):
            sys.setprofile(hook)


def _twin(grid, block, number, random_state, addresses):
    global _own_kernels_run
    # A random operation has also launched the kernel that moved its generator on.
    _own_kernels_run += 2 if any(random_state) else 1
    try:
        with as_native_code():
            recipes.by_number[number].run(addresses, randomness.seed_from(random_state))
    except Exception:
        traceback.print_exc()
        _standin.set_sticky_error(_DEVICE_ASSERTION)


def _call_driver(name, *args):
    if status := getattr(_standin.driver, name)(*args):
        raise RuntimeError(f"CUDA error: {name} gave {status}")


@contextlib.contextmanager
def _in_context(context):
    """Autograd's worker threads have no current context."""
    _call_driver("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _standin.driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


@functools.cache
def _load_kernel(device_index):
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    _call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device_index)
    with _in_context(context):
        _call_driver("cuModuleLoadData", ctypes.byref(module), _PTX.encode())
        _call_driver("cuModuleGetFunction", ctypes.byref(function), module, b"torch_value")
    return context, function


def launch(recipe, tensors, random_state, device):
    """Queues the recipe on PyTorch's current stream."""
    if len(tensors) > _MAX_TENSORS:
        raise NotImplementedError(f"{recipe.operator} has over {_MAX_TENSORS} tensors")
    addresses = _Addresses(*(tensor.data_ptr() for tensor in tensors))
    values = ctypes.c_uint64(recipe.number), random_state, addresses
    parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    stream = ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(device.index))
    context, function = _load_kernel(device.index)
    with _in_context(context):
        _call_driver("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)
