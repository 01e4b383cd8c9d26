"""With no option, one graph serves calls whose tensors are at other addresses."""

import functools
import gc
import threading
import types
import weakref

import numpy as np
import pytest
from argument_helpers import arrays, kernels, same_as_plain
from machines import quietly, warns
from sample_kernels import Blocker

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")
k = kernels()


def doubled(x):
    out = np.empty_like(x)
    k.scale(x.size, 2.0, x, out)
    return out


def accumulate(x, y):
    k.axpy(len(x), 1.0, x, y)


@pytest.mark.parametrize("options", [{}, {"guards": False}, {"strict": True}, {"check": 3}])
def test_fresh_inputs_share_one_graph_from_the_second_call(options):
    step = same_as_plain(lambda wrap: list(map(wrap(doubled), arrays(20))), **options)
    stats = step.stats()
    assert (stats.graphs, stats.replays, stats.mismatches) == (1, 18, 0)
    assert "argument 'x' moves, and is used where it is" in step.explain()


def test_a_tensor_that_moves_only_later_takes_over_the_graph():
    def program(wrap):
        step, inputs = wrap(doubled), arrays(10)
        return [step(x) for x in [inputs[0]] * 5 + inputs]

    stats = same_as_plain(program).stats()
    assert (stats.graphs, stats.eager, stats.captures) == (1, 1, 2)


def test_a_result_that_is_the_next_input_needs_no_more_memory():
    step, u = relaunch.graphed(doubled), np.full(1 << 14, 2.0**-200)
    for _ in range(200):
        u = step(u)
    stats = step.stats()
    assert (u == 1).all() and stats.graphs == 1 and stats.bytes < 2 * u.nbytes


def test_each_result_is_a_new_array_with_the_plain_layout():
    def transposed(x):
        out = np.empty((2, 2), order="F")
        k.scale(4, 2.0, x, out.T)
        return out, doubled(x)[1:], doubled(x)[::-1]

    step, inputs = relaunch.graphed(transposed), arrays(6)
    for x, results in zip(inputs, [step(x) for x in inputs], strict=True):
        np.testing.assert_equal(results, transposed(x))
        assert results[0].flags.f_contiguous and results[0].flags.owndata
    assert step.stats().replays == 4


def test_a_result_of_our_own_type_is_new_too():
    def total(x):
        out = relaunch.empty((4,), "float64").fill_(1)
        accumulate(x, out)
        return out

    def program(wrap):
        return [each.numpy() for each in list(map(wrap(total), arrays(6)))]

    assert same_as_plain(program).stats().replays == 4


def test_a_returned_view_is_of_this_calls_argument():
    step = relaunch.graphed(lambda y: (k.add(1.0, y), y[1:3], y[::-1])[1:])
    for y in arrays(6):
        middle, backwards = step(y)
        y[1] = -1
        assert middle[0] == backwards[2] == -1
    assert step.stats().replays == 4


def test_copies_and_fills_follow_their_tensors():
    def shift(x, y):
        y.copy_(x)
        x.fill_(7)

    def program(wrap):
        step, held = wrap(shift), arrays(12)
        for x, y in zip(held[::2], held[1::2], strict=True):
            step(relaunch.from_dlpack(x), relaunch.from_dlpack(y))
        return held

    assert same_as_plain(program).stats().replays == 4


def test_how_arguments_overlap_is_in_the_key():
    def program(wrap):
        step, wholes = wrap(accumulate), arrays(40, 8)
        for index, whole in enumerate(wholes):
            step(whole[:4], whole[index % 5 :][:4])
        return wholes

    stats = same_as_plain(program).stats()
    assert stats.graphs == 5 and stats.replays >= 25


@pytest.mark.parametrize("guards", [None, False])
@pytest.mark.parametrize("first", [0, 3, 8])
def test_an_argument_may_at_times_be_a_tensor_that_the_function_holds(first, guards):
    def program(wrap):
        own, y = np.ones(4), np.zeros(4)

        def step(x):
            k.axpy(4, 5.0 if x is own else 1.0, x, y)
            k.axpy(4, 10.0, own, y)

        step, inputs = wrap(step), arrays(12)
        for x in [*inputs[:first], own, own, own, *inputs[first:], own]:
            step(x)
        return y

    assert same_as_plain(program, guards=guards).stats().replays >= 6


