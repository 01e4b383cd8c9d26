"""What a type checker knows of a graphed function. `make lint` checks this file with mypy.

An ignore that is not needed is an error, so each marks a call that must be rejected.
"""

from typing_extensions import assert_type

import relaunch


@relaunch.graphed
def scale(factor: float, *, times: int = 1) -> str:
    return ""


class Solver:
    def __init__(self) -> None:
        self.scale = relaunch.graphed(scale)

    @relaunch.graphed
    def step(self, dt: float) -> int:
        return 0

    @relaunch.graphed(strict=True)
    def reset(self) -> bytes:
        return b""


def use(solver: Solver) -> None:
    assert_type(scale(2.0, times=3), str)
    assert_type(solver.scale(2.0), str)
    assert_type(solver.step(dt=0.1), int)
    assert_type(solver.step.precapture(0.1), int)
    assert_type(solver.reset(), bytes)
    assert_type(Solver.step(solver, 0.1), int)
    solver.step.stats()
    scale("2")  # type: ignore[arg-type]
    solver.step("0.1")  # type: ignore[arg-type]
    solver.step.precapture()  # type: ignore[call-arg]
    solver.reset(1)  # type: ignore[call-arg]
