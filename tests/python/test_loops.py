"""while_loop and cond: on the CPU and on CUDA, with the same results as the plain function."""

import functools
import random
import re
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
from machines import RunCount, quietly, warns

import relaunch
from relaunch import Reason, cond, while_loop


class Countdown:
    """A number, and a flag that is its upper half, which is set unless the number is zero."""

    def __init__(self, machine, value=0):
        self.machine, self.number, self.one = machine, machine.new(value), machine.new(1)
        if machine.device.type == "cpu":
            self.flag = np.from_dlpack(self.number).view(np.int32)[1:]
            return
        data = self.number.data_ptr() + 4, False
        interface = {"version": 3, "shape": (1,), "typestr": "<i4", "data": data}
        self.flag = relaunch.from_dlpack(types.SimpleNamespace(__cuda_array_interface__=interface))

    def step(self):
        self.machine.axpy(-1.0, self.one, self.number)


def new_flag(machine, value, dtype="int32"):
    return relaunch.empty((1,), dtype, machine.device).fill_(value)


def counting_loop(machine, left, limit=None, **options):
    """A graphed function that adds 100 to y, then 1 for each iteration, and then 1000."""

    def count(y):
        def body():
            machine.axpy(1.0, left.one, y)
            left.step()

        machine.axpy(100.0, left.one, y)
        while_loop(left.flag, body, limit)
        machine.axpy(1000.0, left.one, y)

    return relaunch.graphed(count, **options)


@pytest.mark.parametrize("first", [(0, 0), (0, 3), (3, 0), (1, 1), (4, 2)])
@pytest.mark.parametrize("limit", [None, 0, 3])
def test_a_loop_takes_effect_once_whatever_its_first_calls_reach(machine, first, limit):
    left, y = Countdown(machine), machine.new()
    count = counting_loop(machine, left, limit, strict=True)
    for times in (*first, 0, 5, 1, 2):
        left.number.fill_(times), y.fill_(0)
        count(y)
        assert machine.read(y) == 1100 + (times if limit is None else min(times, limit))
    assert count.stats().replays == 4


