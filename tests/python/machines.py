"""One kernel, y[0] += a * x[0], on the CPU and on CUDA, for tests that run on both."""

import ctypes
import functools
import io
import warnings

import pytest

import relaunch

ON_CPU = "void axpy(double a, const double *x, double *y) { y[0] += a * x[0]; }"
PTX = b"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry axpy(.param .f64 a, .param .u64 x, .param .u64 y) {
  .reg .f64 %f<3>;
  .reg .u64 %p<2>;
  ld.param.f64 %f0, [a];
  ld.param.u64 %p0, [x];
  ld.param.u64 %p1, [y];
  ld.f64 %f1, [%p0];
  ld.f64 %f2, [%p1];
  fma.rn.f64 %f2, %f0, %f1, %f2;
  st.f64 [%p1], %f2;
  ret;
}
"""
LAUNCHER = """
#include <relaunch/relaunch.h>
typedef int launch(void *, int, int, int, int, int, int, int, void *, void **, void **);
static void on(void *stream, double a, const double *x, double *y) {
  void *parameters[] = {&a, &x, &y};
  if (((launch *)%d)((void *)%d, 1, 1, 1, 1, 1, 1, 0, stream, parameters, 0)) {
    rln_kernel_fail(RLN_DRIVER_ERROR, "the launch failed");
  }
}
void axpy(double a, const double *x, double *y) {
  on(rln_stream_current((rln_device){RLN_DEVICE_CUDA, 0}), a, x, y);
}
void axpy_on(uint64_t stream, double a, const double *x, double *y) { on((void *)stream, a, x, y); }
"""
# In C: the stand-in runs it under a lock that a thread with the GIL may be waiting for.
TWIN = """
#include <stddef.h>
typedef void twin(const unsigned *, const unsigned *, void **);
static void run(const unsigned *grid, const unsigned *block, void **at) {
  **(double **)at[2] += *(double *)at[0] * **(double **)at[1];
}
void install(uint64_t add) {
  ((void (*)(char *, twin *, int, size_t *))add)("axpy", run, 3, (size_t[]){8, 8, 8});
}
"""


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


class RunCount:
    """Counts by writing output. A counter would be state, and a guard would then refuse the key."""

    def __init__(self):
        self._output = io.StringIO()

    def add(self):
        self._output.write(".")

    def __len__(self):
        return self._output.tell()


class Machine:
    def __init__(self, device, kernels):
        self.device, self.kernels, self.axpy = relaunch.device(device), kernels, kernels.axpy

    def new(self, value=0.0):
        return relaunch.empty((1,), "float64", self.device).fill_(value)

    def read(self, tensor):
        return float(tensor.numpy()[0])

    def adder(self, **options):
        """A graphed y += a * x, and a count of the runs of its Python code."""
        runs = RunCount()

        def add(a, x, y):
            runs.add()
            self.axpy(a, x, y)

        return relaunch.graphed(add, **options), runs


@functools.cache
def cpu_machine():
    return Machine("cpu", relaunch.compile(ON_CPU))


@functools.cache
def cuda_machine():
    driver = ctypes.CDLL("libcuda.so.1")
    if hasattr(driver, "standin_register_kernel"):
        relaunch.compile(TWIN).install(_address(driver.standin_register_kernel))
    context, module, function = (ctypes.c_void_p() for _ in range(3))
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuModuleLoadData(ctypes.byref(module), PTX) == 0
    assert driver.cuModuleGetFunction(ctypes.byref(function), module, b"axpy") == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    launch = _address(driver.cuLaunchKernel)
    machine = Machine("cuda", relaunch.compile(LAUNCHER % (launch, function.value)))
    machine.driver, machine.context = driver, context
    return machine


@pytest.fixture
def cpu():
    return cpu_machine()


@pytest.fixture
def gpu(cuda):
    """With the context current, as the CUDA runtime would leave it."""
    machine = cuda_machine()
    assert machine.driver.cuCtxPushCurrent_v2(machine.context) == 0
    yield machine
    assert machine.driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0


@pytest.fixture(params=["cpu", "cpu-stream", "gpu", "gpu-stream"])
def machine(request):
    name, _, own_stream = request.param.partition("-")
    found = request.getfixturevalue(name)
    if not own_stream:
        yield found
        return
    with relaunch.Stream(found.device) as stream, relaunch.use_stream(stream):
        yield found
        stream.synchronize()


@pytest.fixture
def ignored_graph_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", relaunch.GraphWarning)
        yield


quietly = pytest.mark.usefixtures("ignored_graph_warnings")


def warns(text):
    return pytest.warns(relaunch.GraphWarning, match=text)
