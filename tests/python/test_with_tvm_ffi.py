"""One stream table, one ABI: against the real apache-tvm-ffi."""

import ctypes
import importlib
import os
import pickle
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm_ffi
import tvm_ffi.cpp
import tvm_ffi.testing

import relaunch

SOURCE = r"""
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/shape.h>
using namespace tvm::ffi;

void add(double a, TensorView x) {
  if (x.ndim() != 1) TVM_FFI_THROW(ValueError) << "x must be a vector, and has " << x.ndim();
  for (int64_t i = 0; i < x.size(0); i++) static_cast<float *>(x.data_ptr())[i] += a;
}

void store_sizes(Shape shape, Array<Tensor> outs) {
  for (size_t i = 0; i < outs.size(); i++) *static_cast<int64_t *>(outs[i].data_ptr()) += shape[i];
}

void throw_kind(String kind, String message) { throw Error(kind, message, ""); }

int64_t stream_of(DLDevice device) {
  return reinterpret_cast<int64_t>(TVMFFIEnvGetStream(device.device_type, device.device_id));
}

void copy(TensorView x, TensorView y, void *memcpy_async) {
  void *stream = TVMFFIEnvGetStream(x.device().device_type, x.device().device_id);
  auto call = reinterpret_cast<int (*)(void *, void *, size_t, void *)>(memcpy_async);
  TVM_FFI_ICHECK_EQ(call(y.data_ptr(), x.data_ptr(), GetDataSize(x), stream), 0);
}

void copy_through_scratch(TensorView x, TensorView y, void *memcpy_async) {
  Tensor scratch = Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, x.shape(), x.dtype(), x.device());
  if (memcpy_async) return copy(x, scratch, memcpy_async), copy(scratch, y, memcpy_async);
  memcpy(scratch.data_ptr(), x.data_ptr(), GetDataSize(x));
  memcpy(y.data_ptr(), scratch.data_ptr(), GetDataSize(x));
}

Any echo(Any value) { return value; }
String type_of(AnyView value) { return value.GetTypeKey(); }
Any apply(Function function, Any value) { return function(value); }
"""
FUNCTIONS = ["add", "store_sizes", "throw_kind", "stream_of", "copy", "echo", "type_of", "apply"]
FUNCTIONS += ["copy_through_scratch"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inline")
    module = tvm_ffi.cpp.load_inline(
        "kernels",
        cpp_sources=SOURCE,
        functions=FUNCTIONS,
        extra_cflags=["-O0"],
        build_directory=str(folder),
    )
    [path] = folder.glob("**/kernels*.so")
    return module, path


@pytest.fixture(scope="module")
def theirs(built):
    return built[0]


@pytest.fixture(scope="module")
def ours(built):
    return relaunch.load_module(built[1])


@pytest.fixture(params=["load_module", "kernel"])
def kernel_named(request, ours, theirs):
    if request.param == "load_module":
        return ours.__getitem__
    return lambda name: relaunch.kernel(theirs[name], name=name)


ONE_TABLE = """
import ctypes
library = ctypes.CDLL(relaunch.attached_tvm_ffi())
library.TVMFFIEnvGetStream.restype = ctypes.c_void_p
device = tvm_ffi.device("cuda:1")

def all_read():
    in_c = library.TVMFFIEnvGetStream(2, 1) or 0
    return {relaunch.get_raw_stream(device), tvm_ffi.get_raw_stream(device), in_c}

assert all_read() == {5}
with relaunch.use_raw_stream(device, 6):
    assert all_read() == {6}
    with tvm_ffi.use_raw_stream(relaunch.device(device), 7):
        assert all_read() == {7}
    assert all_read() == {6}
assert library.TVMFFIEnvSetStream(2, 1, ctypes.c_void_p(8), None) == 0
assert all_read() == {8}
"""
# Where it finds these, tvm_ffi spends seconds on importing them.
NO_EXTRAS = "import sys; sys.modules.update(torch=None, ml_dtypes=None, cuda=None)\n"


@pytest.mark.parametrize("order", [("relaunch", "tvm_ffi"), ("tvm_ffi", "relaunch")], ids="-".join)
def test_one_table_in_either_import_order(run_python, order):
    first, second = order
    run_python(
        f"{NO_EXTRAS}import {first}\n"
        f"assert {second!r} not in sys.modules\n"
        f"{first}.use_raw_stream({first}.device('cuda:1'), 5).__enter__()\n"
        f"import {second}\n{ONE_TABLE}"
    )


def test_the_environment_can_keep_the_tables_apart(run_python, built):
    run_python(
        f"""if True:
        {NO_EXTRAS}
        import relaunch, tvm_ffi
        device = tvm_ffi.device("cuda:0")
        with relaunch.use_raw_stream(device, 1), tvm_ffi.use_raw_stream(device, 2):
            assert (relaunch.get_raw_stream(device), tvm_ffi.get_raw_stream(device)) == (1, 2)
        assert relaunch.attached_tvm_ffi() is None
        try:
            relaunch.load_module({str(built[1])!r}).throw_kind("IndexError", "still ours to read")
        except IndexError as error:
            sys.exit(str(error) != "still ours to read")
        sys.exit("nothing was raised")
        """,
        env={"RELAUNCH_TVM_FFI": "0"},
    )


def test_an_unknown_abi_is_refused_by_name(run_python, tmp_path):
    library = tmp_path / "tvm_ffi/lib/libtvm_ffi.so"
    library.parent.mkdir(parents=True)
    (tmp_path / "tvm_ffi/__init__.py").touch()
    source = "void TVMFFIGetVersion(unsigned *v) { v[0] = 7, v[1] = 3, v[2] = 1; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    process = run_python(
        """
        import relaunch
        assert relaunch.attached_tvm_ffi() is None
        with relaunch.use_raw_stream("cuda", 5):
            assert relaunch.get_raw_stream("cuda") == 5
        """,
        env={"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"},
    )
    assert f"{library} has TVM-FFI ABI 7.3.1" in process.stderr


