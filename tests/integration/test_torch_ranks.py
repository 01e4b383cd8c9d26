"""examples/tensor_parallel, and ranks that share a collective."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch_helpers import EXAMPLES, example

import relaunch


def torchrun(script, *arguments):
    """Two ranks, which meet on the loopback interface. Gives their lines."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    done = subprocess.run(
        [*launcher, "--local-addr=127.0.0.1", "--nproc-per-node=2", script, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return sorted(done.stdout.splitlines())


def test_two_ranks_over_gloo_equal_one():
    assert torchrun(EXAMPLES / "tensor_parallel/main.py", "--cpu") == [
        f"rank {rank} of 2 on cpu: 4 captures, 40 replays, 0 eager; "
        "40 of 40 results equal one rank's"
        for rank in range(2)
    ]


DIFFERENT_HISTORIES = """
import sys
import pytest, torch, torch.distributed as dist, relaunch

dist.init_process_group("gloo")
rank, reductions = dist.get_rank(), []
add = relaunch.compile("void add(const float *x, float *y) { *y += *x; }").add

@relaunch.eager
def all_reduce(y, alone):
    if not alone:
        reductions.append(dist.all_reduce(y))

@relaunch.graphed(strict=True, max_graphs=4)
def step(x, y, alone=False):
    add(x, y)
    all_reduce(y, alone)

x, y = torch.full((1,), rank + 1.0), torch.zeros(1)
if rank:  # this one has filled its cache with work of its own
    others = [torch.zeros(1) for _ in range(4)]
    for other in others * 3:
        step(x, other, True)
step.precapture(x, y)
step.seal()
before = step.stats()
for _ in range(5):
    step(x, y)
    if rank:  # a call that would leave the graphs raises before it reaches the collective
        with pytest.raises(relaunch.NotReplayedError, match="sealed"):
            step(x, y.clone())
after = step.stats()
step.clear()
dist.destroy_process_group()
counts = len(reductions), after.replays - before.replays, after.captures - before.captures
sys.stdout.write(f"{y.item()} {counts}\\n")
"""


def test_ranks_with_different_histories_stay_in_step(tmp_path):
    (tmp_path / "ranks.py").write_text(DIFFERENT_HISTORIES)
    assert torchrun(tmp_path / "ranks.py") == ["189.0 (6, 5, 0)"] * 2


def test_on_cuda_the_collective_is_inside_the_graph(torch_values, one_torch_rank):
    tensor_parallel, device = example("tensor_parallel"), torch.device("cuda", 0)
    stats, wrong = tensor_parallel.serve(tensor_parallel.Shard(0, 1, device), device, 8)
    assert (stats.captures, stats.replays, stats.eager, wrong) == (4, 8, 0, 0)


def test_a_host_collective_that_is_no_break_is_refused(one_torch_rank):
    step, x = relaunch.graphed(lambda x: dist.all_reduce(x)), torch.ones(1)
    with pytest.warns(relaunch.GraphWarning, match="allreduce_ on the CPU"):
        step(x)
