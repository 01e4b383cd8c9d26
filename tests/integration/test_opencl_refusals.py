"""What no graph can hold runs eagerly, exactly once, and says why."""

import threading

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.cltypes
import pyopencl.tools
import pytest
from opencl_support import N, add, context, full, holds, kernel, queue, warnings_are_errors

import relaunch

pytestmark = warnings_are_errors
CALLS = 6


def mapped(x):
    host = x.map_to_host(flags=cl.map_flags.READ)
    first = host[0]
    host.base.release(x.queue)
    return first


def waited(x):
    event = cl.UserEvent(context())
    event.set_status(cl.command_execution_status.COMPLETE)
    event.wait()


def on_another_thread(x):
    thread = threading.Thread(target=add, args=(queue(), x.data, 0))
    thread.start()
    thread.join()


def on_another_queue(x):
    cl.enqueue_marker(x.queue).wait()
    add(cl.CommandQueue(context()), x.data, 0).wait()


HOST_WORK = {
    "read": (lambda x: x.get()[0], "reads device memory (clEnqueueReadBuffer)"),
    "map": (mapped, "maps device memory (clEnqueueMapBuffer)"),
    "finish": (lambda x: x.queue.finish(), "waits for a queue (clFinish)"),
    "write": (lambda x: full(0).size, "writes host data to the device"),
    "host data": (
        lambda x: cl.Buffer(context(), cl.mem_flags.COPY_HOST_PTR, hostbuf=b"1234").size,
        "makes a buffer from host data",
    ),
    "user event": (waited, "signals from the host"),
    "callback": (
        lambda x: x.events[-1].set_callback(cl.command_execution_status.COMPLETE, id),
        "asks for a host callback",
    ),
    "thread": (on_another_thread, "another thread put work on the queue"),
    "queue": (on_another_queue, "outside the capture"),
}


def expect_eager(step, call, reason):
    with pytest.warns(relaunch.GraphWarning) as caught:
        results = [call() for _ in range(CALLS)]
    assert len(caught) == 1 and reason in str(caught[0].message), caught[0].message
    assert reason in step.explain() and step.stats().eager == CALLS
    return results


@pytest.mark.parametrize("name", HOST_WORK)
def test_host_work_gives_the_right_result_once_with_the_reason(name):
    work, reason = HOST_WORK[name]
    seen = []

    @relaunch.graphed
    def step(x, one):
        x += one
        seen.append(work(x))
        x += one

    x, one = full(0), full(1)
    expect_eager(step, lambda: step(x, one), reason)
    assert holds(x, 2 * CALLS) and len(seen) == CALLS
    if name in ("read", "map"):
        assert seen == list(range(1, 2 * CALLS, 2))


def test_strict_raises_where_a_call_would_be_eager():
    step = relaunch.graphed(lambda x: (x + x).get(), strict=True)
    x = full(1)
    with pytest.warns(relaunch.GraphWarning):
        assert step(x)[0] == 2
    with pytest.raises(relaunch.NotReplayedError, match="reads device memory"):
        step(x)


def test_a_read_that_begins_in_the_recording_of_precapture_does_not_repeat_the_work():
    runs = []

    @relaunch.graphed
    def step(x, one):
        x += one
        runs.append(runs and x.get())

    x, one = full(0), full(1)
    with pytest.warns(relaunch.GraphWarning, match="reads device memory"):
        step.precapture(x, one)
    assert holds(x, 1) and step.stats().graphs == 0


def test_the_functions_own_error_is_raised_and_its_work_is_done_once():
    @relaunch.graphed
    def step(x, one):
        x += one
        if fails:
            kernel("add")(x.queue, (N,), (N + 1,), x.data, np.float32(1))

    x, one, fails = full(0), full(1), False
    step(x, one)
    fails = True
    with pytest.raises(cl.Error, match="INVALID_WORK_GROUP_SIZE"):
        step(x, one)
    assert holds(x, 2) and relaunch.get_raw_stream(relaunch.opencl.device_of(queue())) == 0


def test_a_host_array_that_a_kernel_takes_by_value_is_not_frozen():
    step = relaunch.graphed(lambda x, a: kernel("add_pair")(x.queue, (N,), None, x.data, a) is None)
    x, pair = full(0), np.zeros(2, np.float32)

    def call():
        pair[0] += 1
        step(x, pair)

    expect_eager(step, call, "takes the contents of a host array by value")
    assert holds(x, sum(range(CALLS + 1)))


