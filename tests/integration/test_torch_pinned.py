"""A graph copies from pinned memory what is there at each call."""

import numpy as np
import pytest
import torch
from torch_helpers import BY_VALUE, new, read, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE

COPIES = {
    "to": lambda host, fixed: host.to("cuda", non_blocking=True),
    "copy_": lambda host, fixed: fixed.copy_(host, non_blocking=True),
    "blocking cuda": lambda host, fixed: host.cuda(),
    "blocking copy_": lambda host, fixed: fixed.copy_(host),
    "another dtype": lambda host, fixed: host.to("cuda", torch.float64, non_blocking=True),
    "another layout": lambda host, fixed: fixed.T.copy_(host, non_blocking=True),
    "a row, broadcast": lambda host, fixed: fixed.copy_(host[1], non_blocking=True),
    "transposed": lambda host, fixed: host.T.cuda(non_blocking=True),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("as_argument", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_observation_is_copied_in_on_each_replay(name, as_argument, mode):
    def program(graphed):
        host, fixed, copy = torch.zeros(3, 3).pin_memory(), new(0, (3, 3)), COPIES[name]
        step = graphed(lambda given=host: 2 * copy(given, fixed), device="cuda:0")
        for _ in range(6):
            host.numpy()[:] = torch.randn(3, 3).numpy()
            with mode():
                yield step(*[host] * as_argument)

    assert same_as_eager(program).replays == 4


def test_after_a_copy_that_blocks_the_host_may_write_again():
    host = torch.zeros(4).pin_memory()
    step = relaunch.graphed(lambda: host.cuda() + 1, device="cuda:0")
    results = [(host.fill_(number), step())[1] for number in range(6)]
    assert ([read(each) for each in results], step.stats().replays) == ([1, 2, 3, 4, 5, 6], 4)


def test_a_dropped_argument_is_not_reused_before_the_replay_has_read_it():
    step = relaunch.graphed(lambda host: host.cuda(non_blocking=True) + 1, device="cuda:0")
    host = torch.full((1234,), 5.0).pin_memory()
    for _ in range(2):
        read(step(host))
    result = step(host)
    del host
    others = [torch.zeros(1234).pin_memory() for _ in range(4)]
    assert (read(result), read(others[0]), step.stats().replays) == (6, 0, 1)


def test_an_action_is_copied_out():
    x, action = new(), torch.zeros(4).pin_memory()
    step = relaunch.graphed(lambda x: action.copy_(2 * x, non_blocking=True).shape)
    for number in range(5):
        step(x.fill_(number))
        torch.cuda.synchronize()
        assert read(action) == 2 * number
    assert step.stats().replays == 3


def fill_with_numpy(host, view):
    np.add(view, 1, out=view)
    return host.cuda()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda host, _: host[:, 0].cuda(), "not from dense pinned memory"),
        (lambda host, _: host.copy_(torch.ones(3, 3, device="cuda")).cuda(), "copies between"),
        (lambda host, _: host.add_(1).cuda(), "on the CPU"),
        (fill_with_numpy, "host code"),
    ],
    ids=["gaps", "blocking copy out", "PyTorch writes it", "NumPy writes it"],
)
def test_what_needs_the_host_runs_eagerly(function, reason):
    def program(graphed):
        host = torch.zeros(3, 3).pin_memory()
        view = host.numpy()
        step = graphed(lambda: function(host, view), device="cuda:0")
        for _ in range(5):
            host.add_(1)
            yield step()

    with warns(reason):
        assert same_as_eager(program).replays == 0
