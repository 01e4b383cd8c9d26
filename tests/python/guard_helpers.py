"""What the tests of guards share."""

import numpy as np
from machines import cpu_machine

ONE = np.ones(1)


def add(a, y):
    cpu_machine().axpy(a, ONE, y)


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def a_closure():
    rate = 1.0

    def put(value):
        nonlocal rate
        rate = value

    return (lambda: rate), put
