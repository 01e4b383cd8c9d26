"""examples/tensor_parallel and examples/train, and ranks that share a collective."""

import os
import re
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch_helpers import EXAMPLES, example, new, same_as_eager, warns
from training_helpers import batches, loss_of, mlp, state_of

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


def test_gloo_on_the_device_is_refused_before_a_capture_can_send_anything(
    torch_values, one_torch_rank
):
    group, x = dist.new_group(backend="gloo"), new(1)
    step = relaunch.graphed(lambda x: dist.all_reduce(x.add_(1), group=group))
    with warns("allreduce_ goes through the host"):
        for _ in range(3):
            step(x)
    assert (x.tolist(), step.stats().captures) == ([4] * 4, 0)


@pytest.fixture
def ddp(torch_values, one_torch_rank, standin, monkeypatch):
    """The fake process group gives DistributedDataParallel no result, so a hook has to."""

    class Hooked(torch.nn.parallel.DistributedDataParallel):
        def __init__(self, model):
            super().__init__(model)
            self.register_comm_hook(None, noop_hook)

    monkeypatch.setattr(torch.nn.parallel, "DistributedDataParallel", Hooked)
    with torch.cuda.stream(torch.cuda.Stream()):
        yield Hooked


@pytest.mark.filterwarnings("error::relaunch.GraphWarning")
def test_the_training_example_replays_and_learns(torch_values, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["main.py", "--steps=30"])
    with torch.cuda.stream(torch.cuda.current_stream()), pytest.raises(SystemExit, match="^0$"):
        example("train").main()
    pattern = r"on cuda:0 the loss went from (.*) to (.*), as it did eagerly; (\d+) of 30 steps"
    first, last, replays = map(float, re.match(pattern, capsys.readouterr().out).groups())
    # How soon it settles depends on the addresses that the allocator hands out.
    assert last < first / 2 and replays >= 15


@pytest.mark.filterwarnings("error::relaunch.GraphWarning")
def test_the_training_example_replays_under_distributed_data_parallel(ddp):
    train, device = example("train").train, torch.device("cuda", 0)
    losses, step, _ = train(relaunch.graphed, 24, device)
    assert torch.equal(losses, train(lambda step: step, 24, device)[0])
    assert step.stats().replays >= 5


def test_the_training_example_runs_on_two_ranks_over_gloo():
    lines = torchrun(EXAMPLES / "train/main.py", "--cpu", "--steps=16")
    assert len(set(lines)) == 2
    assert all("as it did eagerly; 0 of 16 steps replayed" in line for line in lines)


def ddp_program(ddp, plain_steps, count):
    def program(graphed):
        model = ddp(mlp())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def plain(x, target):
            optimizer.zero_grad()
            loss_of(model(x), target).backward()
            optimizer.step()

        step = graphed(plain)
        for number, batch in enumerate(batches(count)):
            (plain if number in plain_steps else step)(*batch)
        yield state_of(model)

    return program


def test_the_steps_that_distributed_data_parallel_times_run_eagerly(ddp):
    with warns("first 11 steps"):
        assert same_as_eager(ddp_program(ddp, (), 40)).replays >= 10


@pytest.mark.filterwarnings("error::relaunch.GraphWarning")
def test_a_plain_step_may_follow_a_capture_of_the_hundredth(ddp):
    assert same_as_eager(ddp_program(ddp, {*range(97), 103, 104}, 107)).replays >= 4
