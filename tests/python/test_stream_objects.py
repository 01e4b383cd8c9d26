"""Stream and Event."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest
import sample_kernels
from sample_kernels import Blocker

import relaunch


@pytest.fixture
def k():
    return sample_kernels.load()


def test_the_default_stream_runs_in_the_caller_and_a_new_one_in_a_worker(k):
    here, there = np.zeros(1, np.uint64), np.zeros(1, np.uint64)
    k.thread_id(here)
    with relaunch.Stream() as stream:
        assert relaunch.get_raw_stream("cpu") == stream.handle
        k.thread_id(there)
        relaunch.synchronize()
    assert relaunch.get_raw_stream("cpu") == 0
    assert here[0] == threading.get_ident()
    assert there[0] not in (0, here[0])


def test_work_is_queued_and_runs_in_order(k):
    blocker, number = Blocker(), np.zeros(1, np.int64)
    with relaunch.Stream() as stream:
        blocker.launch()
        for digit in range(1, 6):
            k.append(digit, number)
    assert number[0] == 0
    blocker.release()
    stream.synchronize()
    assert number[0] == 12345


def test_arguments_are_held_until_the_kernel_has_run(k):
    blocker, x = Blocker(), np.zeros(4, np.float32)
    alive = weakref.ref(x)
    with relaunch.Stream() as stream:
        blocker.launch()
        k.add(4, 1.0, x)
    del x
    assert alive() is not None
    blocker.release()
    stream.synchronize()
    assert alive() is None


def test_an_event_orders_one_stream_after_another(k):
    first, second, blocker = relaunch.Stream(), relaunch.Stream(), Blocker()
    number = np.zeros(1, np.int64)
    with first:
        blocker.launch()
        k.append(1, number)
        marked = relaunch.Event().record()
    marked.wait(second)
    with second:
        k.append(2, number)
    done = relaunch.Event().record(stream=second)
    assert not marked.query()
    assert not done.query()
    blocker.release()
    done.synchronize()
    assert marked.query()
    assert number[0] == 12


def test_an_event_never_recorded_is_done():
    event = relaunch.Event()
    event.wait()
    event.synchronize()
    assert event.query()
    assert event.device == relaunch.device("cpu")


def test_an_error_in_queued_work_reaches_the_next_synchronize_once(k):
    number = np.zeros(1, np.int64)
    with relaunch.Stream() as stream:
        k.fail(1234)
        k.fail(5678)
        k.append(1, number)
    with pytest.raises(relaunch.Error, match="the kernel gave up") as caught:
        stream.synchronize()
    assert caught.value.status == 1234
    stream.synchronize()
    assert number[0] == 1


def test_an_error_that_nobody_waited_for_is_reported(k, monkeypatch):
    with relaunch.Stream() as stream:
        k.fail(1234)
    with pytest.raises(relaunch.Error, match="the kernel gave up"):
        stream.close()

    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.append(report.exc_value))
    with relaunch.Stream():
        k.fail(1234)
    assert [str(error) for error in reported] == ["the kernel gave up"]


def test_closing_finishes_the_work_and_ends_the_stream(k):
    number = np.zeros(1, np.int64)
    with relaunch.Stream() as stream:
        k.append(7, number)
        with pytest.raises(ValueError, match="current stream"):
            stream.close()
    handle = stream.handle
    stream.close()
    stream.close()
    assert number[0] == 7
    assert "closed" in repr(stream)
    for use in (stream.synchronize, stream.__enter__, lambda: relaunch.Event().record(stream)):
        with pytest.raises(ValueError, match="closed"):
            use()
    with relaunch.use_raw_stream("cpu", handle), pytest.raises(ValueError, match="destroyed"):
        k.append(7, number)


def test_a_made_up_cpu_handle_is_never_followed(k):
    with relaunch.use_raw_stream("cpu", 123):
        for use in (relaunch.synchronize, relaunch.Event().record, lambda: k.fail(1234)):
            with pytest.raises(ValueError, match="123 is not a CPU stream"):
                use()


def test_misuse_is_named(cuda):
    with pytest.raises(TypeError, match="expected a relaunch.Stream, not int"):
        relaunch.Event().record(0)
    with pytest.raises(ValueError, match="an event on cpu:0 cannot be used with .* on cuda:0"):
        relaunch.Event().wait(relaunch.Stream(cuda))
    with pytest.raises(TypeError, match="not a CUDA stream"):
        relaunch.Stream().__cuda_stream__()
    for make in (relaunch.Stream, relaunch.Event):
        with pytest.raises(relaunch.Error, match="no back end .*metal"):
            make("metal")
        with pytest.raises((ValueError, relaunch.Error), match="99"):
            make("cuda:99")


def test_an_event_orders_cuda_streams(cuda):
    first, second = relaunch.Stream(cuda), relaunch.Stream(device=cuda)
    x, y = (relaunch.empty(4, "int32", cuda) for _ in range(2))
    assert first.device == cuda
    assert first.__cuda_stream__() == (0, first.handle)
    with first:
        x.fill_(7)
    relaunch.Event(cuda).record(first).wait(second)
    with second:
        assert y.copy_(x).numpy().tolist() == [7] * 4


def test_cuda_streams_and_events_end_with_their_objects(cuda, standin):
    gc.collect()
    before = standin.live("stream"), standin.live("event")
    made = relaunch.Stream(cuda), relaunch.Event(cuda)
    assert (standin.live("stream"), standin.live("event")) == (before[0] + 1, before[1] + 1)
    del made
    assert (standin.live("stream"), standin.live("event")) == before


def test_a_driver_error_keeps_its_code(cuda, standin):
    stream = relaunch.Stream(cuda)
    standin.fail("cuStreamSynchronize", 1, 999)
    with pytest.raises(relaunch.Error, match="synchronize a stream: CUDA_ERROR_UNKNOWN") as caught:
        stream.synchronize()
    assert caught.value.driver_code == 999


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_a_stream_and_events_made_inside_a_graphed_function(kind, cuda):
    @relaunch.graphed
    def step(x, y):
        side, fork = relaunch.Stream(kind), relaunch.Event(kind).record()
        fork.wait(side)
        with side:
            y.copy_(x)
        relaunch.Event(kind).record(side).wait()

    x, y = (relaunch.empty(3, "int32", kind) for _ in range(2))
    for value in range(5):
        step(x.fill_(value), y)
        assert y.numpy().tolist() == [value] * 3
    assert step.stats().replays == 3
