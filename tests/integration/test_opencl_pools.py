"""A pool reuses a buffer without any OpenCL call, and a replay must not write to one lent again."""

import numpy as np
import pyopencl as cl
import pyopencl.tools
import pytest
from opencl_support import (
    N,
    add,
    array,
    context,
    full,
    holds,
    kernel,
    queue,
    same_bits,
    values,
    warnings_are_errors,
)

import relaunch

pytestmark = warnings_are_errors
BYTES = 4 * N


@pytest.fixture
def pool():
    return cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue()))


def replay_among_canaries(call, allocator):
    canaries = [full(7, allocator) for _ in range(16)]
    result = call()
    assert all(holds(canary, 7) for canary in canaries)
    return result


def chain(x, y):
    for _ in range(4):
        y = (x + y) * y
    return y


@pytest.mark.parametrize("stocked", [False, True], ids=["empty", "stocked"])
def test_pooled_expressions_are_replayed_and_overwrite_no_other_array(pool, stocked):
    [pool(BYTES) for _ in range(20 * stocked)]
    step = relaunch.graphed(chain)
    x, y = array(0, allocator=pool), array(1, allocator=pool)
    for seed in range(6):
        x.set(values(seed))
        result = replay_among_canaries(lambda: step(x, y), pool)
        assert same_bits(result, chain(x, y)) and result.allocator is pool
    assert step.stats().replays == 4
    del result
    step.clear()
    assert pool.active_blocks == 2


def test_an_allocator_that_was_bound_before_the_call_is_safe(pool):
    allocate = pool.allocate
    step = relaunch.graphed(chain)
    x, y = array(0, allocator=allocate), array(1, allocator=allocate)
    for _ in range(5):
        assert same_bits(replay_among_canaries(lambda: step(x, y), pool), chain(x, y))
    assert step.stats().replays == 3


def test_a_pool_written_in_python_is_safe():
    spare = []

    class Lent(cl.Buffer):
        def __del__(self):
            spare.append(cl.Buffer.from_int_ptr(self.int_ptr))

    def allocate(size):
        if not spare:
            return Lent(context(), cl.mem_flags.READ_WRITE, size)
        return spare.pop()

    step = relaunch.graphed(lambda x: (x + x) + x)
    x = full(1, allocate)
    kept = [step(x), step(x)]
    assert holds(replay_among_canaries(lambda: step(x), allocate), 3)
    assert step.stats().replays == 1 and all(holds(each, 3) for each in kept)


def test_a_bare_pooled_temporary_is_kept(pool):
    @relaunch.graphed
    def step(x):
        scratch = pool(BYTES)
        cl.enqueue_copy(queue(), scratch, x.data)
        kernel("sum")(queue(), (N,), None, x.data, scratch)

    x = full(1)
    for _ in range(5):
        replay_among_canaries(lambda: step(x), pool)
    assert holds(x, 32) and step.stats().replays == 3


def launch_with_set_args(buffer):
    kernel("add").set_args(buffer, np.float32(1))
    cl.enqueue_nd_range_kernel(queue(), kernel("add"), (N,), None)


WAYS_TO_WRITE = {
    "array": lambda scratch, x: scratch.fill(1),
    "kernel": lambda scratch, x: add(queue(), scratch),
    "set_args": lambda scratch, x: launch_with_set_args(scratch),
    "copy": lambda scratch, x: cl.enqueue_copy(queue(), scratch, x.data),
    "fill": lambda scratch, x: cl.enqueue_fill_buffer(queue(), scratch, np.float32(1), 0, BYTES),
    "handle": lambda scratch, x: add(queue(), cl.Buffer.from_int_ptr(scratch.int_ptr)),
}


@pytest.mark.parametrize("way", WAYS_TO_WRITE)
def test_shared_scratch_that_is_regrown_does_not_go_back_to_the_pool(pool, way):
    scratch = full(0, pool) if way == "array" else pool(BYTES)
    step = relaunch.graphed(lambda x: WAYS_TO_WRITE[way](scratch, x) is None, guards=False)
    x = full(1)
    step(x), step(x)
    scratch = pool(4 * BYTES)
    replay_among_canaries(lambda: step(x), pool)
    assert step.stats().replays == 1


def test_a_buffer_that_the_function_gives_back_by_hand_is_refused(pool):
    @relaunch.graphed
    def step(x):
        scratch = pool(BYTES)
        cl.enqueue_copy(queue(), scratch, x.data)
        add(queue(), x.data)
        scratch.release()

    x = full(0)
    with pytest.warns(relaunch.GraphWarning, match="gives a buffer back to its pool"):
        for _ in range(4):
            replay_among_canaries(lambda: step(x), pool)
    assert holds(x, 4) and step.stats().replays == 0


def test_pooled_arguments_go_back_to_their_pool_and_replay_when_they_return(pool):
    step = relaunch.graphed(lambda x: x.__iadd__(x) is None)
    for value in range(5):
        x = full(value, pool)
        step(x)
        assert holds(x, 2 * value)
        del x
        assert pool.active_blocks == 0
    assert step.stats().replays == 3


def test_a_result_that_is_fed_back_needs_one_graph(pool):
    step = relaunch.graphed(lambda x: (x + x) - x)
    x = full(1, pool)
    for _ in range(100):
        x = step(x)
    assert holds(x, 1) and step.stats().graphs == 1 and step.stats().replays == 98
