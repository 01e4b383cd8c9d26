"""The types of parameters, as people write them: each is passed correctly, or refused by name."""

import ctypes
import glob
import itertools
import random
import shutil

import numpy as np
import pytest

import relaunch
from relaunch._kernels import dwarf

C_SOURCE = """\ufeff
#include <complex.h>\r
typedef enum { LOW, HIGH } level;
enum __attribute__((packed)) tiny { ONLY = 200 };
typedef double vec3[3];
typedef float wide __attribute__((vector_size(32)));
typedef int byte __attribute__((mode(QI)));
typedef struct { double dt; int32_t steps; } settings;
struct hidden;

void turn(double complex a, float complex b, double c, double complex *z) { *z = *z * a + b + c; }
void eye(int n, double y[n][n]) { for (int i = 0; i < n; i++) y[i][i] = 1; }
void rows(const double (*restrict a)[3], vec3 *b) { b[1][2] = a[1][2]; }
void named(level a, enum tiny b, int_fast16_t c, uint_least8_t d, byte e, level *out) {
  *out = a + b + c + d + e;
}
void put(uint64_t value, uint64_t *out) { *out = value; }
void advance(settings *s, double *t) { *t += s->dt, s->steps++; }
void opaque(const struct hidden *p, uint64_t *out) { *out = (uintptr_t)p; }
void odd_names(double _Value, int uint8_t, double *std) { *std = _Value + uint8_t; }
void bump(double *y) { *y += 1; }
void set(double *y) { *y = 7; }

void extended(long double x) {}
void extended_pointer(long double *x) {}
void huge(__int128 x) {}
void whole_complex(int _Complex x) {}
void vector(wide *x) {}
void callback(void (*f)(int)) {}
void jagged(double **x) {}
void by_value(settings s) {}
void variadic(int n, ...) {}
void old_style(x) float x; {}
"""


class Settings(ctypes.Structure):
    _fields_ = (("dt", ctypes.c_double), ("steps", ctypes.c_int32))


SETTINGS = np.dtype([("dt", "f8"), ("steps", "i4")], align=True)