@pytest.mark.parametrize("first", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_each_call_takes_its_own_branch_even_if_that_changes_the_flag(machine, first, dtype):
    flag, one, y = new_flag(machine, 0, dtype), machine.new(1), machine.new()

    def then():
        machine.axpy(1.0, one, y)
        flag.fill_(0)

    def otherwise():
        machine.axpy(10.0, one, y)
        flag.fill_(1)

    step = relaunch.graphed(lambda: cond(flag, then, otherwise), device=machine.device, strict=True)
    for value in (*first, 0, 1, 1, 0):
        flag.fill_(value * (1 if dtype == "bool" else -256)), y.fill_(0)
        step()
        assert machine.read(y) == (1 if value else 10)
    assert step.stats().replays == 4


def random_program(machine, rng, counters, y, depth=0):
    """A function of nested loops and branches, each of which has a countdown of its own."""
    steps = []
    for _ in range(rng.randint(0 if depth else 2, 3)):
        kind = rng.choice(["add", "while", "cond"] if depth < 3 else ["add"])
        if kind == "add":
            steps.append(functools.partial(machine.axpy, rng.random(), counters[0].one, y))
            continue
        left, start = Countdown(machine), rng.choice(counters)
        first, second = (random_program(machine, rng, counters, y, depth + 1) for _ in "12")
        steps.append(functools.partial(left.number.copy_, start.number))
        if kind == "while":
            body = functools.partial(run_all, [first, left.step])
            steps.append(functools.partial(while_loop, left.flag, body, rng.choice([None, 2])))
        else:
            steps.append(functools.partial(cond, left.flag, first, rng.choice([None, second])))
    return functools.partial(run_all, steps)


def run_all(steps):
    for step in steps:
        step()


@pytest.mark.parametrize("seed", range(6))
def test_nested_loops_and_branches_match_the_plain_function(machine, seed):
    rng, y = random.Random(seed), machine.new()
    counters = [Countdown(machine) for _ in range(3)]
    plain = random_program(machine, rng, counters, y)
    graphed = relaunch.graphed(plain, device=machine.device, strict=True, check=seed % 2 * 3)
    for _ in range(9):
        for each in counters:
            each.number.fill_(rng.randint(0, 3))
        results = []
        for function in (plain, graphed):
            y.fill_(0)
            function()
            results.append(machine.read(y))
        assert results[0] == results[1]
    assert (graphed.stats().replays, graphed.stats().mismatches) == (7, 0)


def test_precapture_runs_the_loop_once(machine):
    left, y = Countdown(machine, 3), machine.new()
    count = counting_loop(machine, left, strict=True)
    count.precapture(y)
    assert machine.read(y) == 1103
    left.number.fill_(2)
    count(y)
    assert (machine.read(y), count.stats().replays) == (2205, 1)


def test_a_graphed_function_in_a_body_joins_the_graph(machine):
    left, y = Countdown(machine), machine.new()
    add, _ = machine.adder()
    outer = relaunch.graphed(
        lambda y: while_loop(left.flag, lambda: (add(1.0, left.one, y), left.step())), strict=True
    )
    for _ in range(4):
        left.number.fill_(5)
        outer(y)
    assert (machine.read(y), outer.stats().replays) == (20, 2)


def test_what_only_an_untaken_branch_reads_is_guarded(machine):
    flag, one, y = new_flag(machine, 0), machine.new(1), machine.new()
    settings = {"amount": 1.0}
    step = relaunch.graphed(lambda y: cond(flag, lambda: machine.axpy(settings["amount"], one, y)))
    for _ in range(4):
        step(y)
    assert step.stats().replays == 2
    settings["amount"] = 7.0
    flag.fill_(1)
    step(y)
    assert machine.read(y) == 7


def test_check_mode_sees_into_a_branch_that_is_not_taken(machine):
    flag, one, y = new_flag(machine, 0), machine.new(1), machine.new()
    amount = 1.0
    step = relaunch.graphed(
        lambda y: cond(flag, lambda: machine.axpy(amount, one, y)), guards=False, check=1
    )
    for _ in range(3):
        step(y)
    amount = 2.0
    with warns(r"axpy\), argument 1: was 1.0, now 2.0"):
        step(y)
    assert machine.read(y) == 0


def test_a_graph_keeps_a_flag_that_no_kernel_uses(machine):
    flags, one, y = [new_flag(machine, 1)], machine.new(1), machine.new()
    step = relaunch.graphed(
        lambda y: while_loop(flags[0], lambda: machine.axpy(1.0, one, y), 2), guards=False
    )
    step.precapture(y)
    flags[0] = None
    others = [new_flag(machine, 0) for _ in range(8)]
    step(y)
    assert machine.read(y) == 4, others


def test_temporaries_are_reused_by_each_iteration(machine):
    size = 1 << 18

    def bytes_after(times):
        left, y = Countdown(machine), machine.new()

        def body():
            scratch = relaunch.empty((size // 8,), "float64", machine.device).fill_(2)
            machine.axpy(1.0, scratch, y)
            left.step()

        step = relaunch.graphed(lambda y: while_loop(left.flag, body), strict=True)
        for _ in range(3):
            left.number.fill_(times)
            step(y)
        assert machine.read(y) == 6 * times
        return step.stats().bytes

    assert [bytes_after(times) // size for times in (0, 1, 50)] == [1, 1, 1]


def test_a_temporary_may_first_be_used_in_a_body_that_the_warm_up_skips(machine):
    flag, one, y = new_flag(machine, 0), machine.new(1), machine.new()

    @relaunch.graphed(strict=True)
    def step(y):
        early, late = (relaunch.empty((1,), "float64", machine.device) for _ in "12")
        cond(flag, lambda: late.fill_(5))
        early.copy_(one), late.copy_(one)
        machine.axpy(1.0, early, y), machine.axpy(1.0, late, y)

    for _ in range(4):
        step(y)
    assert (machine.read(y), step.stats().replays) == (8, 2)


def swap_variables(machine, y):
    now, later = machine.new(1), machine.new(2)

    def body():
        nonlocal now, later
        machine.axpy(1.0, now, y)
        now, later = later, now

    return body


def swap_items(machine, y):
    pair = [machine.new(1), machine.new(2)]
    return lambda: (machine.axpy(1.0, pair[0], y), pair.reverse())


def count_in_an_attribute(machine, y):
    state, one = types.SimpleNamespace(step=0.0), machine.new(1)

    def body():
        state.step += 1
        machine.axpy(state.step, one, y)

    return body


def draw_from_an_iterator(machine, y):
    amounts, one = iter([1.0, 2.0, 4.0, 8.0]), machine.new(1)
    return lambda: machine.axpy(next(amounts), one, y)


@pytest.mark.parametrize("guards", [None, False])
@pytest.mark.parametrize(
    ("make_body", "total", "text"),
    [
        (swap_variables, 6, "changed (now|later)"),
        (swap_items, 6, r"changed pair\[0\]"),
        (count_in_an_attribute, 10, "changed state.step from 0.0 to 1.0"),
        (draw_from_an_iterator, 15, "uses amounts, which is an iterator"),
    ],
)
def test_a_body_that_changes_the_calls_own_state_is_refused(
    machine, make_body, total, text, guards
):
    always, y = new_flag(machine, 1), machine.new()
    step = relaunch.graphed(lambda y: while_loop(always, make_body(machine, y), 4), guards=guards)
    with warns(f"the body of a loop or a branch {text}"):
        for _ in range(4):
            step(y)
    assert (machine.read(y), step.stats().replays) == (4 * total, 0)


@quietly
@pytest.mark.parametrize("guards", [None, False])
@pytest.mark.parametrize(
    "offence", ["write", "append", "raise", "read", "numpy", "partial", "random", "iterator"]
)
def test_a_branch_that_is_not_taken_has_no_effect(machine, offence, guards):
    flag, one, y = new_flag(machine, 0), machine.new(1), machine.new()
    state, log, array = {"count": 0}, [], np.zeros(1)
    rng, numbers = random.Random(1), iter(range(9))

    def raises():
        machine.axpy(50.0, one, y)
        state["count"] += 1
        raise KeyError("only if it is taken")

    body = {
        "write": lambda: state.update(count=1),
        "append": lambda: log.append(1),
        "raise": raises,
        "read": lambda: log.append(one.numpy()),
        "numpy": lambda: np.add(array, 1, out=array),
        "partial": functools.partial(np.add, array, 1, out=array),
        "random": rng.random,
        "iterator": lambda: next(numbers),
    }[offence]

    @relaunch.graphed(guards=guards)
    def step(y):
        machine.axpy(1.0, one, y)
        cond(flag, body)
        machine.axpy(2.0, one, y)

    for _ in range(5):
        step(y)
    assert (machine.read(y), step.stats().replays) == (15, 0)
    assert (state, log, array[0], next(numbers)) == ({"count": 0}, [], 0, 0)
    assert rng.random() == random.Random(1).random()


@quietly
def test_a_branch_that_is_not_taken_fills_no_cache(machine):
    flag, y = new_flag(machine, 0), machine.new()
    five = functools.cache(lambda: machine.new(5))
    step = relaunch.graphed(lambda y: cond(flag, lambda: machine.axpy(1.0, five(), y)))
    for _ in range(3):
        step(y)
    assert machine.read(five()) == 5


def test_a_strict_function_gives_the_reason_for_a_branch_that_raises(machine):
    flag, one, y = new_flag(machine, 0), machine.new(1), machine.new()
    step = relaunch.graphed(
        lambda y: (machine.axpy(1.0, one, y), cond(flag, lambda: 1 / 0))[0], strict=True
    )
    step(y)
    with pytest.raises(relaunch.NotReplayedError, match="division by zero") as caught:
        step(y)
    assert caught.value.reason == Reason.FUNCTION_FAILED


@quietly
def test_an_exception_that_the_function_handles_is_not_replayed_away(machine):
    always, one, y = new_flag(machine, 1), machine.new(1), machine.new()

    def body():
        machine.axpy(1.0, one, y)
        raise StopIteration

    @relaunch.graphed
    def step(y):
        try:
            while_loop(always, body, 5)
        except StopIteration:
            machine.axpy(10.0, one, y)

    for _ in range(4):
        step(y)
    assert machine.read(y) == 44


@pytest.mark.parametrize("first", [(0, 0), (0, 2), (2, 0), (2, 2)])
def test_a_break_in_a_body_runs_once_for_each_iteration(machine, first):
    left, y, seen = Countdown(machine), machine.new(), []
    report = relaunch.eager(lambda: seen.append(machine.read(left.number)))
    doubled = relaunch.eager(lambda: machine.new(2))

    @relaunch.graphed(strict=True)
    def step(y):
        while_loop(left.flag, lambda: run_all([report, left.step]))
        machine.axpy(1.0, doubled(), y)

    for times in (*first, 3, 0, 1):
        left.number.fill_(times), seen.clear()
        step(y)
        assert seen == list(range(times, 0, -1))
    assert (machine.read(y), step.stats().replays) == (10, 3)


def test_a_break_whose_result_was_never_seen_is_refused(machine):
    flag, y = new_flag(machine, 0), machine.new()
    two = relaunch.eager(lambda: machine.new(2))
    step = relaunch.graphed(lambda y: cond(flag, lambda: machine.axpy(1.0, two(), y)))
    with warns("was not in the warm-up"):
        for value in (0, 0, 1, 1):
            flag.fill_(value)
            step(y)
    assert machine.read(y) == 4


@quietly
def test_a_break_may_not_change_what_the_next_iteration_reads(machine):
    always, one, y = new_flag(machine, 1), machine.new(1), machine.new()
    settings = types.SimpleNamespace(amount=1.0, is_on=False)

    @relaunch.eager
    def adjust():
        if settings.is_on:
            settings.amount += 1

    def body():
        machine.axpy(settings.amount, one, y)
        adjust()

    step = relaunch.graphed(lambda y: while_loop(always, body, 3))
    for _ in range(3):
        step(y)
    settings.is_on = True
    step(y)
    assert machine.read(y) == 9 + 6


def test_the_host_may_not_write_a_flag(cpu):
    flag, one, y = np.zeros(1, np.int32), cpu.new(1), cpu.new()

    @relaunch.graphed
    def step(y):
        flag[0] = 1
        while_loop(flag, lambda: (cpu.axpy(1.0, one, y), relaunch.from_dlpack(flag).fill_(0)))

    with warns("host code"):
        for _ in range(4):
            step(y)
    assert cpu.read(y) == 4


@pytest.mark.parametrize("graphed", [False, True])
@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda f: cond(np.zeros(2, np.int32), f), ValueError, "one element, and this one has 2"),
        (lambda f: while_loop(np.zeros(0, bool), f), ValueError, "one element, and this one has 0"),
        (lambda f: while_loop(np.zeros(1), f), TypeError, "bool or int32, not float64"),
        (lambda f: cond(np.zeros((), np.int64), f), TypeError, "bool or int32, not int64"),
        (lambda f: cond(True, f), TypeError, "a flag.*tensor.*bool"),
        (lambda f: cond(np.zeros(1, bool), f, 3), TypeError, "otherwise must be a function"),
        (lambda f: while_loop(np.zeros(1, bool), None), TypeError, "body must be a function"),
        (lambda f: while_loop(np.zeros(1, bool), f, -1), ValueError, "must not be negative"),
        (lambda f: while_loop(np.zeros(1, bool), f, 2.0), TypeError, "an int or None, not float"),
    ],
)
def test_bad_arguments_are_named(call, error, text, graphed):
    runs = RunCount()
    with pytest.raises(error, match=text):
        (relaunch.graphed(call, device="cpu") if graphed else call)(runs.add)
    assert not runs


def test_a_flag_must_be_on_the_calls_device(gpu):
    on_host, y = np.ones(1, bool), gpu.new()
    step = relaunch.graphed(lambda y: cond(on_host, lambda: y.fill_(1)))
    for _ in range(3):
        with pytest.raises(ValueError, match="the call's device, cuda:0, and not on cpu"):
            step(y)


def test_to_dot_draws_loops_and_branches(machine):
    left, y = Countdown(machine, 1), machine.new()

    def body():
        cond(left.flag, lambda: y.fill_(0), lambda: y.copy_(left.one))
        left.step()

    step = relaunch.graphed(lambda y: while_loop(left.flag, body))
    step.precapture(y)
    dot = step.to_dot()
    names = re.findall(r'g1_\d+ \[label="(\w+)"', dot)
    assert names == ["while", "if", "fill", "else", "copy", "end", "axpy", "end"]
    edges = {(int(a), int(b)) for a, b in re.findall(r"g1_(\d+) -> g1_(\d+)", dot)}
    assert edges == {(0, 1), (0, 7), (1, 2), (1, 3), (2, 5), (3, 4), (4, 5), (5, 6), (6, 0)}
    picture = step._repr_html_()
    assert picture.count("<rect") == len(names)
    assert picture.count("<line") + picture.count("<path") == len(edges)


@pytest.mark.parametrize("calls_before", [0, 1, 2])
@pytest.mark.parametrize("setting", ["alone", "with a thread", "on a stream", "on CUDA"])
def test_ctrl_c_ends_an_endless_loop(run_python, setting, calls_before):
    run_python(
        f"""
        import signal, sys, threading
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import machines, relaunch
        on_cuda = {setting == "on CUDA"}
        machine = machines.cuda_machine() if on_cuda else machines.cpu_machine()
        if {setting == "with a thread"}:
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        if {setting == "on a stream"}:
            relaunch.use_stream(relaunch.Stream("cpu")).__enter__()
        flag = relaunch.empty((1,), "bool", machine.device).fill_(0)
        one, y = machine.new(1), machine.new()

        pause = relaunch.eager(lambda: None)

        def body():
            machine.axpy(1.0, one, y)
            if on_cuda:  # With this the host runs the loop.
                pause()

        step = relaunch.graphed(lambda y: relaunch.while_loop(flag, body), strict=True)
        for _ in range({calls_before}):
            step(y)
        flag.fill_(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.15)
        try:
            step(y)
        except KeyboardInterrupt:
            flag.fill_(0)
        before = machine.read(y)
        for _ in range(4):
            step(y)
        assert machine.read(y) == before and step.stats().replays >= 2
        """,
        cuda=setting == "on CUDA",
        timeout=30,
    )


def test_on_cuda_a_loop_is_one_launch_and_nothing_comes_to_the_host(gpu, standin):
    left, y = Countdown(gpu, 1), gpu.new()
    count = counting_loop(gpu, left)
    count.precapture(y)
    left.number.fill_(20)
    calls = "cuGraphLaunch", "cuMemcpyDtoHAsync", "cuStreamSynchronize", "cuLaunchKernel"
    before = [standin.calls(name) for name in calls]
    count(y)
    assert [standin.calls(name) - was for name, was in zip(calls, before, strict=True)] == [
        1,
        0,
        0,
        0,
    ]
    assert gpu.read(y) == 1101 + 1120
    assert "are conditional nodes" in count.explain()


@pytest.mark.parametrize(
    "call", ["cuGraphCreate", "cuGraphAddNode", "cuGraphConditionalHandleCreate"]
)
def test_the_host_reads_the_flag_if_the_driver_refuses_a_node(gpu, standin, call):
    left, y = Countdown(gpu), gpu.new()
    count = relaunch.graphed(lambda y: while_loop(left.flag, left.step), strict=True)
    standin.fail(call, 1, 801)
    count.precapture(y)
    left.number.fill_(5)
    count(y)
    assert (gpu.read(left.number), count.stats().replays) == (0, 1)
    assert "between segments, since the driver refused" in count.explain()


def test_a_loop_inside_one_with_a_break_is_still_a_conditional_node(gpu, standin):
    outer, inner, y = Countdown(gpu, 1), Countdown(gpu), gpu.new()

    def body():
        inner.number.fill_(10)
        while_loop(inner.flag, lambda: (inner.step(), gpu.axpy(1.0, inner.one, y)))
        outer.step()
        relaunch.eager(lambda: None)()

    step = relaunch.graphed(lambda y: while_loop(outer.flag, body), strict=True)
    step.precapture(y)
    outer.number.fill_(3)
    before = standin.calls("cuGraphLaunch")
    step(y)
    assert standin.calls("cuGraphLaunch") - before == 3
    assert gpu.read(y) == 40
    assert "between segments, since a body has a graph break" in step.explain()


@pytest.mark.usefixtures("standin")
@pytest.mark.parametrize(
    ("version", "text"), [(12030, "need a driver for CUDA 12.4"), (12040, "are conditional nodes")]
)
def test_an_older_driver_gives_the_same_results(run_python, version, text):
    process = run_python(
        f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import machines, test_loops
        gpu = machines.cuda_machine()
        gpu.driver.cuCtxPushCurrent_v2(gpu.context)
        test_loops.test_nested_loops_and_branches_match_the_plain_function(gpu, 1)
        count = test_loops.counting_loop(gpu, test_loops.Countdown(gpu, 1))
        count.precapture(y := gpu.new())
        print(count.explain())
        """,
        cuda=True,
        env={"STANDIN_DRIVER_VERSION": str(version)},
    )
    assert text in process.stdout


def test_ptxas_assembles_the_kernel_that_tests_a_flag(tmp_path):
    source = (Path(__file__).parents[2] / "src/backends/cuda/conditional.c").read_text()
    lines = re.findall(r'^ +"(.*)";?$', source, re.MULTILINE)
    (tmp_path / "test.ptx").write_text("".join(lines).replace(r"\n", "\n"))
    subprocess.run(["ptxas", "-arch=sm_80", "test.ptx", "-o", "out"], cwd=tmp_path, check=True)
    assert b"relaunch_test_flag" in (tmp_path / "out").read_bytes()
