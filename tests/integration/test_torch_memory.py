"""What a graph of PyTorch's operations allocates, keeps alive, shares and gives back."""

import operator
import weakref

import pytest
import torch
from torch_helpers import BY_VALUE, new, put, read, reserved, warns

import relaunch

pytestmark = BY_VALUE

SEGMENT = 2 << 20  # the least that PyTorch's allocator takes for a pool


def in_pools():
    reserved()
    segments = torch.cuda.memory_snapshot()
    return sum(each["total_size"] for each in segments if any(each["segment_pool_id"]))


def through_a_temporary(x):
    return (x + 1) - 1


def test_a_replay_does_not_touch_memory_allocated_after_the_capture():
    step, x = relaunch.graphed(through_a_temporary), new(1)
    step.precapture(x)
    later = [new(7) for _ in range(20)]
    assert read(step(x)) == 1
    assert {read(each) for each in later} == {7}


class Model:
    def __init__(self):
        self.w, self.version = new(1), 0

    def forward(self, x):
        return self.w.clone()


@pytest.mark.parametrize("how", ["attribute", "data"])
def test_without_guards_replaced_weights_are_never_freed_under_a_graph(how):
    model, x = Model(), new()
    step = relaunch.graphed(Model.forward, guards=False)
    step.precapture(model, x)
    setattr(*((model, "w") if how == "attribute" else (model.w, "data")), new(2))
    reserved()
    unrelated = [new(99) for _ in range(20)]
    assert read(step(model, x)) == 1
    assert {read(each) for each in unrelated} == {99}


def test_a_key_gives_the_new_weights():
    model, x = Model(), new()
    step = relaunch.graphed(Model.forward, key=lambda model, x: model.version)
    step.precapture(model, x)
    model.w, model.version = new(2), 1
    assert [read(step(model, x)) for _ in range(3)] == [2, 2, 2]


def test_check_mode_gives_the_new_weights_and_says_so():
    model, x = Model(), new()
    step = relaunch.graphed(Model.forward, check=1)
    assert [read(step(model, x)) for _ in range(4)] == [1] * 4
    model.w = new(2)
    with warns(r"stale: launch 1 \(clone\), argument 1"):
        assert [read(step(model, x)) for _ in range(3)] == [2] * 3
    assert step.stats().mismatches == 1


def test_arguments_are_not_kept_and_weights_go_with_the_graph():
    model, x = Model(), new()
    step = relaunch.graphed(lambda model, x: (x.clone(), model.w.clone()), guards=False)
    step.precapture(model, x)
    argument, weights = (weakref.ref(each.untyped_storage()) for each in (x, model.w))
    del x
    model.w = None
    assert (argument() is None, weights() is None) == (True, False)
    step.clear()
    assert weights() is None


def test_a_tensor_whose_address_goes_to_a_foreign_kernel_is_kept():
    scratch = [new()]

    @relaunch.graphed(guards=False)
    def step(x):
        scratch[0].data_ptr()
        return x.clone()

    step.precapture(new())
    storage = weakref.ref(scratch.pop().untyped_storage())
    assert storage() is not None


def test_an_objects_tensor_is_kept_though_only_native_code_takes_its_address():
    model, x = Model(), new()
    native = operator.attrgetter("w")
    step = relaunch.graphed(lambda model, x: (native(model), x.clone())[1], guards=False)
    step.precapture(model, x)
    storage = weakref.ref(model.w.untyped_storage())
    model.w.data = new(2)
    assert storage() is not None
    del model
    step(Model(), x)
    assert storage() is None


def test_one_functions_graphs_share_a_pool_and_replay_in_any_order():
    step, inputs = relaunch.graphed(through_a_temporary), [new(i) for i in range(8)]
    before, pooled = reserved(), in_pools()
    for x in inputs:
        step.precapture(x)
    assert in_pools() - pooled == SEGMENT <= step.stats().bytes < 2 * SEGMENT
    order = [7, 0, 3, 3, 6, 1, 5, 2, 4]
    assert [read(y) for y in [step(inputs[i]) for i in order]] == order
    step.clear()
    assert (reserved(), step.stats().bytes) == (before, 0)


