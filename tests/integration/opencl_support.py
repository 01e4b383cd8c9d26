"""What the OpenCL tests share. Importing it switches the layer on, before any OpenCL call."""

import ctypes
import functools

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import relaunch

relaunch.opencl.enable()

N = 64
SOURCE = """
__kernel void add(__global float *x, float a) { x[get_global_id(0)] += a; }
__kernel void add_pair(__global float *x, float2 a) { x[get_global_id(0)] += a.x + a.y; }
__kernel void sum(__global float *x, __global const float *y) {
  x[get_global_id(0)] += y[get_global_id(0)];
}
"""

# A call that falls back warns, and tests that expect one say so.
warnings_are_errors = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


@functools.cache
def context():
    (pocl,) = (each for each in cl.get_platforms() if each.name == "Portable Computing Language")
    return cl.Context(pocl.get_devices()[:1])


@functools.cache
def queue():
    return cl.CommandQueue(context())


@functools.cache
def kernel(name):
    return cl.Kernel(_program(), name)


@functools.cache
def _program():
    return cl.Program(context(), SOURCE).build()


def add(on, buffer, amount=1):
    return kernel("add")(on, (N,), None, buffer, np.float32(amount))


def values(seed, size=N):
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def array(seed, size=N, allocator=None):
    return cla.to_device(queue(), values(seed, size), allocator=allocator)


def full(value, allocator=None):
    return cla.to_device(queue(), np.full(N, value, np.float32), allocator=allocator)


def same_bits(a, b):
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.get().tobytes() == b.get().tobytes()


def holds(array, value):
    return array.get().tolist() == [value] * array.size


def clblast(name, *arguments):
    """Calls a routine of the system's CLBlast, which is linked to the system's loader."""

    def converted(argument):
        if isinstance(argument, cla.Array):
            return ctypes.c_void_p(argument.data.int_ptr)
        return (ctypes.c_float if isinstance(argument, float) else ctypes.c_size_t)(argument)

    handle = ctypes.byref(ctypes.c_void_p(queue().int_ptr))
    status = ctypes.CDLL("libclblast.so.1")[name](*map(converted, arguments), handle, None)
    assert status == 0, status
