"""Ways to read or write an array on the host, and ways to handle one that do neither."""

# ruff: noqa: F401
# The modules are for the code in the tables.

import collections
import contextlib
import copy
import ctypes
import dataclasses
import functools
import hashlib
import io
import itertools
import math
import operator
import pickle
import statistics
import struct
import types
import warnings
import weakref
import zlib

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.special
from machines import cpu_machine

import relaunch

ONE = np.ones(1)
LIBC = ctypes.CDLL(None)
IDENTITY = scipy.sparse.eye_array(2, format="csr")
Pair = collections.namedtuple("Pair", "first second")
Box = dataclasses.make_dataclass("Box", ["array"])


def address(array):
    return array.__array_interface__["data"][0]


def saved(array):
    """What a program may have taken from an array before the call."""
    return types.SimpleNamespace(
        item=array.item,
        getitem=array.__getitem__,
        fill=array.fill,
        flat=array.flat,
        view=memoryview(array),
        pointer=array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)),
        address=address(array),
        ctypes_array=(ctypes.c_double * 2).from_buffer(array),
        bound=functools.partial(np.dot, array),
        objects=np.array([None, array], object),
    )


# Each is true if `x`, whose two elements are equal, holds more than 3. `s` is `saved(x)`.
READS = [
    *("x[0] > 3", "x[-1] > 3", "x[0:1] > 3", "x[[0]] > 3", "x[..., 0] > 3", "x.T[0] > 3"),
    *("x.reshape(1, 2)[0, 0] > 3", "x[np.int64(0)] > 3", "x.view('i8')[0] > 0x4008 << 48"),
    *("x.item(0) > 3", "x.tolist()[0] > 3", "x.max() > 3", "x.sum() > 6", "(x > 3).any()"),
    *("x.flat[0] > 3", "x.data[0] > 3", "x.astype(int)[0] > 3", "(-x)[0] < -3", "abs(x)[0] > 3"),
    *("x @ x > 18", "float(x[:1].reshape(())) > 3", "int(x[:1].reshape(())) > 3"),
    *("max(x) > 3", "sum(x) > 6", "sorted(x)[0] > 3", "list(x)[0] > 3", "[*x][0] > 3"),
    *("next(iter(x)) > 3", "any(v > 3 for v in x)", "(lambda a, b: a > 3)(*x)"),
    *("all(v not in x for v in range(4))", "next(zip(x))[0] > 3", "max(map(float, x)) > 3"),
    *("max(map(max, [x])) > 3", "sum([x, x])[0] > 6", "functools.reduce(max, x) > 3"),
    *("operator.getitem(x, 0) > 3", "operator.itemgetter(0)(x) > 3", "x.__getitem__(0) > 3"),
    *("np.ndarray.item(x, 0) > 3", "operator.methodcaller('max')(x) > 3"),
    *("getattr(x, 'flat')[0] > 3", "float(str(x)[1:].split()[0]) > 3"),
    *("float(f'{x}'[1:].split()[0]) > 3", "float(('%s' % (x,))[1:].split()[0]) > 3"),
    *("math.fsum(x) > 6", "math.hypot(*x) > 4.3", "statistics.fmean(x) > 3"),
    *("memoryview(x)[0] > 3", "struct.unpack('2d', x)[0] > 3"),
    *("struct.unpack('2d', bytes(x))[0] > 3", "struct.unpack('2d', x.tobytes())[0] > 3"),
    "zlib.crc32(x) not in [zlib.crc32(struct.pack('2d', v, v)) for v in range(4)]",
    "hashlib.md5(x).digest() not in [hashlib.md5(np.full(2, v + 0.0)).digest() for v in range(4)]",
    *(
        "pickle.loads(pickle.dumps(x))[0] > 3",
        "copy.copy(x)[0] > 3",
        "copy.deepcopy([x])[0][0] > 3",
    ),
    *("np.max(x) > 3", "np.linalg.norm(x) > 4.3", "np.count_nonzero(x > 3)", "np.add(x, 0)[0] > 3"),
    *("np.add.reduce(x) > 6", "np.concatenate([x, x])[0] > 3", "np.array(x)[0] > 3"),
    *(
        "np.frombuffer(x)[0] > 3",
        "np.fromiter(x, float)[0] > 3",
        "np.float64(x[:1].reshape(())) > 3",
    ),
    *("np.ma.masked_array(x).max() > 3", "np.polyval(x, 0) > 3", "np.interp(0, [0, 1], x) > 3"),
    *("np.fft.rfft(x)[0].real > 6", "next(np.nditer(x)) > 3", "np.einsum('i->', x) > 6"),
    *("np.random.default_rng(0).choice(x) > 3", "np.from_dlpack(x)[0] > 3"),
    *("scipy.linalg.blas.dnrm2(x) > 4.3", "scipy.linalg.blas.ddot(x, x) > 18"),
    *("scipy.linalg.norm(x, check_finite=False) > 4.3", "scipy.special.cbrt(x)[0] > 1.45"),
    *("scipy.linalg.lapack.dlange('M', x.reshape(1, 2)) > 3", "(IDENTITY @ x)[0] > 3"),
    "scipy.ndimage.maximum_filter1d(x, 1)[0] > 3",
    *("s.item(0) > 3", "s.getitem(0) > 3", "s.flat[0] > 3", "s.view[0] > 3", "s.pointer[0] > 3"),
    *("s.ctypes_array[0] > 3", "s.bound(ONE.repeat(2)) > 6", "s.objects[1][0] > 3"),
    *("s.pointer.contents.value > 3", "ctypes.c_double.from_address(s.address).value > 3"),
    "struct.unpack('d', ctypes.string_at(s.address, 8))[0] > 3",
    "struct.unpack('d', ctypes.string_at(address(x), 8))[0] > 3",
    "all(LIBC.memcmp(ctypes.c_void_p(s.address), struct.pack('d', v), 8) for v in range(4))",
]