LOOKS = {
    "id": id,
    "a weak reference": lambda y: id(weakref.ref(y)()),
    "its address": lambda y: y.__array_interface__["data"][0],
    "its address, by name": lambda y: getattr(y, "__array_" + "interface__")["data"][0],
    "the address of a view": lambda y: relaunch.from_dlpack(y[1:]).data_ptr(),
    "its base": lambda y: y.base.size,
}


@pytest.mark.parametrize("guards", [None, False])
@pytest.mark.parametrize("look", LOOKS)
def test_a_tensor_stays_in_the_key_if_the_function_asks_where_it_is(look, guards):
    def program(wrap):
        views = [np.zeros(9 if index < 6 else 10 + index)[:4] for index in range(8)]
        rates = {LOOKS[look](y): 1.0 if index < 6 else 5.0 for index, y in enumerate(views)}
        step = wrap(lambda y: k.add(rates[LOOKS[look](y)], y))
        for y in views * 4:
            step(y)
        return views

    assert same_as_plain(program, guards=guards).stats().graphs == 8


def test_reused_outputs_have_a_graph_for_each_address():
    step, inputs = relaunch.graphed(doubled, outputs="reuse"), arrays(3)
    for _ in range(3):
        results = [step(x) for x in inputs]
    np.testing.assert_equal(results, [2 * x for x in inputs])


def test_a_tensor_that_key_returns_has_a_graph_for_each_address():
    step = same_as_plain(lambda wrap: list(map(wrap(doubled), arrays(3) * 3)), key=lambda x: x)
    assert step.stats().graphs == 3


@pytest.mark.parametrize("captures_on_own", [False, True])
def test_a_sealed_function_replays_on_another_stream(captures_on_own):
    step, inputs, results = relaunch.graphed(doubled, strict=True), arrays(4), []
    with relaunch.Stream("cpu") as first, relaunch.Stream("cpu") as second:
        for stream in (first.handle if captures_on_own else 0, second.handle, 0):
            with relaunch.use_raw_stream("cpu", stream):
                results += map(step, inputs)
            step.seal()
        first.synchronize(), second.synchronize()
    np.testing.assert_equal(results, [2 * x for x in inputs] * 3)


def test_precaptured_keys_keep_their_graphs():
    step, inputs = relaunch.graphed(doubled, strict=True), arrays(3)
    for x in inputs:
        step.precapture(x)
    step.seal()
    np.testing.assert_equal([step(x) for x in inputs], [2 * x for x in inputs])
    assert (step.stats().graphs, step.stats().replays) == (3, 3)


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(size):
    return np.zeros(8 * size + 1, np.uint8)[1:].view(np.float64)


@quietly
@pytest.mark.parametrize("wrap", [lambda array: array, relaunch.from_dlpack], ids=["NumPy", "ours"])
@pytest.mark.parametrize("make", [lambda: read_only(np.zeros(4)), lambda: misaligned(4)])
def test_a_replay_refuses_what_a_launch_would(make, wrap):
    def plain(x, y):
        k.axpy(4, 1.0, x, y)

    step, x = relaunch.graphed(plain), np.ones(4)
    for y in arrays(5):
        step(x, wrap(y))
    bad = make()
    with pytest.raises(Exception) as eager:
        plain(x, wrap(bad))
    with pytest.raises(eager.type):
        step(x, wrap(bad))
    assert not bad.any()
    y = np.zeros(4)
    step(x, wrap(y))
    assert (y == 1).all() and step.stats().replays == 4


def test_queued_replays_keep_their_own_arguments():
    step, blocker = relaunch.graphed(doubled), Blocker()
    with relaunch.Stream("cpu") as stream, relaunch.use_stream(stream):
        for x in arrays(3):
            step(x)
        blocker.launch()
        results = [step(np.full(4, float(index))) for index in range(20)]
        blocker.release()
        stream.synchronize()
    assert [each[0] for each in results] == list(range(0, 40, 2))
    assert step.stats().replays >= 20


