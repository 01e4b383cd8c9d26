"""Times several ways of doing one job in turn, and compares what they give with the eager way."""

import statistics
import sys
import traceback
from collections.abc import Callable
from typing import NamedTuple

import standin
import torch

HAND_WRITTEN, OURS, COMPILED = "hand-written CUDAGraph", "relaunch", "torch.compile"


class Ways(NamedTuple):
    eager: Callable
    hand_written: Callable
    graphed: Callable
    compiled: Callable


class Result(NamedTuple):
    rate: float  # the median
    is_same: bool | None  # None if its values were not compared


def captured(function, before_capture=None):
    """As in PyTorch's manual: warms up on a side stream, and gives a graph and its output."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
    torch.cuda.current_stream().wait_stream(side)
    if before_capture:
        before_capture()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = function()
    return graph, output


def race(contenders, rounds, unit, values, without_values=()):
    """Prints a row for each contender, whose `run` gives a list of values and a rate."""
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(contender.run())
    expected, results = runs["eager"][0][0], {}
    print(f"\n{'':24}{unit:>10}{'slowest':>10}{'fastest':>10}{'x eager':>9}  {values}")
    for name, its_runs in runs.items():
        rates = [rate for _, rate in its_runs]
        same = None if name in without_values else all(t == expected for t, _ in its_runs)
        middle = statistics.median(rates)
        results[name] = Result(middle, same)
        speedup = middle / results["eager"].rate
        figures = f"{middle:10.1f}{min(rates):10.1f}{max(rates):10.1f}{speedup:9.2f}"
        verdict = {None: "not compared", True: "the same", False: "DIFFERENT"}[same]
        print(f"{name:24}{figures}  {verdict}")
    print(f"Of eager's {len(expected)} {values}, {len(set(expected))} are distinct.")
    return results


def sum_up(races, unit, values):
    """Gives the last race in one line, and the faults of all of them.

    torch.compile's fused kernels round in their own way, so other values from it are no fault.
    """
    differing = {
        name: None for results in races for name in results if results[name].is_same is False
    }
    rates = ", ".join(f"{name} {result.rate:.0f}" for name, result in races[-1].items())
    remark = f"; {COMPILED} gave other {values}" if COMPILED in differing else ""
    faults = [f"{name} gave other {values}" for name in differing if name != COMPILED]
    return f"{unit}: {rates}{remark}", faults


def compete(make, ways, rounds, unit, values):
    """Races `make(way)` for each way, and exits. Our contender also has `stats`."""
    print(f"on {torch.cuda.get_device_name()}; medians of {rounds} rounds")
    named = dict(zip(("eager", HAND_WRITTEN, OURS, COMPILED), ways, strict=True))
    contenders, failures = {}, []

    def enter(name):
        contender = make(named[name])
        contender.run()  # warms it up
        contenders[name] = contender

    def try_to_enter(name):
        try:
            enter(name)
        except Exception:  # the others are still worth timing
            traceback.print_exc()
            failures.append(f"{name} failed")

    enter("eager")
    try_to_enter(HAND_WRITTEN)
    try_to_enter(OURS)
    # Compiling may use up the time, so the others have a table before it begins.
    races = [race(contenders, rounds, unit, values)]
    try_to_enter(COMPILED)
    if COMPILED in contenders:
        # Triton's kernels give no values on the stand-in.
        races.append(race(contenders, rounds, unit, values, [COMPILED] if standin.find() else []))
        skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
        print(f"torch.compile (reduce-overhead) left {skips} of its graphs without a CUDA graph.")
    if OURS in contenders:
        stats = contenders[OURS].stats()
        print(f"relaunch replayed {stats.replays} of {stats.calls} steps.")
        failures += [] if stats.replays else ["relaunch replayed nothing"]
    line, faults = sum_up(races, unit, values)
    print("; ".join([*failures, *faults, line]))
    sys.exit(bool(failures or faults))