def test_a_scalar_from_a_global_that_advances_is_not_frozen():
    amounts = iter(range(1, 100))
    step = relaunch.graphed(lambda x: add(x.queue, x.data, next(amounts)) is None, guards=False)
    x = full(0)
    with pytest.warns(relaunch.GraphWarning, match="differ from the warm-up"):
        for _ in range(CALLS):
            step(x)
    assert holds(x, sum(range(CALLS + 1))) and step.stats().replays == 0


def test_check_mode_finds_a_global_array_that_was_replaced():
    weights = full(1)
    step = relaunch.graphed(lambda x: x + weights, check=1)
    x = full(1)
    step(x), step(x), step(x)
    weights = full(5)
    with pytest.warns(relaunch.GraphWarning, match="check mode found the cached graph stale"):
        assert holds(step(x), 6)


def test_swapping_the_buffers_of_two_arguments_is_host_code():
    @relaunch.graphed
    def step(x, y):
        x += y
        x.base_data, y.base_data = y.base_data, x.base_data

    x, y = full(0), full(1)
    with pytest.warns(relaunch.GraphWarning, match="changed x.base_data"):
        for _ in range(10):
            step(x, y)
    assert holds(y, 89) and step.stats().replays == 0


def test_an_event_with_profiling_times_is_not_replaced():
    timed = cl.CommandQueue(context(), properties=cl.command_queue_properties.PROFILING_ENABLE)
    step = relaunch.graphed(lambda x: add(x.queue, x.data))
    x = full(0).with_queue(timed)
    events = expect_eager(step, lambda: step(x), "an event of a queue with profiling")
    assert holds(x, CALLS) and {each.command_type for each in events} == {
        cl.command_type.NDRANGE_KERNEL
    }


def test_arrays_that_no_argument_shows_are_not_lost_from_a_graph_on_the_cpu():
    count = relaunch.compile("void count(float *n) { *n += 1; }").count
    x, one, total = full(0), full(1), np.zeros(1, np.float32)

    @relaunch.graphed
    def step(total):
        count(total)
        x.__iadd__(one)

    expect_eager(step, lambda: step(total), "uses PyOpenCL, and the call is on cpu:0")
    assert holds(x, CALLS) and total[0] == CALLS


def test_arguments_without_a_queue_or_with_the_wrong_device_say_so():
    x = full(0)
    step = relaunch.graphed(lambda buffer: add(queue(), buffer) is None)
    expect_eager(step, lambda: step(x.data), "no argument has a queue")
    step = relaunch.graphed(step.__wrapped__, device="cpu")
    with relaunch.use_stream(queue()):
        expect_eager(step, lambda: step(x.data), "its PyOpenCL arguments are on opencl:")
    assert holds(x, 2 * CALLS)


def test_arguments_of_two_contexts_say_so():
    step = relaunch.graphed(lambda x, y: (x + x, y + y))
    x = full(1)
    y = cla.to_device(cl.CommandQueue(cl.Context(context().devices)), x.get())
    results = expect_eager(step, lambda: step(x, y), "more than one OpenCL context")
    assert all(holds(each, 2) for each in results[-1])


def test_shared_virtual_memory_runs_eagerly():
    x = full(1, cl.tools.SVMAllocator(context(), queue=queue()))
    as_argument = relaunch.graphed(lambda x: x.__iadd__(x) is None)
    expect_eager(as_argument, lambda: as_argument(x), "shared virtual memory")
    in_closure = relaunch.graphed(lambda _: x.__iadd__(x) is None)
    expect_eager(in_closure, lambda: in_closure(queue()), "shared virtual memory")
    assert holds(x, 4**CALLS)


def test_a_buffer_over_host_memory_is_replayed_only_as_an_argument():
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    buffer = cl.Buffer(context(), flags, hostbuf=np.zeros(N, np.float32))
    step = relaunch.graphed(lambda on, target=buffer: add(on, target) is None)
    expect_eager(step, lambda: step(queue()), "CL_MEM_USE_HOST_PTR")
    for _ in range(3):
        step(queue(), buffer)
    assert holds(cla.Array(queue(), N, np.float32, data=buffer), CALLS + 3)
    assert step.stats().replays == 1


@pytest.mark.parametrize("wait", [lambda x: x.get(), lambda x: x.queue.finish()])
def test_waiting_for_the_device_has_its_own_code(wait):
    with pytest.warns(relaunch.GraphWarning) as caught:
        relaunch.graphed(lambda x: wait(x + 1))(full(1))
    assert caught[0].message.reason is relaunch.Reason.HOST_WAIT


def test_device_of_takes_only_a_queue():
    assert relaunch.opencl.device_of(queue()).type == "opencl"
    with pytest.raises(TypeError, match="expected a pyopencl.CommandQueue, not Context"):
        relaunch.opencl.device_of(context())
