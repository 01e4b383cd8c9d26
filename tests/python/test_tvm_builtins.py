"""TVM's two builtins from our own registry, with a GraphCache as the VM, and no TVM."""

import numpy as np
import pytest

import relaunch

run_or_capture = relaunch.get_global_func("vm.builtin.cuda_graph.run_or_capture")
get_cached_alloc = relaunch.get_global_func("vm.builtin.cuda_graph.get_cached_alloc")


@pytest.fixture(scope="module")
def add():
    return relaunch.compile("void add(const float *x, float *y) { *y += *x; }").add


def test_each_call_has_the_effect_of_one_run_and_each_shape_a_graph(add):
    import tvm_ffi

    vm, x, y = relaunch.GraphCache(), np.ones(1, "float32"), np.zeros(1, "float32")
    runs = []

    def region(x, y):
        runs.append(x.shape)
        add(x, y)
        return y

    for calls, shape in enumerate([None, None, (1,), relaunch.Shape((1,)), tvm_ffi.Shape((1,))]):
        assert run_or_capture(vm, region, [x, y], 0, shape).data_ptr() == y.ctypes.data
        assert y[0] == calls + 1
    assert (vm.stats().graphs, vm.stats().replays, len(runs)) == (2, 3, 4)


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_an_output_has_real_values_from_the_first_call(where, cuda):
    vm, x = relaunch.GraphCache(), relaunch.empty(4, "float32", where)

    def clone(x):
        return relaunch.empty(4, "float32", where).copy_(x)

    for value in range(1, 4):
        x.fill_(value)
        assert list(run_or_capture(vm, clone, [x], 0).to("cpu").numpy()) == [value] * 4
    assert vm.stats().replays == 2


def test_numpy_code_beside_a_kernel_is_never_left_out(add):
    vm, x, y = relaunch.GraphCache(), np.ones(1, "float32"), np.zeros(1, "float32")

    def region(x, y):
        add(x, y)
        np.from_dlpack(y)[0] += 10

    for _ in range(5):
        run_or_capture(vm, region, [x, y], 0)
    assert (y[0], vm.stats().replays) == (55, 0)


def test_an_allocation_is_made_once_for_each_index_of_each_context():
    def addresses(vm):
        return [get_cached_alloc(vm, lambda: relaunch.empty(4), i).data_ptr() for i in (0, 1, 0)]

    vms = relaunch.GraphCache(), relaunch.GraphCache()
    first, second = map(addresses, vms)
    assert first[0] == first[2] and len({*first, *second}) == 4


def test_the_functions_own_exception_is_raised():
    def fail():
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        run_or_capture(relaunch.GraphCache(), fail, [], 0)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((print, []), "takes 4 or 5 arguments .*, not 3"),
        ((1, [], 0), "func must be a Function, not int"),
        ((print, 1, 0), "args must be an Array, not int"),
        ((print, [], "first"), "index must be an int"),
        ((print, [], 0, 1.5), "shape must be a Shape, not float"),
    ],
)
def test_a_wrong_argument_is_named(args, message):
    with pytest.raises(TypeError, match=message):
        run_or_capture(relaunch.GraphCache(), *args)


def test_they_need_neither_tvm_nor_tvm_ffi(run_python):
    run_python(
        """
        import sys
        sys.modules["tvm"] = sys.modules["tvm_ffi"] = None
        import relaunch, relaunch.tvm

        vm, x = relaunch.GraphCache(), relaunch.empty(1)
        run_or_capture = relaunch.get_global_func("vm.builtin.cuda_graph.run_or_capture")
        for _ in range(3):
            run_or_capture(vm, lambda x: x.fill_(1), [x], 0)
        assert vm.stats().replays == 2 and relaunch.attached_tvm_ffi() is None
        try:
            relaunch.tvm.install()
        except ImportError as error:
            assert "apache-tvm" in str(error)
        else:
            raise AssertionError("it was installed in nothing")
        """,
        env={"RELAUNCH_TVM_FFI": "0"},
    )
