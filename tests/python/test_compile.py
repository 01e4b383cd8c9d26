"""relaunch.compile: what it finds in the source, and its cache on disk."""

import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relaunch

AXPY = """
void axpy(int64_t n, float a, const float *x, float *y) {
  for (int64_t i = 0; i < n; i++) y[i] += a * x[i];
}
"""
STORE = "void store(int32_t *out) { *out = VALUE; }"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAUNCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def stored(module):
    out = np.zeros(1, np.int32)
    module.store(out)
    return out[0]


@pytest.fixture(scope="module")
def styles():
    return relaunch.compile(
        r"""
        #include <math.h>
        #include <stdio.h>
        typedef float real;
        typedef real *vector;
        struct pair { int a, b; };
        #define SCALE(name, type) void name(type a, type *x) { *x *= a; }
        SCALE(scale_int, int)
        SCALE(scale_double, double)
        /* void in_comment(int a) { */
        const char *text = "void in_string(int a) {";
        char brace = '{';
        static void hidden(real *x) { *x = sqrtf(*x); }
        void declared_first(vector);
        void declared_first(const vector x) { hidden(x); }
        __attribute__((noinline)) void
        decorated(size_t n, bool flag, const real *restrict x, real y[]) { y[n] = flag ? *x : 0; }
        void step(unsigned char *x) { *x += 1; }
        void calls_step(unsigned char *x) { step(x); }
        void nothing(void) {}
        int returns_int(void) { return 1; }
        void takes_struct(struct pair p) { (void)p; }
        """
    )


def test_a_kernel_runs():
    x, y = np.arange(4, dtype=np.float32), np.ones(4, np.float32)
    module = relaunch.compile(AXPY)
    assert module.axpy(4, 2.0, x, y) is None
    assert y.tolist() == [1, 3, 5, 7]
    assert module.axpy is module.axpy
    assert module["axpy"].is_kernel
    assert (module.axpy.__name__, repr(module.axpy)) == ("axpy", "<relaunch kernel axpy>")


def test_macros_typedefs_and_attributes_are_seen_through(styles):
    integer, double = np.array([3], np.int32), np.array([3.0])
    x, y = np.array([9], np.float32), np.zeros(2, np.float32)
    styles.scale_int(2, integer)
    styles.scale_double(0.5, double)
    styles.declared_first(x)
    styles.decorated(1, True, x, y)
    styles.nothing()
    assert (integer[0], double[0], y.tolist()) == (6, 1.5, [0, 3])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        styles.declared_first(x)


def test_a_name_that_libc_has_too_is_the_sources_own(styles):
    x = np.zeros(1, np.uint8)
    styles.step(x)
    styles.calls_step(x)
    assert x[0] == 2


@pytest.mark.parametrize("name", ["in_comment", "in_string", "printf", "absent"])
def test_a_missing_kernel_lists_those_that_there_are(styles, name):
    with pytest.raises(AttributeError, match=f"no kernel '{name}', only scale_int, scale_double"):
        getattr(styles, name)


def test_a_function_that_cannot_be_a_kernel_says_why(styles):
    with pytest.raises(KeyError, match="neither packed nor a void function"):
        styles["returns_int"]
    with pytest.raises(KeyError, match="must not be static"):
        styles["hidden"]
    with pytest.raises(TypeError, match="takes_struct cannot be a kernel: .*struct"):
        styles["takes_struct"]


def test_cxx():
    module = relaunch.compile(
        """
        #include <algorithm>
        template <class T> void order(int64_t n, T *x) { std::sort(x, x + n); }
        namespace detail { void sort(float *) {} }
        void sort(double *) {}
        extern "C" void sort(int64_t n, int32_t *x) { order(n, x); }
        extern "C" { void store(int32_t *out) { *out = 5; } }
        void mangled(int32_t *) {}
        """,
        language="c++",
    )
    x = np.array([3, 1, 2], np.int32)
    module.sort(3, x)
    assert (x.tolist(), stored(module)) == ([1, 2, 3], 5)
    with pytest.raises(KeyError, match='extern "C"'):
        module["mangled"]


