"""A replay waits where the function waits, and returns events and sub-buffers as it does."""

import threading

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest
from opencl_support import N, add, context, full, holds, queue, warnings_are_errors

import relaunch

pytestmark = warnings_are_errors
COMPLETE = cl.command_execution_status.COMPLETE


def warmed(function, *arguments):
    step = relaunch.graphed(function)
    for _ in range(3):
        step(*arguments)
    assert step.stats().replays == 1
    return step


def hold_up():
    """The queue runs nothing more until the event is completed."""
    gate = cl.UserEvent(context())
    cl.enqueue_barrier(queue(), [gate])
    return gate


def test_a_replay_returns_only_once_the_work_that_it_waits_for_has_ended():
    x = full(0)
    step = warmed(lambda x: add(x.queue, x.data).wait(), x)
    gate = hold_up()
    threading.Timer(0.1, gate.set_status, [COMPLETE]).start()
    step(x)
    assert gate.command_execution_status == COMPLETE and step.stats().replays == 2
    host = np.empty(N, np.float32)
    cl.enqueue_copy(cl.CommandQueue(context()), host, x.data)
    assert host.tolist() == [4] * N


def test_a_wait_between_two_breaks_is_replayed():
    gates, were_open = [], []
    note = relaunch.eager(lambda: were_open.extend(each.command_execution_status for each in gates))

    def function(x):
        add(x.queue, x.data)
        relaunch.eager(lambda: None)()
        cl.enqueue_marker(x.queue).wait()
        note()

    x = full(0)
    step = relaunch.graphed(function, guards=False)
    for _ in range(3):
        step(x)
    gates.append(hold_up())
    threading.Timer(0.1, gates[0].set_status, [COMPLETE]).start()
    step(x)
    assert were_open == [COMPLETE] and step.stats().replays == 2


def test_a_long_chain_of_array_operations_does_not_make_a_replay_wait():
    def function(x):
        for _ in range(40):
            x += 1

    x = full(0)
    step = warmed(function, x)
    gate = hold_up()
    step(x)
    gate.set_status(COMPLETE)
    assert holds(x, 160) and step.stats().replays == 2


def test_a_returned_event_follows_the_replays_work():
    x = full(0)
    step = warmed(lambda x: (x, add(x.queue, x.data)), x)
    gate = hold_up()
    same, event = step(x)
    assert same is x and event.command_execution_status > COMPLETE
    gate.set_status(COMPLETE)
    host = np.empty(N, np.float32)
    cl.enqueue_copy(cl.CommandQueue(context()), host, x.data, wait_for=[event])
    assert host.tolist() == [4] * N and step.stats().replays == 2


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("as_array", [False, True])
def test_a_returned_sub_buffer_is_part_of_the_calls_own_argument(pooled, as_array):
    @relaunch.graphed
    def tail(x):
        add(x.queue, x.data)
        part = cl.Buffer.from_int_ptr(x.data.int_ptr).get_sub_region(4096, 4 * N)
        return cla.Array(x.queue, N, np.float32, data=part) if as_array else part

    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue())) if pooled else None
    arrays = [cla.zeros(queue(), 1024 + N, np.float32, allocator=pool) for _ in range(2)]
    for call in range(1, 6):
        for x in arrays:
            part = tail(x)
            add(queue(), part.data if as_array else part, 10)
            assert holds(x[1024:], 10 * call) and holds(x[:N], call)
    assert tail.stats().replays >= 6


def test_a_temporary_and_its_sub_buffer_still_share_memory_when_they_are_returned():
    @relaunch.graphed
    def doubled(x):
        made = x + x
        return made, made.data.get_sub_region(4096, 4 * N)

    x = cla.zeros(queue(), 1024 + N, np.float32) + 1
    results = [doubled(x) for _ in range(5)]
    for call, (_, part) in enumerate(results):
        add(queue(), part, call)
    assert all(holds(made[1024:], 2 + call) for call, (made, _) in enumerate(results))
    assert doubled.stats().replays == 3