def test_threads_keep_their_own_arguments():
    step, wrong, replays = relaunch.graphed(doubled), [], []
    # A thread that finds the graphs busy makes one more, in any round, and calls run eagerly
    # meanwhile. Four threads need too few warm-ups and captures for every round to have one.
    round_ends = threading.Barrier(4, lambda: replays.append(step.stats().replays), timeout=60)

    def work(start):
        for first in range(start, start + 4000, 250):
            for value in range(first, first + 250):
                if (step(np.full(4096, float(value))) != 2 * value).any():
                    wrong.append(value)
            round_ends.wait()

    threads = [threading.Thread(target=work, args=(4000 * index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, np.diff(replays).max()) == ([], 4 * 250)


def test_the_graph_keeps_no_argument_or_result_alive():
    step, inputs = relaunch.graphed(doubled), arrays(4)
    references = [weakref.ref(each) for x in inputs for each in (x, step(x))]
    del inputs
    gc.collect()
    assert step.stats().replays == 2 and not any(each() is not None for each in references)


def test_a_tensor_on_an_object_moves_too():
    def program(wrap):
        state = types.SimpleNamespace(u=np.ones(4), v=np.ones(4), rate=np.full(4, 0.5))

        def step(state):
            u = doubled(state.v)
            accumulate(state.rate, u)
            return u, doubled(state.u)

        step = wrap(step)
        for _ in range(40):
            state.u, state.v = step(state)
        return state.u, state.v

    stats = same_as_plain(program).stats()
    assert stats.captures == 1 and stats.replays >= 35


def test_a_tensor_that_moves_on_an_object_may_change_shape_or_overlap_an_argument():
    def program(wrap):
        state, y, seen = types.SimpleNamespace(), np.ones(8), []
        step = wrap(lambda y: (accumulate(state.x, y), accumulate(state.x, y), state.x)[2])
        inputs = [*arrays(10), y[:4], y[1:5], *arrays(5, 6), y[1:5], y[1:5], *arrays(5)]
        for state.x in inputs:
            seen.append(step(y).copy())
        return y, seen

    assert same_as_plain(program).stats().replays >= 12


@quietly
def test_a_copied_argument_is_not_copied_if_a_moving_tensor_overlaps_it():
    def program(wrap):
        state, ys = types.SimpleNamespace(), arrays(16)
        step = wrap(lambda y: (accumulate(state.x, y), accumulate(state.x, y))[1])
        for state.x, y in zip([*arrays(12), *ys[12:]], ys, strict=True):
            step(y)
        return ys

    assert same_as_plain(program, copy=("y",)).stats().replays >= 5


def in_a_closure(x, log):
    relaunch.eager(lambda: log.append(x.sum()))()


class Box:
    def __init__(self, x):
        self.x = x


def in_an_object(x, log):
    relaunch.eager(lambda box: log.append(box.x.sum()))(Box(x))


def in_a_partial(x, log):
    relaunch.eager(functools.partial(lambda v: log.append(v.sum()), x[1:]))()


def as_an_operand(x, log):
    relaunch.eager(lambda views: log.append(views[0].sum()))([x[1:]])


def in_a_temporary(x, log):
    out = doubled(x)
    relaunch.eager(lambda v: log.append(v.sum()))(out)
    return out


@pytest.mark.parametrize(
    ("reach", "graphs"),
    [
        (in_a_closure, 4),
        (in_an_object, 4),
        (in_a_partial, 4),
        (as_an_operand, 1),
        (in_a_temporary, 1),
    ],
)
def test_a_graph_break_sees_this_calls_tensor(reach, graphs):
    def program(wrap):
        log = []
        step = wrap(lambda x: (k.add(1.0, x), reach(x, log))[1])
        return [step(x) for x in arrays(4) * 4], log

    assert same_as_plain(program).stats().graphs == graphs


def test_without_guards_a_stored_result_goes_on_being_written():
    kept = {}

    def step(x):
        kept["last"] = doubled(x)
        return kept["last"]

    step = relaunch.graphed(step, guards=False)
    for x in arrays(5):
        np.testing.assert_equal((step(x), kept["last"]), (2 * x, 2 * x))
    assert step.stats().replays == 3


def test_a_launchers_tensor_stays_in_the_key_and_the_warning_offers_a_copy(gpu):
    (step, _), y = gpu.adder(max_graphs=16), gpu.new()
    inputs = [gpu.new(1.0) for _ in range(40)]
    with warns("argument 'x' changed address.*copy="):
        for x in inputs:
            step(1.0, x, y)
    assert gpu.read(y) == 40 and step.stats().replays == 0