def test_without_tvm_ffi_there_is_no_warning(run_python):
    process = run_python(
        """
        import sys
        sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
        import runpy
        runpy.run_module("relaunch", run_name="__main__")
        """
    )
    assert process.stdout.endswith("not attached (apache-tvm-ffi is not installed)\n")
    assert process.stderr == ""


@pytest.mark.parametrize("package", ["tvm_ffi", "relaunch"])
def test_a_program_for_tvm_ffi_runs_with_the_import_changed(package, theirs):
    ffi, stream = importlib.import_module(package), importlib.import_module(f"{package}.stream")
    device = ffi.device("cuda", 1)
    assert (device.type, device.index, str(device)) == ("cuda", 1, "cuda:1")
    with ffi.use_raw_stream(device, 123) as outer, stream.StreamContext(device, 456):
        assert isinstance(outer, ffi.StreamContext)
        assert (outer.device_type, outer.device_id, outer.stream) == (2, 1, 123)
        assert stream.get_raw_stream(device) == theirs.stream_of(device) == 456
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(theirs.stream_of, device).result() == 0
    assert ffi.get_raw_stream(device) == 0
    with pytest.raises(ValueError, match="only accepts int or c_void_p"):
        ffi.use_raw_stream(device, "1")


@pytest.mark.parametrize("wrap", [np.asarray, tvm_ffi.from_dlpack, relaunch.from_dlpack])
def test_a_cpu_kernel_is_replayed(kernel_named, wrap):
    add, store_sizes = kernel_named("add"), kernel_named("store_sizes")

    @relaunch.graphed
    def step(x, a, b):
        add(0.5, x)
        store_sizes(tvm_ffi.Shape((2, 3)), [a, b])

    x, a, b = np.zeros(3, np.float32), np.zeros(1, np.int64), np.zeros(1, np.int64)
    for _ in range(6):
        step(wrap(x), wrap(a), wrap(b))
    assert (x.tolist(), a[0], b[0], step.stats().replays) == ([3] * 3, 12, 18, 4)


def test_a_cpu_function_called_directly_is_host_code(theirs):
    step, x = relaunch.graphed(lambda x: theirs.add(1.0, x)), np.zeros(3, np.float32)
    with pytest.warns(relaunch.GraphWarning, match="relaunch.kernel"):
        for _ in range(5):
            step(x)
    assert (x[0], step.stats().replays) == (5, 0)


def test_a_direct_call_beside_a_kernel_is_never_dropped(theirs, ours):
    @relaunch.graphed
    def step(x, y):
        ours.add(1.0, y)
        theirs.store_sizes((1,), [x])

    x, y = relaunch.empty(1, "int64").fill_(0), np.zeros(1, np.float32)
    with pytest.warns(relaunch.GraphWarning, match="relaunch.kernel"):
        for _ in range(5):
            step(x, y)
    assert (x.numpy()[0], y[0]) == (5, 5)