# Each stores zeros in `x`, which is what it holds in the first calls.
WRITES = [
    *("x[0] = 0", "x[:] = 0", "x[...] = 0", "x[[0]] = 0", "x *= 0", "x -= x", "x.fill(0)"),
    *("x.flat[0] = 0", "x.flat = 0", "x.real = 0", "x.put(0, 0)", "x.data[0] = 0"),
    *("np.copyto(x, 0)", "np.multiply(ONE, 0, out=x)", "np.multiply.at(x, 0, 0)"),
    *("np.putmask(x, [True, True], 0)", "operator.setitem(x, 0, 0)", "memoryview(x)[0] = 0"),
    *("struct.pack_into('d', x, 0, 0)", "io.BytesIO(bytes(16)).readinto(x)"),
    *("scipy.linalg.blas.dscal(0, x)", "scipy.linalg.blas.dcopy(ZEROS, x)"),
    *("s.fill(0)", "s.flat[0] = 0", "s.view[0] = 0", "s.pointer[0] = 0", "s.ctypes_array[0] = 0"),
    *("ctypes.memset(s.address, 0, 8)", "ctypes.memmove(s.pointer, bytes(8), 8)"),
]
ZEROS = np.zeros(2)

NEITHER = [
    *(
        "len(x)",
        "x.shape, x.dtype, x.strides, x.nbytes, x.flags.c_contiguous",
        "x[1:], x[None], x.T",
    ),
    *("x.reshape(2, 1)[0]", "[row for row in x.reshape(2, 1)]", "a, b = x.reshape(2, 1)"),
    *(
        "x.view('i8'), x.ravel(), x.real",
        "np.asarray(x), np.ascontiguousarray(x), np.empty_like(x)",
    ),
    *("np.shape(x), np.ndim(x), np.size(x), np.isscalar(x), np.iterable(x)", "np.require(x)"),
    "np.result_type(x), np.may_share_memory(x, x), np.isfortran(x)",
    *("np.lib.stride_tricks.as_strided(x, (1,), (8,))", "np.broadcast_to(x, (2, 2))"),
    *("np.broadcast(x, x).shape", "np.ndarray((1,), float, x)", "np.finfo(x.dtype).eps"),
    *("isinstance(x, np.ndarray), type(x), id(x), hasattr(x, 'shape'), x is None", "address(x)"),
    *("[x, x] + [x], (x,) * 2, {'x': x}['x'], dict(x=x)", "[].append(x), [].extend([x])"),
    *("list(zip([x], [x])), list(enumerate([x])), tuple(reversed([x]))", "max(map(len, [x, x]))"),
    *("sorted([x, x], key=len), max([x, x], key=lambda a: a.size)", "sum(a.size for a in [x])"),
    *("Pair(x, x).first, Box(x).array, types.SimpleNamespace(x=x)", "weakref.ref(x)()"),
    *("list(itertools.chain([x], [x])), list(itertools.repeat(x, 2))", "collections.deque([x])"),
    *("list(itertools.pairwise(x.reshape(2, 1)))", "functools.partial(len, x)()"),
    *("operator.attrgetter('shape')(x), operator.is_(x, x)", "operator.getitem(x, slice(1))"),
    *("with contextlib.nullcontext(x): pass", "relaunch.from_dlpack(x).shape"),
    *("math.sqrt(x.size), np.sqrt(2.0), np.float32(2) * 3, np.prod(x.shape)", "LIBC.abs(-1)"),
    *("next(iter({'x': x}.values()))", "next(iter([]), x)", "copy.copy([x]), copy.copy(Box(x))"),
]


