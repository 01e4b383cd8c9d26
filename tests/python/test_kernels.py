"""Calling kernels, and making them of modules, ctypes and Numba."""

import array
import copy
import ctypes
import gc
import subprocess
import sys
import weakref

import numba
import numpy as np
import pytest

import relaunch

SOURCE = """
#include <relaunch/ffi.h>

void axpy(int64_t n, float a, const float *x, float *y) {
  for (int64_t i = 0; i < n; i++) y[i] += a * x[i];
}

void address_of(const void *p, uint64_t *out) { *out = (uintptr_t)p; }

void widths(double *out, int8_t a, uint8_t b, int16_t c, uint32_t d, int64_t e, _Bool f, float g,
            double h, int i, float j, double k, float l, double m, float n, double o, float p,
            double q, long r) {
  const double all[] = {a, b, c, d, (double)e, f, g, h, i, j, k, l, m, n, o, p, q, (double)r};
  for (int index = 0; index < 18; index++) out[index] = all[index];
}

int __tvm_ffi_increment(void *self, const rln_value *args, int32_t count, rln_value *result) {
  const rln_tensor *x;
  if (count != 1) return rln_set_error(RLN_INVALID_ARGUMENT, "IndexError", "one argument, please");
  if (rln_value_to_tensor(&args[0], &x)) return -1;
  *(float *)x->data += 1;
  return 0;
}

int __tvm_ffi_echo(void *self, const rln_value *args, int32_t count, rln_value *result) {
  return rln_value_own(&args[0], result);
}
"""
FLOATS = ctypes.POINTER(ctypes.c_float)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Built as a user would, with the flags that the package prints."""
    folder = tmp_path_factory.mktemp("library")
    (folder / "kernels.c").write_text(SOURCE)
    flags = f"$('{sys.executable}' -m relaunch --cflags --libs)"
    command = f"cc -shared -fPIC kernels.c -o kernels.so {flags}"
    subprocess.run(command, shell=True, cwd=folder, check=True)
    return folder / "kernels.so"


@pytest.fixture(scope="module")
def k():
    return relaunch.compile(SOURCE)


@pytest.fixture(params=["at once", "queued"])
def either_way(request):
    """The two have different paths through the extension."""
    with relaunch.Stream() if request.param == "queued" else relaunch.use_raw_stream("cpu", 0):
        yield


def check_replays(axpy):
    step = relaunch.graphed(lambda x, y: axpy(2, 2.0, x, y))
    x, y = np.zeros(2, np.float32), np.zeros(2, np.float32)
    for value in range(5):
        x[:] = value
        step(x, y)
    assert y.tolist() == [20, 20]
    assert step.stats().replays == 3


def test_every_scalar_type_arrives_in_registers_and_on_the_stack(k, either_way):
    out = np.zeros(18)
    values = [-128, 255, -300, 2**32 - 1, -(2**40), True, 0.5, 1e300, *range(-5, 5)]
    k.widths(out, *values)
    relaunch.synchronize()
    assert out.tolist() == values


def test_numpy_scalars_and_every_kind_of_tensor_are_taken(k, either_way):
    y = np.zeros(2, np.float32)
    ones = np.ones(2, np.float32)
    sources = [
        ones,
        ones.reshape(1, 2, 1),
        ones.view(type("Subclass", (np.ndarray,), {})),
        np.broadcast_to(ones, 2),
        array.array("f", [1, 1]),
        (ctypes.c_float * 2)(1, 1),
        relaunch.from_dlpack(ones),
        ctypes.c_void_p(ones.ctypes.data),
    ]
    for x in sources:
        k.axpy(np.int8(2), np.float32(0.5), x, y)
        k.axpy(2, 0.5, x, y)
    relaunch.synchronize()
    assert y.tolist() == [len(sources)] * 2


def test_a_void_pointer_takes_any_dtype_or_none(k, either_way):
    out = np.ones(1, np.uint64)
    for given, address in ((None, 0), (x := np.zeros(4, np.int16)[1:], x.ctypes.data)):
        k.address_of(given, out)
        relaunch.synchronize()
        assert out[0] == address


def vector(dtype=np.float32):
    return np.zeros(4, dtype)


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (0, 1.5, TypeError, r"argument 1 \(n\) must be int64, not float"),
        (0, 2**63, OverflowError, "argument 1: an int must fit in 64 bits"),
        (1, "2", TypeError, r"argument 2 \(a\) must be float32, not"),
        (1, 1j, TypeError, "argument 2: cannot pass a value of type complex"),
        (1, vector(), TypeError, r"argument 2 \(a\) must be float32, not"),
        (2, 5, TypeError, r"argument 3 \(x\) must be a tensor, not int"),
        (2, [0.0] * 4, TypeError, r"argument 3 \(x\) must be a tensor, not"),
        (2, vector(np.float64), TypeError, "argument 3 .* of float32, not of float64"),
        (2, vector(">f4"), TypeError, "argument 3: .*no such dtype"),
        (2, np.zeros(8, np.float32)[::2], ValueError, "argument 3 .* must be contiguous"),
        (2, np.zeros((2, 2), np.float32).T, ValueError, "argument 3 .* must be contiguous"),
        (2, np.zeros(17, np.uint8)[1:].view(np.float32), ValueError, "argument 3 .* not aligned"),
        (3, np.broadcast_to(vector(), 4), ValueError, r"argument 4 \(y\) is read-only"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_named_and_nothing_runs(k, either_way, position, value, error, message):
    y = vector()
    arguments = [4, 1.0, np.ones(4, np.float32), y]
    arguments[position] = value
    references = sys.getrefcount(y)
    with pytest.raises(error, match=f"axpy: {message}"):
        k.axpy(*arguments)
    relaunch.synchronize()
    assert not y.any()
    assert sys.getrefcount(y) == references


def test_a_bad_call_is_named(k):
    with pytest.raises(TypeError, match="axpy takes 4 arguments, not 0"):
        k.axpy()
    with pytest.raises(TypeError, match="no keyword"):
        k.axpy(4, 1.0, vector(), y=vector())
    with pytest.raises(ValueError, match="is 128, out of range for int8"):
        k.widths(np.zeros(18), 128, *[0] * 17)


def test_calls_keep_no_reference(k, either_way):
    x, y = memoryview(vector()), vector()
    before = sys.getrefcount(x), sys.getrefcount(y)
    for _ in range(10):
        k.axpy(4, 1.0, x, y)
        k.increment(y)
    relaunch.synchronize()
    assert (sys.getrefcount(x), sys.getrefcount(y)) == before
    x.release()


def test_a_modules_packed_functions_are_kernels(library):
    increment = relaunch.load_module(library).increment
    step, x = relaunch.graphed(lambda x: increment(x)), vector()
    for _ in range(5):
        step(x)
    assert (x[0], step.stats().replays) == (5, 3)
    with pytest.raises(IndexError, match="one argument, please"):
        increment()


def test_only_a_plain_function_returns_a_value(library):
    module = relaunch.load_module(library)
    assert module.get_function("echo")(5) == 5
    assert not module.get_function("echo").is_kernel
    with pytest.raises(TypeError, match="echo returned int, and a kernel returns nothing"):
        module.echo(5)


def test_what_a_module_lacks_is_named(library):
    module = relaunch.load_module(library)
    with pytest.raises(AttributeError, match="absent"):
        module.absent()
    with pytest.raises(LookupError, match="absent"):
        module.get_function("absent")
    with pytest.raises(AttributeError, match="'axpy' is neither packed .* relaunch.kernel"):
        module.axpy()
    assert copy.copy(module).get_function("echo")(1) == 1


def test_a_bare_name_is_a_file_in_the_current_folder(library, monkeypatch):
    monkeypatch.chdir(library.parent)
    assert relaunch.load_module(library.name).increment.is_kernel


def test_a_library_rebuilt_in_place_is_refused_and_not_stale(library, tmp_path):
    path = tmp_path / "kernels.so"
    path.write_bytes(library.read_bytes())
    relaunch.load_module(path)
    path.unlink()
    path.write_bytes(library.read_bytes())
    with pytest.raises(relaunch.Error, match="has changed since it was loaded"):
        relaunch.load_module(path)


def test_a_file_that_is_no_library_is_named(library, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.so"):
        relaunch.load_module(tmp_path / "absent.so")
    for name, contents in (("text.so", b"hello" * 100), ("cut.so", library.read_bytes()[:2000])):
        (tmp_path / name).write_bytes(contents)
        with pytest.raises((ValueError, relaunch.Error), match=name):
            relaunch.load_module(tmp_path / name)


@pytest.mark.parametrize("pointer", [FLOATS, ctypes.c_void_p, np.ctypeslib.ndpointer(np.float32)])
def test_a_ctypes_function_is_replayed(library, pointer):
    axpy = ctypes.CDLL(str(library)).axpy
    axpy.argtypes = [ctypes.c_int64, ctypes.c_float, pointer, pointer]
    check_replays(relaunch.kernel(axpy))
    if pointer is not ctypes.c_void_p:
        with pytest.raises(TypeError, match="axpy: argument 3 .*not of float64"):
            relaunch.kernel(axpy)(4, 1.0, vector(np.float64), vector())


def test_a_prototype_can_stand_for_argtypes(library):
    axpy = relaunch.kernel(
        ctypes.CDLL(str(library)).axpy, "void saxpy(int64_t, float, const float *, float *)"
    )
    y = vector()
    axpy(4, 3.0, np.broadcast_to(np.ones(4, np.float32), 4), y)
    assert (axpy.__name__, y.tolist()) == ("saxpy", [3] * 4)


def test_a_numba_cfunc_is_replayed():
    pointer = numba.types.CPointer(numba.float32)

    @numba.cfunc(numba.void(numba.int64, numba.float32, pointer, pointer))
    def axpy(n, a, x, y):
        for i in range(n):
            y[i] += a * x[i]

    kernel = relaunch.kernel(axpy)
    del axpy
    gc.collect()
    assert kernel.__name__ == "axpy"
    check_replays(kernel)


def test_a_kernel_keeps_its_callback_alive_and_can_run_it_on_a_worker(either_way):
    seen = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_int)(seen.append)
    alive, kernel = weakref.ref(callback), relaunch.kernel(callback, name="3 notes")
    del callback
    kernel(1)
    del kernel
    relaunch.synchronize()
    assert seen == [1]
    assert alive() is None


def test_what_cannot_be_a_kernel_is_named(library):
    def function(*signature):
        return ctypes.CFUNCTYPE(*signature)(("axpy", ctypes.CDLL(str(library))))

    for given, error, message in [
        (print, TypeError, "relaunch.eager"),
        (ctypes.CDLL(str(library)).axpy, TypeError, "set the argtypes of axpy"),
        (ctypes.PyDLL(str(library)).axpy, TypeError, "needs the GIL"),
        (ctypes.CFUNCTYPE(None)(), ValueError, "null function pointer"),
        (function(ctypes.c_double), TypeError, "returns a value"),
        (function(None, ctypes.c_int, ctypes.c_char_p), TypeError, "parameter 2 .* c_char_p"),
        (function(None, ctypes.c_longdouble), TypeError, "parameter 1 .* c_longdouble"),
        (function(None, ctypes.c_float.__ctype_be__), TypeError, "parameter 1 "),
        (function(None, np.ctypeslib.ndpointer(">f4")), TypeError, "parameter 1 "),
    ]:
        with pytest.raises(error, match=message):
            relaunch.kernel(given)
    with pytest.raises(ValueError, match="returns|void"):
        relaunch.kernel(function(None), "int axpy(void)")


def test_a_replayed_packed_kernel_tells_apart_views_that_start_at_one_address():
    kernels = relaunch.compile("""
        #include <relaunch/ffi.h>
        int __tvm_ffi_describe(void *self, const rln_value *args, int32_t n, rln_value *result) {
          const rln_tensor *x, *out;
          if (rln_value_to_tensor(&args[0], &x) || rln_value_to_tensor(&args[1], &out)) return -1;
          int64_t *row = (int64_t *)out->data + 4 * args[2].as.integer;
          row[0] = x->ndim, row[1] = x->shape[0], row[2] = x->strides[0], row[3] = x->dtype.code;
          return 0;
        }
    """)

    @relaunch.graphed
    def step(views, out):
        for row, view in enumerate(views):
            kernels.describe(view, out, row)

    x = np.zeros(8, np.float32)
    views = [x, x, x[:4], x[::2], x[::2].view(np.int32), x[::2].view(np.int32).reshape(4, 1)]
    out = np.zeros((len(views), 4), np.int64)
    for _ in range(3):
        out[:] = -1
        step(views, out)
    assert step.stats().replays == 1
    assert out.tolist() == [
        [view.ndim, len(view), view.strides[0] // 4, {"i": 0, "f": 2}[view.dtype.kind]]
        for view in views
    ]
