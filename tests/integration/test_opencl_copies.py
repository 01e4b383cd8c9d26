"""copy= and buckets= with PyOpenCL's arrays, on PoCL."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from opencl_support import array, context, queue, same_bits, values, warnings_are_errors

import relaunch

pytestmark = warnings_are_errors


def update(x, y):
    x += 2 * y
    return x * y


def test_new_arrays_replay_and_are_written_back():
    step = relaunch.graphed(update, copy=("x", "y"))
    kept = []
    for seed in range(6):
        x, twin, y = array(seed), array(seed), array(100 + seed)
        kept.append((step(x, y), update(twin, y), x, twin))
    assert all(same_bits(got, wanted) and same_bits(x, twin) for got, wanted, x, twin in kept)
    assert step.stats().replays == 4


def test_any_size_is_padded_and_its_result_trimmed():
    pad = relaunch.Pad({0: "n"}, fill=0)
    step = relaunch.graphed(update, buckets={"n": [8, 32]}, pad={"x": pad, "y": pad}, trim={0: "n"})
    for size in range(1, 33):
        x, twin, y = array(size, size), array(size, size), array(100 + size, size)
        assert same_bits(step(x, y), update(twin, y)) and same_bits(x, twin)
    assert (step.stats().graphs, step.stats().replays) == (2, 28)


def test_a_slice_is_copied_and_the_rest_of_its_buffer_is_untouched():
    step = relaunch.graphed(update, copy="x")
    y = array(0, 8)
    for start in range(5):
        whole, wanted = array(start), values(start)
        step(whole[start : start + 8], y)
        wanted[start : start + 8] += 2 * y.get()
        np.testing.assert_array_equal(whole.get(), wanted)
    assert step.stats().replays == 3


def test_slices_that_overlap_run_eagerly():
    step = relaunch.graphed(lambda x, y: x + y, copy="x")
    whole = array(0)
    with pytest.warns(relaunch.GraphWarning, match="shares memory with another"):
        assert same_bits(step(whole[:8], whole[4:12]), whole[:8] + whole[4:12])


@pytest.mark.parametrize(("begin", "overlaps"), [(0, False), (1024, True)])
def test_a_sub_buffer_counts_as_part_of_its_parent(begin, overlaps, recwarn):
    def add_one_to_both(x, y):
        x += 1
        y += 1

    whole = cla.zeros(queue(), 2048, np.float32)
    part = cla.Array(queue(), 1024, np.float32, data=whole.data.get_sub_region(4096, 4096))
    step = relaunch.graphed(add_one_to_both, copy="x")
    for _ in range(4):
        step(part, whole[begin : begin + 1024])
    assert whole.get()[[0, -1]].tolist() == ([0, 8] if overlaps else [4, 4])
    assert (step.stats().replays, len(recwarn)) == ((0, 1) if overlaps else (2, 0))


def test_each_context_has_buffers_of_its_own():
    queues = [queue(), cl.CommandQueue(cl.Context(context().devices))]
    step = relaunch.graphed(update, copy=("x", "y"))
    for seed in range(8):
        x, y = (cla.to_device(queues[seed % 2], values(seed + more)) for more in (0, 100))
        twin = x.copy()
        assert same_bits(step(x, y), update(twin, y)) and same_bits(x, twin)
    assert step.stats().replays == 4
