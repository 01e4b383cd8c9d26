"""What the tests of training share."""

import torch
from torch import nn
from torch_helpers import randn

STEPS = 10


def mlp(*extra):
    return nn.Sequential(nn.Linear(4, 8), *extra, nn.Tanh(), nn.Linear(8, 2)).cuda()


def batches(count=STEPS):
    """Gives new values in the same two tensors each time."""
    x, target = randn(3, 4), randn(3, 2)
    for _ in range(count):
        yield x.copy_(torch.randn(3, 4)), target.copy_(torch.randn(3, 2))


def loss_of(output, target):
    return (output - target).square().mean()


def state_of(model):
    gradients = [each.grad if each.grad is None else each.grad.cpu() for each in model.parameters()]
    return [list(model.state_dict().values()), gradients]
