"""PyTorch under graphed on several threads.

These compute only by copying. With torch_values the stand-in's kernels would need the GIL, which a
thread may hold while it waits for PyTorch's allocator.
"""

import contextlib
import threading

import pytest
import torch
from torch_helpers import NO_WARNINGS, new, put, read, reserved

import relaunch

pytestmark = [NO_WARNINGS, pytest.mark.usefixtures("cuda")]


def test_threads_on_their_own_streams_share_a_function():
    step, wrong, replays = relaunch.graphed(lambda x: x.clone().clone()), [], []
    # A call runs eagerly while another thread captures its key, so only the second round's count
    # is certain.
    round_ends = threading.Barrier(3, lambda: replays.append(step.stats().replays), timeout=60)

    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = new()
            for _ in range(2):
                wrong.extend(i for i in range(thread, 90, 3) if read(step(put(x, i))) != i)
                round_ends.wait()

    threads = [threading.Thread(target=work, args=(thread,)) for thread in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, replays[1] - replays[0]) == ([], 90)


@pytest.mark.xfail(
    torch.__version__ < (2, 12), reason="its generators have one flag for all threads"
)
def test_another_thread_draws_random_numbers_during_a_capture():
    drawn = []

    def other():
        with contextlib.suppress(RuntimeError):
            drawn.append(torch.rand(4, device="cuda"))

    @relaunch.graphed(guards=False)
    def step(x):
        if torch.cuda.is_current_stream_capturing():
            thread = threading.Thread(target=other)
            thread.start()
            thread.join()
        return x.clone()

    x = new()
    assert [read(step(put(x, i))) for i in range(4)] == [0, 1, 2, 3]
    assert (len(drawn), step.stats().replays) == (1, 2)


def test_another_thread_allocates_and_copies_all_through_a_capture():
    values = []

    def other():
        with torch.cuda.stream(torch.cuda.Stream()):
            values.append(read(new(len(values), size=(8 + len(values)) << 20)[-4:].clone()))

    @relaunch.graphed(guards=False)  # Guards would refuse it for starting a thread.
    def step(x):
        for _ in range(2):
            x = x.clone()
            if torch.cuda.is_current_stream_capturing():
                thread = threading.Thread(target=other)
                thread.start()
                thread.join()
        return x

    x = new()
    reserved()
    assert [read(step(put(x, i))) for i in range(4)] == [0, 1, 2, 3]
    assert (values, step.stats().replays) == ([0, 1], 2)