def history(source, wrap, **options):
    namespace = {**globals(), "axpy": cpu_machine().axpy}
    exec(f"def step(x, y):\n    {source}", namespace)
    x, y = np.zeros(2), np.zeros(1)
    namespace["s"] = saved(x)
    step = relaunch.graphed(namespace["step"], **options) if wrap else namespace["step"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", relaunch.GraphWarning)
        # The warm-up and the capture see the same values, so comparing them shows nothing.
        return [(step(x, y), x[0], y[0]) for x[:] in [0, 0, 0, *range(8)]], step


@pytest.mark.parametrize("read", READS)
def test_a_read_decides_on_every_call(read):
    source = f"axpy(1.0 if {read} else 2.0, ONE, y)"
    expected, _ = history(source, wrap=False)
    assert expected[-1][-1] == 7 * 2 + 4 * 1
    assert history(source, wrap=True)[0] == expected


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_made_on_every_call(write):
    source = f"{write}; axpy(1.0, x, y)"
    expected, _ = history(source, wrap=False)
    assert expected[-1][-1] == 0
    assert history(source, wrap=True)[0] == expected


@pytest.mark.parametrize("source", NEITHER)
def test_handling_an_array_without_its_elements_replays(source):
    source = f"axpy(1.0, x, y)\n    {source}"
    got, step = history(source, wrap=True, strict=True)
    assert (got, step.stats().replays) == (history(source, wrap=False)[0], 9)


@pytest.mark.parametrize("read", ["scipy.linalg.blas.dnrm2(x)", "s.item(0)", "s.pointer[0]"])
def test_what_the_last_release_did_not_see_raises_only_if_guards_were_asked_for(read):
    source = f"axpy(1.0 + {read}, ONE, y)"
    assert history(source, wrap=True, strict=True)[0] == history(source, wrap=False)[0]
    with pytest.raises(relaunch.NotReplayedError):
        history(source, wrap=True, strict=True, guards=True)


def test_native_code_that_launches_a_kernel_is_a_launcher():
    source = """
    #include <relaunch/relaunch.h>
    static void add(void *args) { **(double **)args += 1; }
    void launch(double *y) { rln_launch_host(0, add, &y, sizeof y); }
    """
    launch = ctypes.CDLL(relaunch.compile(source)._path).launch
    y = np.zeros(1)
    step = relaunch.graphed(lambda y: (launch(ctypes.c_void_p(address(y))), None)[1])
    for _ in range(5):
        step(y)
    assert (y[0], step.stats().replays) == (5, 3)


def test_no_type_of_numpys_is_patched_while_a_run_is_watched():
    def slots():
        return ctypes.string_at(id(np.ufunc) + 16, 400), ctypes.string_at(id(np.ndarray) + 16, 400)

    before, during = slots(), []
    look = relaunch.eager(lambda: during.append(slots()))
    relaunch.graphed(lambda y: (cpu_machine().axpy(1.0, ONE, y), look())[1])(np.zeros(1))
    assert during == [before]