@pytest.fixture(scope="module", params=["default", "clang"])
def compilers(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "clang":
            clang = shutil.which("clang") or max(glob.glob("/usr/bin/clang-[0-9]*"), default=None)
            if not clang:
                pytest.skip("Clang is not installed")
            patch.setenv("CC", clang)
            patch.setenv("CXX", f"{clang} --driver-mode=g++")
        yield


@pytest.fixture(scope="module")
def k(compilers):
    return relaunch.compile(C_SOURCE)


def test_complex_numbers(k):
    step, z = relaunch.graphed(lambda a, z: k.turn(a, np.complex64(1j), 1, z)), np.ones(1, complex)
    expected = 1
    for a in [2j, 2j, 2j, 3j, 3j, 3j, 0.5, 2j, np.complex128(1 - 1j)]:
        step(a, z)
        expected = expected * a + 1j + 1
        assert z[0] == expected
    assert step.stats().replays == 3
    with pytest.raises(TypeError, match="argument 3: cannot pass a value of type complex"):
        k.turn(1, 1, 1j, z)
    with pytest.raises(TypeError, match="of complex128, not of float64"):
        k.turn(1, 1, 1, np.ones(2))


def test_complex_numbers_are_aligned_as_their_parts(k):
    z = np.ones(3)[1:].view(complex)
    k.turn(2, 0, 0, z)
    assert z[0] == 2 + 2j


def test_arrays_of_arrays(k):
    y, b = np.zeros((3, 3)), np.zeros((2, 3))
    k.eye(3, y)
    k.rows(np.broadcast_to(np.full((2, 3), 5.0), (2, 3)), b)
    assert (y == np.eye(3)).all()
    assert b.tolist() == [[0, 0, 0], [0, 0, 5]]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_enums_and_named_integers_have_the_compilers_ranges(k, dtype):
    out, fine = np.zeros(1, dtype), [1, 200, 2**20, 255, -128]
    k.named(*fine, out)
    assert out[0] == sum(fine)
    for position, value in [(1, 256), (3, 256), (4, 128)]:
        with pytest.raises(ValueError, match=f"argument {position + 1} .* out of range"):
            k.named(*fine[:position], value, *fine[position + 1 :], out)


def test_uint64_has_its_whole_range(k):
    step, out = relaunch.graphed(lambda value, out: k.put(value, out)), np.zeros(1, np.uint64)
    for value in [2**63 - 1, 2**63, 2**64 - 1, np.uint64(2**63 + 5)] * 3:
        step(value, out)
        assert out[0] == value
    assert step.stats().replays == 4
    for value in (-1, np.int64(-1), 2**64, -(2**64)):
        with pytest.raises((ValueError, OverflowError), match="argument 1"):
            step(value, out)


@pytest.mark.parametrize(
    ("make", "given"),
    [
        (Settings, "as an argument"),
        *itertools.product(
            [Settings * 2, lambda: np.zeros(1, SETTINGS)], ["as an argument", "in a closure"]
        ),
    ],
)
def test_a_struct_is_read_and_written_in_place(k, make, given):
    first, second, t = make(), make(), np.zeros(1)
    step = relaunch.graphed(lambda s, t: k.advance(current if s is None else s, t))
    for n in range(10):
        current = (first, second)[n % 2]
        Settings.from_buffer(current).dt = n
        step(current if given == "as an argument" else None, t)
    assert t[0] == 45
    assert [Settings.from_buffer(each).steps for each in (first, second)] == [5, 5]
    assert step.stats().replays >= 6


@pytest.mark.filterwarnings("ignore::relaunch.GraphWarning")
@pytest.mark.parametrize("use", ["read", "write", "make", "return"])
@pytest.mark.parametrize("library", ["ctypes", "numpy"])
def test_host_code_on_a_struct_is_never_skipped(k, library, use):
    make = Settings if library == "ctypes" else lambda: np.zeros((), SETTINGS)
    get, put = (getattr, setattr) if library == "ctypes" else (lambda s, n: s[n], _set_item)

    def plain(s, t):
        if use == "make":
            s = make()
        if use in ("write", "make"):
            put(s, "dt", 2.0)
        k.advance(s, t)
        if use == "read":
            k.put(int(get(s, "steps")), t[1:].view(np.uint64))
        return s if use in ("make", "return") else None

    def history(function):
        s, t = make(), np.zeros(2)
        for n in range(6):
            put(s, "dt", float(n))
            result = function(s, t)
            yield t.tobytes(), result is s, result is not None and int(get(result, "steps"))

    assert list(history(relaunch.graphed(plain))) == list(history(plain))


def _set_item(array, name, value):
    array[name] = value


def test_a_struct_of_another_size_is_refused(k):
    packed = np.zeros(1, [("dt", "f8"), ("steps", "i4")])
    with pytest.raises(TypeError, match="argument 1: .* has 16 bytes, and this one has 12"):
        k.advance(packed, np.zeros(1))
    with pytest.raises(TypeError, match="argument 1: cannot pass a value of type Settings"):
        k.bump(Settings())
    out = np.zeros(1, np.uint64)
    k.opaque(packed, out)
    assert out[0] == packed.ctypes.data


def test_a_ctypes_function_takes_a_struct(k):
    advance = ctypes.CDLL(k._path).advance
    advance.argtypes = [ctypes.POINTER(Settings), ctypes.POINTER(ctypes.c_double)]
    t = ctypes.c_double(1)
    relaunch.kernel(advance)(Settings(dt=2), t)
    assert t.value == 3
    with pytest.raises(TypeError, match="has 16 bytes, and this one has 8"):
        relaunch.kernel(advance)(np.zeros(1, [("dt", "f8")]), t)


def test_equal_ctypes_scalars_do_not_share_a_graph(k):
    step = relaunch.graphed(lambda y: k.set(y))
    first, second = ctypes.c_double(7), ctypes.c_double()
    for _ in range(5):
        first.value = 0
        step(first)
    step(second)
    assert (first.value, second.value, step.stats().replays) == (7, 7, 3)


def test_the_docstring_is_the_prototype(k):
    assert k.eye.__doc__ == "void eye(int32_t n, double *y)"
    assert k.rows.__doc__ == "void rows(const double *a, double *b)"


def test_a_parameters_name_is_never_taken_for_a_type(k):
    out = np.zeros(1)
    k.odd_names(0.5, 300, out)
    assert out[0] == 300.5


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("extended", r"parameter 1 \(x\) .* long double"),
        ("extended_pointer", "long double"),
        ("huge", "__int128"),
        ("whole_complex", "do not take"),
        ("vector", "a vector"),
        ("callback", "a function"),
        ("jagged", "pointer to a pointer"),
        ("by_value", "only by pointer"),
        ("variadic", "variable number"),
        ("old_style", "old style"),
    ],
)
def test_what_cannot_be_passed_is_refused(k, name, cause):
    with pytest.raises(TypeError, match=f"{name} cannot be a kernel: .*{cause}"):
        k[name]


def test_cxx_types(compilers):
    k = relaunch.compile(
        """
        #include <complex>
        #include <cstddef>
        using real = float;
        template <class T> struct traits { using wide = double; };
        enum class mode : int8_t { off = -1 };
        namespace solver { extern "C" void mix(std::size_t, real, mode, std::complex<real>,
                                               traits<real>::wide &, std::complex<double> *); }
        void solver::mix(std::size_t n, real a, mode m, std::complex<real> z,
                         traits<real>::wide &sum, std::complex<double> *out) {
          sum = n + a + int(m), *out = z;
        }
        template <class T> struct complex { T a, b; ~complex() {} };
        extern "C" void impostor(complex<double> z) {}
        """,
        language="c++",
    )
    total, out = np.zeros(()), np.zeros(1, complex)
    k.mix(3, 0.5, -1, 1 + 2j, total, out)
    assert (total, out[0]) == (2.5, 1 + 2j)
    with pytest.raises(TypeError, match="only by pointer"):
        k["impostor"]


@pytest.mark.parametrize("flag", ["-s", "-Wl,--strip-all", "-g0", "-g3", "-gz", "-flto", "-O0"])
def test_the_types_are_found_under_any_flag(flag):
    source = "enum e { A }; void f(char c, enum e *out) { *out = c; }"
    k = relaunch.compile(source, flags=[flag, "-funsigned-char", "-fshort-enums"])
    out = np.zeros(1, np.uint8)
    k.f(200, out)
    assert out[0] == 200


def test_damaged_debugging_information_is_a_value_error(k):
    with open(k._path, "rb") as file:
        library = file.read()
    chance, failures = random.Random(1), 0
    for _ in range(100):
        damaged = bytearray(library)
        for _ in range(30):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            dwarf.read(bytes(damaged))
        except ValueError:
            failures += 1
    assert failures
