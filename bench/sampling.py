"""What the benchmark's scripts share. Each prints a JSON list of rows, which main.py reports:

name, unit     what was measured
ours           samples
peer, floor    samples, taken in turn with ours; either may be missing
peer_name      what the peer is
target         the greatest ratio of ours to the peer that is allowed, or null
limit          or else the greatest value of ours
"""

from __future__ import annotations

import argparse
import ctypes
import functools
import gc
import importlib.util
import json
import sys
import time
import timeit
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(importlib.util.find_spec("relaunch").origin).parents[2]  # <build>/python/relaunch
SAMPLE_NS = 2_000_000  # short, so that the noise of the machine falls on all sides alike

Row = dict[str, Any]
Loop = Callable[[int], object]  # does its operation that many times

_parser = argparse.ArgumentParser()
_parser.add_argument("--json", action="store_true", help="the only format; main.py makes tables")
_parser.add_argument("--quick", action="store_true")
_parser.add_argument("--matrix", action="append", default=[])
options = _parser.parse_args()
ROUNDS = 2 if options.quick else 101
LOOPS_PATH = str(BUILD / "bench" / "loops.so")


def _elapsed(loop: Loop, count: int) -> int:
    start = time.perf_counter_ns()
    loop(count)
    return time.perf_counter_ns() - start


def _repeats(loop: Loop, sample_ns: int) -> int:
    loop(3)  # a warm-up, a capture and a replay
    count = 1
    while not options.quick and min(_elapsed(loop, count) for _ in range(2)) < sample_ns:
        count *= 2
    return count


def interleave(
    per: float | dict[str, float] = 1, sample_ns: int = SAMPLE_NS, **loops: Loop
) -> dict[str, list[float]]:
    """Nanoseconds for one operation of each loop, divided by `per`."""
    counts = {side: _repeats(loop, sample_ns) for side, loop in loops.items()}
    samples: dict[str, list[float]] = {side: [] for side in loops}
    gc.disable()
    for round_number in range(ROUNDS):
        for side in list(loops)[:: 1 if round_number % 2 else -1]:
            divisor = counts[side] * (per[side] if isinstance(per, dict) else per)
            samples[side].append(_elapsed(loops[side], counts[side]) / divisor)
    gc.enable()
    return samples


def row(name: str, peer_name: str, target: float | None, samples: Row, unit: str = "ns") -> Row:
    return {"name": name, "unit": unit, "peer_name": peer_name, "target": target, **samples}


def statement(text: str, **names: object) -> Loop:
    """A loop over Python code, whose names are local variables."""
    setup = "; ".join(f"{name} = _names[{name!r}]" for name in names)
    return timeit.Timer(text, setup or "pass", globals={"_names": names}).timeit


@functools.cache
def loops() -> ctypes.CDLL:
    return ctypes.CDLL(LOOPS_PATH)


def address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def call(name: str, *words: int | None) -> int:
    """Calls a function of loops.c that takes and returns 64-bit words."""
    function = loops()[name]
    function.restype = ctypes.c_int64
    return int(function(*map(ctypes.c_void_p, words)))


def native(name: str, *words: int | None) -> Loop:
    """A loop of loops.c."""
    function = functools.partial(loops()[name], *map(ctypes.c_void_p, words))

    def loop(count: int) -> None:
        if function(ctypes.c_int64(count)):
            raise RuntimeError(f"{name} failed")

    return loop


def load_standin() -> Any:
    sys.path.insert(0, str(ROOT / "tests" / "support" / "standin"))
    import standin

    return standin.load(BUILD)


def require_replays(function: Any) -> None:
    """A figure for a hit means nothing if the calls ran eagerly."""
    stats = function.stats()
    if stats.eager > 1 or not stats.replays:
        raise RuntimeError(f"the calls were not replayed: {function.explain()}")


def emit(rows: Iterable[Row]) -> None:
    print(json.dumps(list(rows)))
