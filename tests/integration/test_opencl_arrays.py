"""graphed over unmodified PyOpenCL code and CLBlast, on PoCL."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.clmath
import pytest
from opencl_support import (
    N,
    add,
    array,
    clblast,
    context,
    full,
    holds,
    queue,
    same_bits,
    values,
    warnings_are_errors,
)

import relaunch

pytestmark = warnings_are_errors


def expression(x, y):
    z = cl.clmath.sin(2 * x + y) * y
    x += z
    return z - x, z * y


@pytest.mark.parametrize("options", [{}, {"check": 2}, {"outputs": "reuse"}], ids=str)
def test_expressions_on_new_data_are_bit_identical_to_eager(options):
    step = relaunch.graphed(expression, **options)
    x, y = array(0), array(1)
    for seed in range(8):
        x.set(values(seed))
        y.set(values(100 + seed))
        twin = x.copy()
        got, expected = step(x, y), expression(twin, y)
        assert all(map(same_bits, (*got, x), (*expected, twin)))
    stats = step.stats()
    assert (stats.eager, stats.captures, stats.replays, stats.mismatches) == (1, 1, 6, 0)


def test_a_clblast_sequence_on_new_data_is_bit_identical_to_eager():
    def sequence(a, b, c, total):
        row_major, as_it_is = 101, 111
        operands = 1.5, a, 0, 8, b, 0, 8, 0.5, c, 0, 8
        clblast("CLBlastSgemm", row_major, as_it_is, as_it_is, 8, 8, 8, *operands)
        clblast("CLBlastSaxpy", N, 0.25, c, 0, 1, b, 0, 1)
        clblast("CLBlastSdot", N, total, 0, b, 0, 1, c, 0, 1)  # makes and releases a buffer

    ours = [array(0), array(1), array(2), array(3, 1)]
    twins = [each.copy() for each in ours]
    sequence(*[each.copy() for each in ours])  # loads the library
    step = relaunch.graphed(sequence)
    for seed in range(6):
        for place in range(3):
            for side in (ours, twins):
                side[place].set(values(3 * seed + place))
        step(*ours)
        sequence(*twins)
        assert all(map(same_bits, ours, twins))
    assert ours[3].get()[0] == pytest.approx(ours[1].get() @ ours[2].get(), rel=1e-4)
    assert step.stats().replays == 4


def test_temporaries_are_kept_alive_and_arrays_made_later_are_untouched():
    step = relaunch.graphed(lambda x: (x + x) + (x + x))
    x = full(1)
    step(x), step(x)
    gc.collect()
    queue().finish()
    canaries = [full(7) for _ in range(16)]
    assert holds(step(x), 4)
    assert all(holds(canary, 7) for canary in canaries)
    assert step.stats().replays == 1 and step.stats().bytes > 3 * x.nbytes


def test_each_result_is_the_callers_own():
    step = relaunch.graphed(lambda x: x + x)
    x = full(0)
    results = [step(x.fill(count)) for count in range(5)]
    assert all(holds(result, 2 * count) for count, result in enumerate(results))
    assert step.stats().replays == 3


def test_views_buffers_and_empty_arrays_can_be_returned():
    def body(x):
        doubled = x + x
        return x, x[8:16], x.data, doubled[4:], doubled[::-2], doubled.data, x[:0].copy()

    step = relaunch.graphed(body)
    x = array(0)
    for seed in range(4):
        x.set(host := values(seed))
        same, view, buffer, tail, strided, made, empty = step(x)
        assert same is x and buffer is x.data and view.base_data is x.data and empty.size == 0
        assert np.array_equal(view.get(), host[8:16])
        assert np.array_equal(tail.get(), 2 * host[4:])
        assert np.array_equal([item.get() for item in strided], 2 * host[::-2])
        assert np.array_equal(cla.Array(queue(), N, np.float32, data=made).get(), 2 * host)
    assert step.stats().replays == 2


def test_every_part_of_an_array_is_in_the_key():
    step = relaunch.graphed(lambda x, a: x + a * x)
    x, y = array(0), array(1)
    square = x.reshape(8, 8)
    calls = [(x, 2), (x, 3), (y, 2), (x[:8], 2), (x[8:16], 2), (square, 2), (square.T, 2)]
    calls.append((x.view(np.int32), 2))
    for _ in range(3):
        for call in calls:
            got, expected = step(*call), step.__wrapped__(*call)
            assert same_bits(got, expected) and got.strides == expected.strides
    # Only (x, 2) and (y, 2) differ in nothing but their buffers, and so share a graph.
    assert (step.stats().graphs, step.stats().replays) == (len(calls) - 1, len(calls) + 2)


def test_arguments_are_not_kept_alive_and_a_handle_that_comes_back_is_the_new_buffer():
    @relaunch.graphed
    def step(x):
        x += x

    for value in range(50):
        x = full(value)
        step(x), step(x)
        assert holds(x, 4 * value)
        queue().finish()
        gone = weakref.ref(x)
        del x
        assert gone() is None
    x = full(1)
    before = x.data.reference_count
    step.precapture(x)
    assert holds(x, 2)
    step(x)
    x.finish()
    x.events.clear()
    queue().finish()
    assert holds(x, 4) and x.data.reference_count == before


def test_a_queue_and_buffers_need_no_array():
    step = relaunch.graphed(lambda on, buffer: add(on, buffer) and None)
    x = full(0)
    for _ in range(5):
        step(queue(), x.data)
    assert holds(x, 5) and step.stats().replays == 3


def test_the_current_stream_serves_where_no_argument_has_a_queue():
    x = full(0)
    by_buffer = relaunch.graphed(lambda buffer: add(queue(), buffer) and None)
    device = relaunch.opencl.device_of(queue())
    by_closure = relaunch.graphed(lambda: x.__iadd__(x) is None, device=device)
    with relaunch.use_stream(queue()):
        assert relaunch.get_raw_stream(device) == queue().int_ptr
        for _ in range(4):
            by_buffer(x.data), by_closure()
    assert holds(x, 30) and by_buffer.stats().replays == by_closure.stats().replays == 2
    assert relaunch.get_raw_stream(device) == 0


def test_a_method_names_its_arrays_through_key():
    class Field:
        def __init__(self):
            self.u, self.source = full(0), full(1)

        @relaunch.graphed(key=lambda self: (self.u, self.source))
        def step(self):
            self.u += self.source

    field = Field()
    for _ in range(20):
        field.step()
    field.source = full(10)
    field.step()
    assert holds(field.u, 30) and field.step.stats().replays == 18


def test_a_long_function_is_captured_although_pyopencl_waits_for_its_events():
    @relaunch.graphed
    def step(x, one):
        for _ in range(100):
            x += one

    x, one = full(0), full(1)
    for _ in range(4):
        step(x, one)
    assert holds(x, 400) and step.stats().replays == 2


@contextlib.contextmanager
def held_back(on):
    """No work on this queue starts before the block ends, so whatever ignores it goes first."""
    start = cl.UserEvent(context())
    cl.enqueue_barrier(on, [start])
    try:
        yield
    finally:
        start.set_status(cl.command_execution_status.COMPLETE)


@pytest.mark.parametrize("through", ["argument", "closure"])
def test_an_arrays_events_cover_the_replay(through):
    x, one = full(0), full(1)
    step = relaunch.graphed(lambda one, target=x: target.__iadd__(one) is None)
    arguments = (one, x) if through == "argument" else (one,)
    step(*arguments), step(*arguments)
    queue().finish()
    with held_back(queue()):
        step(*arguments)
        assert any(event.command_execution_status > 0 for event in x.events)
        host, read = x.get_async(cl.CommandQueue(context()))
    read.wait()
    assert host.tolist() == [3] * N and step.stats().replays == 1


def test_a_replay_waits_for_an_upload_on_another_queue():
    step = relaunch.graphed(lambda x: x + x)
    x, other = full(1), cl.CommandQueue(context())
    for value in range(2, 6):
        with held_back(other):
            x.set(np.full(N, value, np.float32), queue=other, async_=True)
            result = step(x)
            assert all(event.command_execution_status > 0 for event in result.events)
        assert holds(result, 2 * value)
    assert step.stats().replays == 2


def test_an_out_of_order_queue_replays_in_order():
    unordered = cl.CommandQueue(
        context(), properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )

    @relaunch.graphed
    def step(x, one):
        for _ in range(5):
            x += one
            x += x

    x, one = full(0).with_queue(unordered), full(1).with_queue(unordered)
    for _ in range(4):
        step(x, one)
    assert holds(x, 2**21 - 2) and step.stats().replays == 2


def test_each_queue_and_context_has_its_own_graph():
    step = relaunch.graphed(lambda x: x + x)
    queues = [queue(), cl.CommandQueue(context()), cl.CommandQueue(cl.Context(context().devices))]
    arrays = [cla.to_device(each, values(0)) for each in queues]
    for _ in range(3):
        for x in arrays:
            result = step(x)
            assert result.queue == x.queue and np.array_equal(result.get(), 2 * values(0))
    assert step.stats().graphs == step.stats().replays == 3


def test_a_graph_break_reads_the_device_on_every_call():
    seen = []

    @relaunch.eager
    def negate_on_host(x):
        seen.append(x.get()[0])
        return cla.to_device(x.queue, -x.get())

    @relaunch.graphed
    def step(x, one):
        x += one
        return negate_on_host(x) + one

    x, one = full(0), full(1)
    assert all(holds(step(x, one), -count) for count in range(5))
    assert seen == [1, 2, 3, 4, 5] and step.stats().replays == 3


def test_precapture_and_tvms_form_take_effect_once():
    def body(x, one):
        x += one
        return x + x

    x, one = full(0), full(1)
    step, cache = relaunch.graphed(body, strict=True), relaunch.GraphCache(strict=True)
    assert holds(step.precapture(x, one), 2) and holds(step(x, one), 4)
    assert all(holds(cache.run_or_capture(body, (x, one), 0), 2 * n) for n in (3, 4, 5))
    assert holds(x, 5) and (step.stats().replays, cache.stats().replays) == (1, 2)


def test_a_graphed_function_runs_into_an_outer_capture():
    inner = relaunch.graphed(lambda x: x + x)
    outer = relaunch.graphed(lambda x: inner(inner(x)))
    x = full(0)
    for _ in range(3):
        inner(x)
    assert all(holds(outer(x.fill(count)), 4 * count) for count in range(5))
    assert outer.stats().replays == 3


def test_threads_with_their_own_queues_share_a_function():
    # A kernel object is not thread-safe, so each thread has its own.
    program = cl.Program(context(), "__kernel void k(__global int *x) { *x += 1; }").build()
    step = relaunch.graphed(lambda kernel, x: kernel(x.queue, (1,), None, x.data) and None)
    totals = []

    def work():
        kernel = cl.Kernel(program, "k")
        x = cla.to_device(cl.CommandQueue(context()), np.zeros(1, np.int32))
        for _ in range(200):
            step(kernel, x)
        totals.append(x.get()[0])

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert totals == [200] * 4 and step.stats().replays == 4 * 198
    assert "base_data" not in vars(cla.Array)  # no hook is left


def test_relaunchs_own_tensors_are_named_by_their_handles():
    device = relaunch.opencl.device_of(queue())

    @relaunch.graphed
    def step(x):
        return relaunch.empty(x.shape, "float32", device).copy_(x)

    with relaunch.use_stream(queue()):
        # So large that, were a handle an address, it would cover the handles of the others.
        x = relaunch.empty((1 << 20,), "float32", device)
        results = [step(x.fill_(count)) for count in range(5)]
        for count, result in enumerate(results):
            buffer = cl.Buffer.from_int_ptr(result.data_ptr())
            assert (cla.Array(queue(), 1 << 20, np.float32, data=buffer).get() == count).all()
    assert step.stats().replays == 3