def test_reused_outputs_are_not_overwritten_by_other_graphs():
    step = relaunch.graphed(through_a_temporary, outputs="reuse")
    inputs = [new(i) for i in range(4)]
    for x in inputs:
        step.precapture(x)
    assert [read(y) for y in [step(x) for x in reversed(inputs)]] == [3, 2, 1, 0]


def test_a_tensor_that_escapes_is_not_overwritten_by_other_graphs():
    kept = {}

    @relaunch.graphed(guards=False)  # With guards, storing a new tensor refuses the key.
    def step(x, name):
        if name:
            kept[name] = x.clone()
        return x.clone().clone()

    a, b = new(1), new(2)
    step.precapture(a, None)
    step.precapture(b, "b")
    step(b, "b")
    step(a, None)
    assert (read(kept["b"]), step.stats().replays) == (2, 2)


def test_a_pool_is_shared_between_functions_on_any_streams():
    pool, inputs = relaunch.Pool(), [new(i) for i in range(4)]
    steps = [relaunch.graphed(through_a_temporary, pool=pool) for _ in inputs]
    before = in_pools()
    for step, x in zip(steps, inputs, strict=True):
        step.precapture(x)
    assert in_pools() - before == SEGMENT
    results = []
    for step, x in zip(steps, inputs, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            results.append(step(x))
    torch.cuda.synchronize()
    assert [read(y) for y in results] == [0, 1, 2, 3]


def test_a_pool_serves_again_after_its_last_graph_has_gone():
    step, x = relaunch.graphed(through_a_temporary, pool=relaunch.Pool()), new()
    results = []
    for i in range(3):
        step.precapture(x)
        results.append(step(put(x, i)))
        step.clear()
    assert [read(y) for y in results] == [0, 1, 2]


def test_a_reused_output_outlives_its_graph():
    step, x = relaunch.graphed(torch.clone, outputs="reuse"), new(4)
    step.precapture(x)
    y = step(x)
    step.clear()
    reserved()
    step.precapture(put(x, 5))
    assert (read(step(x)), read(y)) == (5, 4)


def test_a_pool_is_refused_with_reused_outputs():
    with pytest.raises(ValueError, match="overwrite a result"):
        relaunch.graphed(torch.clone, pool=relaunch.Pool(), outputs="reuse")
    with pytest.raises(TypeError, match="relaunch.Pool"):
        relaunch.graphed(torch.clone, pool=torch.cuda.graph_pool_handle())


def test_max_bytes_counts_the_pools():
    budget = 5 * SEGMENT // 2
    step, inputs = relaunch.graphed(torch.clone, max_bytes=budget), [new(i) for i in range(5)]
    before = reserved()
    for x in inputs:
        step.precapture(x)
        assert SEGMENT <= step.stats().bytes <= budget
    assert (step.stats().graphs, step.stats().evictions) == (2, 3)
    step(inputs[-1])
    assert reserved() - before <= budget + SEGMENT  # one may await its turn to be destroyed


def test_a_graph_over_the_budget_runs_eagerly():
    step, x = relaunch.graphed(torch.clone, max_bytes=SEGMENT // 2), new()
    with warns("over budget"):
        assert [read(step(put(x, i))) for i in range(4)] == [0, 1, 2, 3]
    assert step.stats().bytes == 0


def test_evicted_graphs_do_not_pile_up_in_the_allocator():
    step = relaunch.graphed(torch.clone, outputs="reuse", max_graphs=1)
    inputs = [new() for _ in range(60)]
    before = reserved()
    for x in inputs:
        step.precapture(x)
    assert torch.cuda.memory_reserved() - before < 40 * SEGMENT


def test_dropping_a_function_destroys_its_graphs(standin):
    x, before = new(), reserved()
    graphs = standin.live("graph")
    step = relaunch.graphed(through_a_temporary)
    for _ in range(3):
        step(x)
    assert standin.live("graph") > graphs
    del step
    assert (reserved(), standin.live("graph")) == (before, graphs)


def test_the_interpreter_exits_cleanly_with_graphs_alive(run_python):
    done = run_python(
        """
        import torch, relaunch
        step = relaunch.graphed(lambda x: x + torch.rand_like(x), copy=("x",))
        for _ in range(4):
            step(torch.zeros(4, device="cuda"))
        assert step.stats().replays == 2
        """,
        cuda=True,
    )
    assert done.stderr == ""
