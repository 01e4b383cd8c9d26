"""Padding arguments to a few sizes, and trimming results."""

import collections
import random

import numpy as np
import pytest
from machines import warns

import relaunch
from relaunch import Pad

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

BATCH = {"batch": [1, 2, 4, 8]}
ROWS = {"x": Pad({0: "batch"}, fill=-1)}


def echo(x):
    return relaunch.empty(x.shape, x.dtype, x.device).copy_(x)


def put(machine, array):
    return relaunch.from_dlpack(array).to(machine.device)


def test_the_tail_holds_the_fill_after_a_larger_batch_of_nans(machine):
    step = relaunch.graphed(echo, buckets=BATCH, pad=ROWS)
    for _ in range(3):
        step(put(machine, np.full((8, 3), np.nan)))
    rows = np.arange(15.0).reshape(5, 3)
    seen = step(put(machine, rows)).numpy()
    np.testing.assert_array_equal(seen, np.vstack([rows, np.full((3, 3), -1)]))
    assert step.stats().replays == 2


def test_every_size_replays_after_precapture_and_is_trimmed(machine):
    step = relaunch.graphed(echo, buckets=BATCH, pad=ROWS, trim={0: "batch"}, strict=True)
    for batch in reversed(BATCH["batch"]):
        step.precapture(put(machine, np.zeros((batch, 2), "int32")))
    step.seal()
    inputs = [np.arange(2 * batch, dtype="int32").reshape(batch, 2) for batch in range(9)]
    results = [step(put(machine, x)) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result.numpy(), x, strict=True)
    assert (step.stats().graphs, step.stats().replays) == (4, 9)


def test_random_sizes_in_several_dimensions_each_argument_with_its_fill(machine):
    @relaunch.graphed(
        buckets={"batch": [2, 4], "length": [3, 7]},
        pad={
            "slots": Pad({0: "batch", -1: "length"}, fill=-1),
            "lengths": Pad({0: "batch"}, fill=0),
        },
    )
    def step(slots, lengths):
        return echo(slots), echo(lengths)

    rng = random.Random(1)
    for i in range(40):
        batch, length = rng.randint(1, 4), rng.randint(1, 7)
        slots = i + np.arange(batch * 2 * length).reshape(batch, 2, length)
        lengths = np.full(batch, length, "int32")
        sizes = step.bucket_for(batch=batch, length=length)
        rows, columns = (0, sizes["batch"] - batch), (0, sizes["length"] - length)
        seen = step(put(machine, slots), put(machine, lengths))
        expected = np.pad(slots, [rows, (0, 0), columns], constant_values=-1)
        np.testing.assert_array_equal(seen[0].numpy(), expected)
        np.testing.assert_array_equal(seen[1].numpy(), np.pad(lengths, rows))
    assert (step.stats().graphs, step.stats().replays) == (4, 32)


def test_a_write_reaches_the_real_rows_and_the_padding_is_filled_again(machine):
    @relaunch.graphed(buckets=BATCH, pad=ROWS)
    def overwrite(x):
        before = echo(x)
        x.fill_(7)
        return before, x

    for _ in range(4):
        x = put(machine, np.ones(3))
        before, same = overwrite(x)
        assert (list(before.numpy()), list(x.numpy())) == ([1, 1, 1, -1], [7, 7, 7])
        assert same is x


def test_above_the_largest_size_the_call_is_eager_and_unpadded(cpu):
    step = relaunch.graphed(echo, buckets=BATCH, pad=ROWS, trim={0: "batch"})
    with warns("'batch' is above its largest bucket, 8"):
        for size in (9, 10, 9, 9):
            assert list(step(put(cpu, np.arange(size))).numpy()) == list(range(size))
    assert (step.stats().eager, step.stats().graphs) == (4, 0)
    strict = relaunch.graphed(echo, buckets=BATCH, pad=ROWS, strict=True)
    with pytest.raises(relaunch.NotReplayedError, match="largest bucket"):
        strict(put(cpu, np.arange(9)))


def test_bucket_for_gives_the_size_that_the_function_will_see():
    step = relaunch.graphed(echo, buckets={"batch": [8, 2, 2, np.int64(4)]}, pad=ROWS)
    assert [step.bucket_for(batch=size) for size in (0, 2, 3, 5, 8, 9)] == [2, 2, 4, 8, 8, 9]
    with pytest.raises(ValueError, match="no bucket 'size'"):
        step.bucket_for(size=1)
    with pytest.raises(ValueError, match="negative"):
        step.bucket_for(batch=-1)
    with pytest.raises(TypeError, match="batch must be an int"):
        step.bucket_for(batch=2.5)


def test_trim_cuts_each_result_that_has_the_dimension(cpu):
    def copy(x):
        out = np.empty_like(x)
        relaunch.from_dlpack(out).copy_(x)
        return out

    one = np.ones((2, 1))

    @relaunch.graphed(buckets=BATCH, pad={"x": Pad({1: "batch"}, 0)}, trim={1: "batch"})
    def step(x):
        return {"columns": copy(x), "others": [copy(x[:, 0]), copy(one), "text"]}

    for i in range(4):
        x = np.full((2, 3), float(i))
        result = step(x)
        np.testing.assert_array_equal(result["columns"], x, strict=True)
        assert [np.shape(each) for each in result["others"]] == [(2,), (2, 1), ()]
    assert step.stats().replays == 2