def test_a_function_called_through_relaunch_is_host_code_too(ours):
    seen = []
    apply, note = ours.get_function("apply"), lambda x: seen.append(1)

    @relaunch.graphed
    def step(x, y):
        ours.add(1.0, y)
        apply(note, x)

    x, y = np.zeros(1, np.float32), np.zeros(1, np.float32)
    with pytest.warns(relaunch.GraphWarning, match="relaunch.kernel"):
        for _ in range(5):
            step(x, y)
    assert (len(seen), y[0]) == (5, 5)


def test_a_plain_function_that_launches_kernels_is_replayed(ours):
    step = relaunch.graphed(lambda x: ours.get_function("apply")(lambda x: ours.add(1.0, x), x))
    x = np.zeros(1, np.float32)
    for _ in range(5):
        step(x)
    assert (x[0], step.stats().replays) == (5, 3)


@pytest.mark.parametrize("how", ["directly", "load_module", "get_function", "kernel"])
def test_a_cuda_launcher_is_captured_and_its_buffers_are_kept(how, ours, theirs, cuda):
    copy = {
        "directly": theirs.copy,
        "load_module": ours.copy,
        "get_function": ours.get_function("copy"),
        "kernel": relaunch.kernel(theirs.copy),
    }[how]
    x, y, scratch = (relaunch.empty(3, "int32", cuda) for _ in range(3))
    driver_copy = ctypes.cast(ctypes.CDLL("libcuda.so.1").cuMemcpyDtoDAsync_v2, ctypes.c_void_p)

    @relaunch.graphed(guards=False)  # With guards, each new `scratch` would be another key.
    def step(x, y):
        copy(x, scratch, driver_copy)
        copy(scratch, y, driver_copy)

    for value in range(5):
        step(x.fill_(value), y)
        assert y.numpy().tolist() == [value] * 3
        scratch = relaunch.empty(3, "int32", cuda) if value else scratch
        relaunch.synchronize(cuda)
    assert step.stats().replays == 3


@pytest.mark.parametrize("kind", ["ValueError", "TypeError", "KeyError", "RuntimeError", "Custom"])
@pytest.mark.parametrize("queued", [False, True])
def test_an_error_keeps_its_kind_and_message(kernel_named, kind, queued):
    message = "naïve " * 500
    with pytest.raises(Exception, match="naïve") as caught:
        with relaunch.Stream() if queued else relaunch.use_raw_stream("cpu", 0):
            kernel_named("throw_kind")(kind, message)
            relaunch.synchronize()
    assert getattr(caught.value, "kind", type(caught.value).__name__) == kind
    assert caught.value.args == (message,)


def test_a_kernels_error_comes_through_a_graphed_function(kernel_named):
    add = kernel_named("add")
    step = relaunch.graphed(lambda x: add(1.0, x))
    x = np.zeros((2, 2), np.float32)
    for _ in range(3):
        with pytest.raises(ValueError, match="x must be a vector, and has 2"):
            step(x)


