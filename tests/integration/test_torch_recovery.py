"""After a capture has failed, the call is right, and PyTorch and later captures still work."""

import ctypes

import pytest
import torch
from torch_helpers import BY_VALUE, new, put, read, reserved, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE


def wait_unseen(x):
    ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()


def raise_an_exception(x):
    raise KeyError("only in a capture")


def fork_and_never_join(x):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.clone()


each_fault = pytest.mark.parametrize(
    "fault",
    [wait_unseen, lambda x: x[0].item(), raise_an_exception, fork_and_never_join],
    ids=["unseen wait", "item", "exception", "fork"],
)


def fail_a_capture_and_go_on(fault):
    faulty, x, other = [False], new(), new(9)

    def function(x):
        y = torch.rand_like(x).copy_(x) * 2
        if faulty[0] and torch.cuda.is_current_stream_capturing():
            fault(x)
        return y

    step = relaunch.graphed(function)
    step.precapture(other)
    faulty[0] = True
    with warns("fail|host"):
        assert [read(step(put(x, i))) for i in range(3)] == [0, 2, 4]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert len(set(torch.rand(4, device="cuda").tolist())) == 4
    faulty[0] = False
    assert [read(step(put(x, i))) for i in range(8)] == list(range(0, 16, 2))
    assert (read(step(other)), step.stats().graphs) == (18, 2)
    step.clear()


@each_fault
def test_torch_is_whole_after_a_failed_capture(fault):
    before = reserved()
    fail_a_capture_and_go_on(fault)
    assert reserved() == before


@each_fault
def test_a_failed_capture_leaves_no_graph_in_the_driver(standin, fault):
    reserved()
    graphs = standin.live("graph")
    fail_a_capture_and_go_on(fault)
    reserved()
    assert standin.live("graph") == graphs


@each_fault
def test_no_allocator_is_left_using_the_pool_of_a_failed_capture(fault):
    """Each allocator, that of pinned memory too, refuses to be sent to a pool that it is using."""
    faulty = [False]

    @relaunch.graphed(guards=False)
    def step(x):
        if faulty[0] and torch.cuda.is_current_stream_capturing():
            fault(x)
        return x + 1

    def pools():
        return {each["segment_pool_id"] for each in torch.cuda.memory_snapshot()} - {(0, 0)}

    before = pools()
    step.precapture(x := new(1))
    (pool,), faulty[0] = pools() - before, True
    with warns("fail|host"):
        other = new(1, size=8)
        assert [read(step(other)) for _ in range(2)] == [2, 2]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        y = 3 * x
    graph.replay()
    assert read(y) == 3


@pytest.mark.parametrize("is_argument", [True, False])
def test_with_the_asynchronous_allocator_calls_run_eagerly_and_say_why(monkeypatch, is_argument):
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    monkeypatch.setattr(torch.cuda, "memory_snapshot", None)  # That allocator has none.
    x = new()
    step = relaunch.graphed(lambda given=x: given + 1, device="cuda:0")
    with warns("allocator is cudaMallocAsync"):
        for i in range(5):
            put(x, i)
            assert read(step(x) if is_argument else step()) == i + 1
    assert step.stats().eager == 5


@each_fault
def test_the_work_before_a_failure_takes_effect_once_and_draws_once(fault):
    def accumulate(total):
        total += torch.rand_like(total)
        if torch.cuda.is_current_stream_capturing():
            fault(total)

    def program(graphed):
        step, total = graphed(accumulate), new()
        for _ in range(4):
            step(total)
            yield total

    with warns("fail|host"):
        assert same_as_eager(program).replays == 0


@pytest.mark.parametrize(
    "call", ["cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"]
)
def test_a_failed_driver_call_falls_back_and_the_next_capture_works(standin, call):
    step, x = relaunch.graphed(lambda x: torch.rand_like(x).copy_(x)), new()
    before = reserved()
    standin.fail(call, 1, 2)
    with warns("failed"):
        assert [read(step(put(x, i))) for i in range(10)] == list(range(10))
    assert standin.fail_fired() and step.stats().replays
    step.clear()
    assert reserved() == before


def test_an_interrupt_ends_the_capture_and_is_not_retried():
    runs = []

    @relaunch.graphed(guards=False)  # It counts its own runs.
    def step(x):
        runs.append(x.clone())
        if len(runs) == 2:
            raise KeyboardInterrupt

    x = new()
    step(x)
    with pytest.raises(KeyboardInterrupt):
        step(x)
    assert (len(runs), torch.cuda.is_current_stream_capturing(), read(x.clone())) == (2, False, 0)