Outputs = collections.namedtuple("Outputs", "rows whole")
CUT = {0: "batch"}


@pytest.mark.parametrize(
    ("nest", "trim", "take"),
    [
        (lambda a, b: (a, b), (CUT, None), tuple),
        (lambda a, b: [[a, a], (b, "text")], [CUT, None], lambda r: (r[0][1], r[1][0])),
        (lambda a, b: (a, a), (CUT, None), tuple),
        (lambda a, b: {1: a, 2: b, 3: None}, {1: CUT, 2: None}, lambda r: (r[1], r[2])),
        (Outputs, {"whole": None, "rows": CUT}, tuple),
        (
            lambda a, b: collections.defaultdict(list, more=Outputs(a, b)),
            {"more": (CUT, {})},
            lambda r: r["more"],
        ),
    ],
)
def test_each_result_has_its_own_trim(cpu, nest, trim, take):
    step = relaunch.graphed(lambda x: nest(echo(x), echo(x)), buckets=BATCH, pad=ROWS, trim=trim)
    for call, size in enumerate((3, 4, 3, 3)):
        x = np.full(size, call + 1.0)
        rows, whole = take(step(put(cpu, x)))
        assert (list(rows.numpy()), whole.shape) == (list(x), (4,))
    assert step.stats().replays == 2


@pytest.mark.parametrize(
    ("nest", "trim", "text"),
    [
        (lambda a: (a, a, a), (CUT, None), "a sequence of 2, and the result a tuple of 3"),
        (lambda a: {"a": a}, (CUT,), "a sequence of 1, and the result a dict"),
        (lambda a: a, (CUT,), "has parts where the result is a Tensor"),
        (lambda a: [a], {"a": CUT}, "a list with no names"),
        (lambda a: {"a": a, "b": [a]}, {"a": CUT}, "nothing of the result's 'b'"),
    ],
)
def test_a_trim_that_does_not_fit_the_result_is_an_error(cpu, nest, trim, text):
    step = relaunch.graphed(lambda x: nest(echo(x)), buckets=BATCH, pad=ROWS, trim=trim)
    with pytest.raises(ValueError, match=text):
        step(put(cpu, np.ones(3)))


def test_sizes_that_do_not_fit_are_named(cpu):
    pad = {"x": Pad({0: "batch"}, 0), "y": Pad({1: "batch"}, 0)}
    step = relaunch.graphed(lambda x, y: echo(y), buckets=BATCH, pad=pad, trim={0: "batch"})
    x = put(cpu, np.ones(3))
    with pytest.raises(ValueError, match="'batch' is 3 in argument 'x', and 2 in argument 'y'"):
        step(x, put(cpu, np.ones((5, 2))))
    with pytest.raises(ValueError, match="'y' is padded in dimension 1, and has only 1"):
        step(x, put(cpu, np.ones(3)))
    with pytest.raises(ValueError, match=r"shape \(5, 4\) does not have the padded 'batch', 4"):
        step(x, put(cpu, np.ones((5, 3))))


@pytest.mark.parametrize(("dtype", "fill"), [("uint8", -1), ("int32", 0.5), ("int64", np.nan)])
def test_a_fill_that_the_dtype_cannot_hold_is_refused_even_by_a_full_batch(cpu, dtype, fill):
    step = relaunch.graphed(echo, buckets=BATCH, pad={"x": Pad({0: "batch"}, fill)})
    with pytest.raises(ValueError, match="cannot pad argument 'x'"):
        step(put(cpu, np.ones(4, dtype)))


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"buckets": BATCH}, ValueError, "no padded argument has a dimension in bucket 'batch'"),
        ({"pad": ROWS}, ValueError, "no bucket 'batch'"),
        ({"buckets": BATCH, "pad": ROWS, "trim": {0: "size"}}, ValueError, "no bucket 'size'"),
        ({"buckets": BATCH, "pad": ROWS, "trim": [0]}, TypeError, "trim maps dimensions"),
        ({"buckets": [1, 2], "pad": ROWS}, TypeError, "buckets maps names"),
        ({"buckets": {"batch": 8}, "pad": ROWS}, TypeError, "list of sizes"),
        ({"buckets": {"batch": []}, "pad": ROWS}, ValueError, "one or more sizes"),
        ({"buckets": {"batch": [0, 1]}, "pad": ROWS}, ValueError, "at least 1"),
        ({"buckets": {"batch": [1.5]}, "pad": ROWS}, TypeError, "must be an int"),
        ({"buckets": BATCH, "pad": {"x": {0: "batch"}}}, TypeError, "relaunch.Pad"),
        ({"buckets": BATCH, "pad": {"y": ROWS["x"]}}, ValueError, "names 'y'"),
    ],
)
def test_bad_options_are_refused_at_once(options, error, text):
    with pytest.raises(error, match=text):
        relaunch.graphed(echo, **options)


def test_a_pad_needs_a_dimension_and_a_fill():
    with pytest.raises(TypeError, match="fill"):
        Pad({0: "batch"})
    with pytest.raises(TypeError, match="real number"):
        Pad({0: "batch"}, fill=None)
    with pytest.raises(ValueError, match="needs a dimension"):
        Pad({}, fill=0)
