"""Tensors by __cuda_array_interface__, in pinned and managed memory, and of under a byte."""

import ctypes

import numpy as np
import pytest

import relaunch

CUDA_HOST, CUDA_MANAGED, PADDED = 3, 13, 4


class ByProperty:
    def __init__(self, tensor):
        self.show(tensor)

    def show(self, tensor):
        self._tensor = tensor

    @property
    def __cuda_array_interface__(self):
        return self._tensor.__cuda_array_interface__


class ByAttribute:
    def __init__(self, tensor, **changes):
        self.show(tensor, **changes)

    def show(self, tensor, **changes):
        self.__cuda_array_interface__ = {**tensor.__cuda_array_interface__, **changes}


@pytest.mark.parametrize("given", ["as an argument", "without guards", "in a closure"])
@pytest.mark.parametrize("kind", [ByProperty, ByAttribute])
def test_an_interface_that_moves_is_followed(gpu, kind, given):
    x, targets = gpu.new(1), [gpu.new(), gpu.new()]
    window = type("NeverSeenBefore", (kind,), {})(targets[0])
    step = relaunch.graphed(
        lambda x, y: gpu.axpy(1.0, x, window if y is None else y), guards=given != "without guards"
    )
    for target in targets:
        window.show(target)
        for _ in range(6):
            step(x, None if given == "in a closure" else window)
    assert [gpu.read(each) for each in targets] == [6, 6]
    assert step.stats().replays >= 6


def test_an_interfaces_layout_is_kept(gpu):
    tensor = relaunch.from_dlpack(np.arange(6, dtype=np.int16).reshape(2, 3)).to(gpu.device)
    assert relaunch.from_dlpack(ByAttribute(tensor)).numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    data = (tensor.data_ptr(), True)
    turned = relaunch.from_dlpack(ByAttribute(tensor, shape=(3, 2), strides=(2, 6), data=data))
    assert (turned.numpy().tolist(), turned.read_only) == ([[0, 3], [1, 4], [2, 5]], True)
    assert turned.__cuda_array_interface__["strides"] == (2, 6)
    assert not hasattr(relaunch.empty(1), "__cuda_array_interface__")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"typestr": ">f8"}, "no such dtype"),
        ({"mask": 1}, "has a mask"),
        ({"data": None}, "is not valid"),
        ({"shape": (2,), "strides": (3,)}, "whole number of elements"),
        ({"strides": (8, 8)}, "do not fit its shape"),
    ],
)
def test_a_bad_interface_is_named(gpu, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpu.axpy(1.0, ByAttribute(gpu.new(), **changes), gpu.new())


class Relabelled:
    """Exports a tensor with another device type or other flags, as CuPy or PyTorch may."""

    def __init__(self, tensor, device_type=None, flags=0):
        self._tensor, self._flags = tensor, flags
        self._type = device_type or tensor.__dlpack_device__()[0]

    def __dlpack_device__(self):
        return self._type, 0

    def __dlpack__(self, stream=None, max_version=None):
        capsule = self._tensor.__dlpack__(stream=stream, max_version=max_version)
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        get_pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
        managed = get_pointer(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(managed + 24).value = self._flags
        ctypes.c_int32.from_address(managed + 40).value = self._type
        return capsule


def test_managed_memory_is_its_cuda_devices(gpu):
    x, y = (relaunch.from_dlpack(Relabelled(gpu.new(1), CUDA_MANAGED)) for _ in range(2))
    step, _ = gpu.adder()
    for value in range(5):
        step(1.0, x.fill_(value), y)
    assert (y.device, gpu.read(y), step.stats().replays) == (gpu.device, 11, 3)


@pytest.fixture
def pinned(gpu):
    address = ctypes.c_void_p()
    assert gpu.driver.cuMemHostAlloc(ctypes.byref(address), ctypes.c_size_t(8), 0) == 0
    memory = np.ctypeslib.as_array((ctypes.c_double * 1).from_address(address.value))
    yield relaunch.from_dlpack(Relabelled(memory, CUDA_HOST))
    relaunch.synchronize(gpu.device)
    assert gpu.driver.cuMemFreeHost(address) == 0


def test_a_launcher_that_takes_pinned_memory_first_is_replayed(gpu, pinned):
    (step, _), y = gpu.adder(), gpu.new()
    for value in range(5):
        step(1.0, pinned.fill_(value), y)
        relaunch.synchronize(gpu.device)
    assert (gpu.read(y), step.stats().replays) == (10, 3)


def test_pinned_memory_is_copied_and_read_as_the_hosts(gpu, pinned):
    assert str(pinned.device) == "cuda_host:0"
    pinned.copy_(gpu.new(3))
    gpu.axpy(2.0, gpu.new(2), pinned)
    assert pinned.numpy()[0] == memoryview(pinned)[0] == gpu.read(pinned.to(gpu.device)) == 7


@pytest.fixture(scope="module")
def nibbles():
    return relaunch.compile("""
        void count(int n, uint8_t *x) { for (int i = 0; i < n / 2; i++) x[i] += 0x11; }
        void last(int n, const uint8_t *x, int64_t *out) { *out = x[n / 2 - 1] >> 4; }
        void wide(const int16_t *x) {}
    """)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float4_e2m1fn"])
def test_packed_elements_are_replayed_copied_and_returned(nibbles, dtype):
    @relaunch.graphed
    def step(x):
        nibbles.count(6, x)
        return relaunch.empty(6, dtype).copy_(x)

    x, out = relaunch.empty(6, dtype).fill_(0), np.zeros(1, np.int64)
    results = [step(x) for _ in range(5)]
    for calls, result in enumerate(results, 1):
        nibbles.last(6, result, out)
        assert (out[0], result.dtype, result.nbytes) == (calls, dtype, 3)
    assert step.stats().replays == 3
    with pytest.raises(TypeError, match=f"of int16, not of {dtype}"):
        nibbles.wide(x)


def test_pytorchs_name_for_a_pair_of_nibbles():
    assert relaunch.empty(3, "float4_e2m1fn_x2").dtype == "float4_e2m1fnx2"


def test_padded_elements_are_not_taken_for_packed_ones():
    with pytest.raises(TypeError, match="padded to a byte"):
        relaunch.from_dlpack(Relabelled(relaunch.empty(4, "int4"), flags=PADDED))
