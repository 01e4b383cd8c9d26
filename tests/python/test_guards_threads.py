"""Kernels that another thread launches for the function are not dropped."""

import contextlib
import multiprocessing.pool
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from machines import quietly

import relaunch

CALLS = 6


def in_new_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def in_new_pool(work):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


@contextlib.contextmanager
def executor(work):
    with ThreadPoolExecutor(1) as pool:
        yield lambda: pool.submit(work).result()


@contextlib.contextmanager
def thread_pool(work):
    with multiprocessing.pool.ThreadPool(1) as pool:
        yield lambda: pool.apply(work)


@contextlib.contextmanager
def worker(work, ask, answer):
    """`ask` and `answer` are each a pair of functions, to signal and to wait."""

    def serve():
        for _ in range(CALLS):
            ask[1]()
            work()
            answer[0]()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    yield lambda: (ask[0](), answer[1]())
    thread.join(10)
    assert not thread.is_alive()


def by_queue():
    items = queue.Queue()
    return lambda: items.put(None), items.get


def by_semaphore():
    semaphore = threading.Semaphore(0)
    return semaphore.release, semaphore.acquire


def by_barrier():
    barrier = threading.Barrier(2)
    return barrier.wait, barrier.wait


def by_event():
    event = threading.Event()
    return event.set, lambda: (event.wait(), event.clear())


WAYS = {
    "a new thread": lambda work: contextlib.nullcontext(lambda: in_new_thread(work)),
    "a new pool": lambda work: contextlib.nullcontext(lambda: in_new_pool(work)),
    "an executor": executor,
    "a ThreadPool": thread_pool,
    **{
        signal.__name__: lambda work, signal=signal: worker(work, signal(), signal())
        for signal in (by_queue, by_semaphore, by_barrier, by_event)
    },
}


@quietly
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_launch_from_another_thread_happens_on_every_call(cpu, way):
    one, y, z = cpu.new(1), cpu.new(), cpu.new()
    with way(lambda: cpu.axpy(1.0, one, z)) as elsewhere:
        step = relaunch.graphed(
            lambda y: (cpu.axpy(1.0, one, y), elsewhere(), None)[2], strict=True
        )
        for _ in range(CALLS):
            step(y)
    assert (cpu.read(y), cpu.read(z)) == (CALLS, CALLS)


@quietly
def test_another_threads_launch_follows_the_functions_own_on_a_gpu(gpu):
    one, y, total = gpu.new(1), gpu.new(), gpu.new()

    def add_to_total():
        assert gpu.driver.cuCtxSetCurrent(gpu.context) == 0
        gpu.axpy(1.0, y, total)

    step = relaunch.graphed(lambda y: (gpu.axpy(1.0, one, y), in_new_thread(add_to_total))[1])
    for _ in range(CALLS):
        step(y)
    assert gpu.read(total) == sum(range(CALLS + 1))


def test_a_function_that_only_takes_a_lock_replays(cpu):
    one, y, lock, condition = cpu.new(1), cpu.new(), threading.Lock(), threading.Condition()

    @relaunch.graphed(guards=True, strict=True)
    def step(y):
        with lock, condition:
            cpu.axpy(1.0, one, y)

    for _ in range(CALLS):
        step(y)
    assert (cpu.read(y), step.stats().replays) == (CALLS, CALLS - 2)