def test_errors_of_callbacks_cross_both_ways(ours, theirs):
    def fail(_):
        raise IndexError("from Python")

    ours_failing = ours.get_function("echo")(fail)
    for apply in (ours.get_function("apply"), theirs.apply):
        for function in (fail, tvm_ffi.convert(fail), ours_failing):
            with pytest.raises(IndexError, match="from Python"):
                apply(function, 0)
    with pytest.raises(ValueError, match="must be a vector"):
        theirs.apply(lambda x: ours.add(1.0, x), np.zeros((1, 1), np.float32))


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (None, "None"),
        (True, "bool"),
        (-(2**63), "int"),
        (0.5, "float"),
        ("more than seven bytes", "ffi.String"),
        (b"more than seven bytes", "ffi.Bytes"),
        (relaunch.device("cuda:2"), "Device"),
        (relaunch.DType("float16"), "DataType"),
        (relaunch.Shape((2, 3)), "ffi.Shape"),
        ((1, 2), "ffi.Array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_is_the_same_to_both(ours, theirs, value, name):
    assert ours.get_function("type_of")(value) == name
    echo = ours.get_function("echo")
    # To tvm_ffi our DType is a str and our Shape a tuple, and it has classes of its own for them.
    convert = {"DataType": tvm_ffi.dtype, "ffi.Shape": tvm_ffi.Shape}.get(name, lambda same: same)
    as_theirs = convert(value)
    for crossed in (echo(value), echo(theirs.echo(as_theirs)), echo(theirs.apply(echo, as_theirs))):
        assert (type(crossed), crossed) == (type(value), value)


def test_tensors_cross_without_a_copy_and_are_released(ours, theirs):
    x = np.arange(6.0)[::2]
    alive, echo = weakref.ref(x), ours.get_function("echo")
    crossed = [echo(x), echo(tvm_ffi.from_dlpack(x)), theirs.echo(relaunch.from_dlpack(x))]
    assert [type(t) for t in crossed[:2]] == [relaunch.Tensor] * 2
    assert all(np.from_dlpack(t).__array_interface__ == x.__array_interface__ for t in crossed)
    del x, crossed
    assert alive() is None


def test_functions_and_objects_cross_both_ways(ours, theirs):
    echo = ours.get_function("echo")
    assert echo(theirs.type_of)(1) == theirs.echo(ours.get_function("type_of"))(1) == "int"
    x = np.zeros(1, np.float32)
    theirs.echo(ours.add)(2.0, x)
    assert x[0] == 2
    mapping = echo(tvm_ffi.convert({"key": 1}))
    assert type(mapping) is relaunch.Object
    assert theirs.echo(mapping)["key"] == 1


def test_our_registry_falls_back_on_theirs():
    tvm_ffi.register_global_func("tests.theirs", lambda x: x + 1)
    try:
        assert relaunch.get_global_func("tests.theirs")(1) == 2
    finally:
        tvm_ffi.remove_global_func("tests.theirs")


def test_a_kernel_that_allocates_is_replayed(kernel_named, machine):
    kernel, on_cuda = kernel_named("copy_through_scratch"), machine.device.type == "cuda"
    driver_copy = ctypes.cast(ctypes.CDLL("libcuda.so.1").cuMemcpyDtoDAsync_v2, ctypes.c_void_p)
    step = relaunch.graphed(lambda x, y: kernel(x, y, driver_copy if on_cuda else None))
    x, y = machine.new(), machine.new()
    for value in range(6):
        bystander = machine.new(-1)
        step(x.fill_(value), y)
        assert (machine.read(y), machine.read(bystander)) == (value, -1)
    assert step.stats().replays == 4


@pytest.mark.parametrize("ffi", [tvm_ffi, relaunch], ids=["tvm_ffi", "relaunch"])
class TestProgramsThatRunOnBoth:
    def test_device_types(self, ffi):
        assert {kind.name: kind.value for kind in ffi.DLDeviceType} == {
            kind.name: kind.value for kind in tvm_ffi.DLDeviceType
        }
        assert ffi.device(ffi.DLDeviceType.kDLROCM, 5) == ffi.device("rocm:5")

    def test_a_subclass_of_device(self, ffi, monkeypatch):
        class Card(ffi.Device):
            __qualname__ = "Card"

            def __init__(self, slot):
                super().__init__("cuda", slot - 1)

        monkeypatch.setitem(globals(), "Card", Card)
        card, plain = Card(4), ffi.device("cuda:3")
        for each in (card, pickle.loads(pickle.dumps(card))):
            assert (type(each), each, hash(each)) == (Card, plain, hash(plain))
        assert ffi.get_global_func("testing.echo")(card) == plain
        with ffi.use_raw_stream(card, 64):
            assert ffi.get_raw_stream(plain) == 64

    def test_a_stream_object_is_passed_as_a_pointer(self, ffi):
        stream = type("Stream", (), {"__cuda_stream__": lambda self: (0, 0x40)})()
        assert ffi.get_global_func("testing.echo")(stream).value == 0x40

    def test_registering_by_a_decorator(self, ffi):
        @ffi.register_global_func("tests.cube", override=True)
        def cube(n):
            return n**3

        @ffi.register_global_func
        def tests_square(n):
            return n**2

        assert (cube(2), ffi.get_global_func("tests.cube")(3)) == (8, 27)
        assert ffi.get_global_func("tests_square")(3) == 9
        for name in ("tests.cube", "tests_square"):
            ffi.remove_global_func(name)