def test_a_cuda_launcher_is_captured(cuda, on_gpu, build_dir):
    module = relaunch.compile(
        """
        __global__ void touch(float *x) { x[threadIdx.x] += 0; }
        extern "C" void copy(int64_t n, const float *x, float *y) {
          auto stream = (cudaStream_t)rln_stream_current({RLN_DEVICE_CUDA, 0});
          cudaMemcpyAsync(y, x, n * sizeof *x, cudaMemcpyDeviceToDevice, stream);
          touch<<<1, n, 0, stream>>>(y);
        }
        """,
        language="cuda",
        flags=[] if on_gpu else ["-cudart", "shared", f"-L{build_dir}/standin"],
    )
    step = relaunch.graphed(lambda x, y: module.copy(4, x, y))
    x, y = (relaunch.empty(4, "float32", cuda) for _ in range(2))
    for value in range(5):
        step(x.fill_(value), y)
        assert y.numpy().tolist() == [value] * 4
    assert step.stats().replays == 3
    assert not hasattr(module, "touch")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n\nvoid f(void) { return 1 }", r"source:3:\d+: error"),
        ("#include <no_such_header.h>", "no_such_header.h"),
        ("void f(void) { undeclared(); }", "undeclared"),
        ("void elsewhere(void); void f(void) { elsewhere(); }", "undefined .*elsewhere"),
    ],
)
def test_the_compilers_report_is_the_error(source, message, cache):
    with pytest.raises(relaunch.Error, match=message):
        relaunch.compile(source)
    assert list(cache.iterdir()) == []


def test_bad_arguments_are_named(monkeypatch):
    with pytest.raises(TypeError, match="not bytes"):
        relaunch.compile(b"")
    with pytest.raises(ValueError, match="not 'fortran'"):
        relaunch.compile("", language="fortran")
    with pytest.raises(TypeError, match="flags is a list"):
        relaunch.compile("", flags="-O2")
    monkeypatch.setenv("CC", "no-such-compiler -O2")
    with pytest.raises(relaunch.Error, match=r"cannot find 'no-such-compiler'.*\$CC"):
        relaunch.compile(AXPY)


def test_the_same_source_is_built_once(cache, tmp_path, monkeypatch):
    log, wrapper = tmp_path / "log", tmp_path / "logging cc"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec cc "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", f"'{wrapper}' -DVALUE=4")
    assert [stored(relaunch.compile(STORE)) for _ in range(2)] == [4, 4]
    assert log.read_text().count("-shared") == 1
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_a_change_of_flag_or_header_is_never_stale(tmp_path):
    for value in (1, 2):
        assert stored(relaunch.compile(STORE, flags=[f"-DVALUE={value}"])) == value
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        module = relaunch.compile(f'#include "value.h"\n{STORE}', flags=[f"-I{tmp_path}"])
        assert stored(module) == value


@pytest.mark.parametrize(
    "flags", ["{}/libvalue.a", "-L{} -lvalue", "-L {} -l value", "-Wl,-L{},-l:libvalue.a"]
)
def test_a_change_of_archive_is_never_stale(flags, tmp_path):
    source = "int value(void);\n#define VALUE value()\n" + STORE
    for value in (1, 2):
        (tmp_path / "value.c").write_text(f"int value(void) {{ return {value}; }}")
        subprocess.run(["cc", "-fPIC", "-c", "value.c"], cwd=tmp_path, check=True)
        subprocess.run(["ar", "rcs", "libvalue.a", "value.o"], cwd=tmp_path, check=True)
        module = relaunch.compile(source, flags=[flag.format(tmp_path) for flag in flags.split()])
        assert stored(module) == value


def test_a_damaged_cache_file_is_built_again(cache, run_python):
    run_python(f"import relaunch; relaunch.compile({STORE!r}, flags=['-DVALUE=6'])")
    [library] = cache.iterdir()
    os.truncate(library, library.stat().st_size // 2)
    assert stored(relaunch.compile(STORE, flags=["-DVALUE=6"])) == 6


def test_the_cache_may_be_deleted_while_it_is_in_use(cache):
    first = relaunch.compile(STORE, flags=["-DVALUE=8"])
    shutil.rmtree(cache)
    assert stored(first) == stored(relaunch.compile(STORE, flags=["-DVALUE=8"])) == 8


def test_builds_of_one_source_may_race(cache):
    with ThreadPoolExecutor(3) as pool:
        modules = pool.map(lambda _: relaunch.compile(STORE, flags=["-DVALUE=7"]), range(3))
    assert [stored(module) for module in modules] == [7] * 3
    assert len(list(cache.iterdir())) == 1


def test_a_cache_that_others_can_write_is_not_used(cache):
    cache.mkdir()
    cache.chmod(0o777)
    assert stored(relaunch.compile(STORE, flags=["-DVALUE=8"])) == 8
    assert list(cache.iterdir()) == []


def test_a_module_outlives_its_cache(cache):
    module = relaunch.compile(STORE, flags=["-DVALUE=9"])
    shutil.rmtree(cache)
    assert stored(module) == 9
