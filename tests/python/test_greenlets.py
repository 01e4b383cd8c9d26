"""Greenlets that switch in the middle of a graphed call."""

import random

import pytest
from machines import quietly, warns

import relaunch

greenlet = pytest.importorskip("greenlet")

CALLS = 12


def run_in_turn(workers, choose=None):
    greenlets = [greenlet.greenlet(each) for each in workers]
    while live := [each for each in greenlets if not each.dead]:
        for each in [choose(live)] if choose else live:
            each.switch()


def test_a_function_that_switches_runs_eagerly_and_says_why(machine):
    home, one = greenlet.getcurrent(), machine.new(1)

    @relaunch.graphed(strict=True)
    def step(one, y):
        machine.axpy(1.0, one, y)
        home.switch()
        machine.axpy(1.0, y, y)

    ys = [machine.new() for _ in range(3)]
    with warns("greenlet"):
        run_in_turn([lambda y=y: [step(one, y) for _ in range(5)] for y in ys])
    assert [machine.read(y) for y in ys] == [62] * 3
    assert relaunch.Reason.UNSUPPORTED in [each.reason for each in step.refusals()]


@quietly
def test_another_greenlets_launches_stay_out_of_a_capture(machine):
    home, one, y, other = greenlet.getcurrent(), machine.new(1), machine.new(), machine.new()
    runs = []

    @relaunch.graphed(guards=False)
    def step(one, y):
        machine.axpy(1.0, one, y)
        runs.append(None)
        if len(runs) == 2:
            home.switch()

    def launch():
        machine.axpy(1.0, one, other)

    run_in_turn([lambda: [step(one, y) for _ in range(CALLS)], launch])
    assert (machine.read(y), machine.read(other)) == (CALLS, 1)


@quietly
@pytest.mark.parametrize("seed", range(5))
def test_breaks_that_switch_take_effect_once_in_any_order(machine, seed):
    home, one = greenlet.getcurrent(), machine.new(1)
    pause = relaunch.eager(lambda y: home.switch() and None)

    @relaunch.graphed
    def step(one, y):
        machine.axpy(1.0, one, y)
        pause(y)
        machine.axpy(2.0, one, y)

    ys = [machine.new() for _ in range(2)]
    workers = [lambda y=y: [step(one, y) for _ in range(CALLS)] for y in ys * 2]
    run_in_turn(workers, random.Random(seed).choice)
    assert [machine.read(y) for y in ys] == [2 * 3 * CALLS] * 2


def test_greenlets_that_switch_between_calls_replay_and_keep_their_tracer(cpu):
    home, switches, (step, _) = greenlet.getcurrent(), [], cpu.adder(guards=False)
    one, y = cpu.new(1), cpu.new()
    previous = greenlet.settrace(lambda *event: switches.append(event))
    try:
        run_in_turn([lambda: [(step(1.0, one, y), home.switch()) for _ in range(5)]] * 2)
    finally:
        greenlet.settrace(previous)
    assert (cpu.read(y), step.stats().replays, len(switches)) == (10, 8, 24)
