"""No graph is left with a cuBLAS workspace that is shared, or that PyTorch can free.

cuBLAS cannot start on the stand-in, so these keep a workspace for each stream as PyTorch does.
gpu-check's `cublas` step has the real one.
"""

import pytest
import torch
from torch_helpers import BY_VALUE, new, read, reserved, warns

import relaunch
from relaunch._adapters.torch import workspaces

pytestmark = BY_VALUE

SIZE = 1 << 18


@pytest.fixture(params=["one stream's", "all"])
def cached(request, monkeypatch):
    """The workspaces by stream, in a version that can clear one stream's, or only all."""
    cache = {}
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", cache.clear)
    clear = None if request.param == "all" else lambda stream: cache.pop(stream.value, None)
    monkeypatch.setattr(workspaces, "_clear_for_stream", lambda: clear)
    yield cache
    cache.clear()


def through_workspace(cached, addresses):
    def function(x):
        stream = torch.cuda.current_stream().cuda_stream
        if stream not in cached:
            cached[stream] = torch.empty(SIZE, device="cuda")
        if torch.cuda.is_current_stream_capturing():
            addresses.append(cached[stream].data_ptr())
        return cached[stream][:4].copy_(x) + 1

    return function


def pool_at(address):
    (pool,) = (
        each["segment_pool_id"]
        for each in torch.cuda.memory_snapshot()
        if 0 <= address - each["address"] < each["total_size"]
    )
    return pool


def test_each_function_has_a_workspace_in_its_own_pool(cached):
    before, addresses, x = reserved(), [], new(1)
    steps = [relaunch.graphed(through_workspace(cached, addresses), guards=False) for _ in range(2)]
    assert [read(step(x)) for step in steps for _ in range(3)] == [2] * 6
    assert len({(0, 0), *map(pool_at, addresses)}) == 3
    del steps, x
    assert reserved() == before


def test_a_graph_of_the_programs_own_keeps_its_workspace(cached):
    x, side, graph = new(1), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    function = through_workspace(cached, [])
    with torch.cuda.stream(side):
        function(x)
    with torch.cuda.graph(graph, stream=side):
        function(x)
    step = relaunch.graphed(torch.neg)
    if workspaces._clear_for_stream():
        step.precapture(x)
    else:
        with warns("cuBLAS workspace"):
            assert [read(step(x)) for _ in range(3)] == [-1] * 3
    assert side.cuda_stream in cached
