"""What the tests of moving tensors and dynamic scalars share."""

import functools

import numpy as np

import relaunch

SOURCE = """
void add(double a, double *y) { y[0] += a; }
void add_float(float a, double *y) { y[0] += a; }
void add_byte(int8_t a, double *y) { y[0] += a; }
void add_long(int64_t a, double *y) { y[0] += a; }
void axpy(int64_t n, double a, const double *x, double *y) { while (n--) y[n] += a * x[n]; }
void scale(int64_t n, double a, const double *x, double *y) { while (n--) y[n] = a * x[n]; }
"""


@functools.cache
def kernels():
    return relaunch.compile(SOURCE)


def arrays(count, size=4):
    """All are alive at once, so each has an address of its own."""
    return [np.arange(size) + float(index) for index in range(count)]


def same_as_plain(program, **options):
    """`program(wrap)` must give the same with `graphed` as without. Gives the graphed function."""
    made = []

    def wrap(function):
        made.append(relaunch.graphed(function, **options))
        return made[-1]

    expected = program(lambda function: function)
    assert expected is not None
    np.testing.assert_equal(program(wrap), expected)
    return made[-1]
