"""Loading in a crowded process, and in a subinterpreter."""

import subprocess

import pytest

# Opens copies of ever smaller libraries that need static TLS, until even the smallest fails.
USE_UP_STATIC_TLS = """
import ctypes, itertools, shutil, threading
for library in {libraries!r}:
    for number in itertools.count():
        try:
            ctypes.CDLL(shutil.copy(library, f"{{library}}.{{number}}"))
        except OSError as error:
            assert "static TLS" in str(error), error
            break
"""


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    libraries = [str(folder / f"{size}.so") for size in (256, 8)]
    source = "__thread char block[SIZE]; char *find(void) { return block; }"
    for size, library in zip((256, 8), libraries, strict=True):
        flags = ["-shared", "-fPIC", "-ftls-model=initial-exec", f"-DSIZE={size}"]
        subprocess.run(
            ["cc", *flags, "-xc", "-", "-o", library], input=source, text=True, check=True
        )
    return USE_UP_STATIC_TLS.format(libraries=libraries)


IN_C = """
library = ctypes.CDLL(path)
library.rln_last_error.restype = ctypes.c_char_p
both_set, seen = threading.Barrier(2), []

def keep_an_error(text):
    library.rln_set_error(1, None, text)
    both_set.wait()
    seen.append(library.rln_last_error() == text)

other = threading.Thread(target=keep_an_error, args=(b"theirs",))
other.start()
keep_an_error(b"mine")
other.join()
assert seen == [True, True]
"""


def test_the_library_loads_when_static_tls_is_used_up(crowded, run_python, build_dir):
    run_python(f"{crowded}\npath = {str(build_dir / 'librelaunch.so.0')!r}\n{IN_C}")


IN_PYTHON = """
import array, relaunch
add = relaunch.compile("void add(double a, double *y) { *y += a; }").add
seen = []

def count(amount):
    step, y = relaunch.graphed(lambda a, y: add(a, y)), array.array("d", [0])
    for _ in range(10):
        step(amount, y)
    seen.append((y.tolist(), step.stats().replays))

threads = [threading.Thread(target=count, args=(amount,)) for amount in (0.5, 2.0)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert sorted(seen) == [([5.0], 8), ([20.0], 8)], seen
"""


def test_the_package_replays_when_static_tls_is_used_up(crowded, run_python):
    run_python(crowded + IN_PYTHON)


IN_A_SUBINTERPRETER = """
import _testcapi
{before}
assert _testcapi.run_in_subinterp('''
try:
    import relaunch
except ImportError as error:
    print(error, flush=True)
''') == 0
import relaunch
assert relaunch.empty(1).fill_(2).shape == (1,)
"""


@pytest.mark.parametrize("before", ["", "import relaunch"])
def test_a_subinterpreter_is_told_that_it_cannot_import(run_python, before):
    pytest.importorskip("_testcapi")
    assert (
        "subinterpreter" in run_python(IN_A_SUBINTERPRETER.format(before=before), timeout=30).stdout
    )
