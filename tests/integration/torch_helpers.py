"""What the tests of PyTorch share."""

import gc
import runpy
import types
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map_only

import relaunch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

# A call that falls back to eager execution fails a test that does not expect it.
NO_WARNINGS = pytest.mark.filterwarnings("error")
BY_VALUE = [NO_WARNINGS, pytest.mark.usefixtures("torch_values")]

# Each takes four floats and one index.
IDIOMS = {
    "a slice is set": lambda x, i: x.__setitem__(slice(2), 0),
    "indexed by a tensor": lambda x, i: x.__setitem__(i, x[i + 1]),
    "set under a mask": lambda x, i: x.__setitem__(x > 0, 2.0),
    "where, with scalars": lambda x, i: torch.where(x > 0, 1.0, 0.0),
    "factories": lambda x, i: torch.full((4,), 2.0, device="cuda") + torch.arange(4, device="cuda"),
    "a scalar tensor": lambda x, i: x * torch.tensor(2.0) ** 0.5,
    "casts and views": lambda x, i: x.to(torch.half).view(2, 2).T.reshape(-1).to("cuda"),
    "lists of tensors": lambda x, i: torch.cat(torch.stack([x, x]).unbind()).chunk(2),
    "several results": lambda x, i: x.topk(2),
    "out=": lambda x, i: torch.add(x, 1, out=torch.empty(0, device="cuda")),
    "a product": lambda x, i: x.view(2, 2) @ x.view(2, 2),
    "sampling": lambda x, i: torch.multinomial(x.softmax(0), 1),
    "an empty result": lambda x, i: (x + 1)[:0],
}

# Each takes a vector of numbers between 0 and 1.
RANDOM_OPERATIONS = {
    "uniform": torch.rand_like,
    "normal": lambda x: torch.normal(x, 2.0),
    "integers": lambda x: torch.randint_like(x, 100),
    "bernoulli": torch.bernoulli,
    "dropout": torch.nn.functional.dropout,
    "exponential": lambda x: torch.empty_like(x).exponential_(),
    "multinomial": lambda x: torch.multinomial(x, 8),
    "permutation": lambda x: torch.randperm(len(x), device=x.device),
}


def new(value=0.0, size=4, device="cuda"):
    return torch.full((size,) if isinstance(size, int) else size, float(value)).to(device)


def put(tensor, value):
    return tensor.copy_(torch.full(tensor.shape, float(value)))


def read(tensor):
    (value,) = set(tensor.cpu().flatten().tolist())
    return value


def randn(*shape, dtype=torch.float32):
    """Draws on the CPU, so that the generators of the device stay where they are."""
    return torch.randn(shape).to("cuda", dtype)


def _snapshot(value):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), value)


def same_as_eager(program):
    """Runs `program(graphed)` with a `graphed` that does nothing, and then with relaunch's.

    What the program yields must be the same both times. Gives the statistics of the last function
    that it graphed, so that the caller can tell a replay from a harmless fallback.
    """
    made = []

    def graphed(function, **options):
        made.append(relaunch.graphed(function, **options))
        return made[-1]

    def run(wrap):
        torch.manual_seed(0)
        return [_snapshot(value) for value in program(wrap)]

    expected = run(lambda function, **options: function)
    assert expected, "the program yields nothing"
    torch.testing.assert_close(run(graphed), expected)
    return made[-1].stats()


def example(name):
    return types.SimpleNamespace(**runpy.run_path(str(EXAMPLES / name / "main.py")))


def warns(text):
    return pytest.warns(relaunch.GraphWarning, match=text)


def reserved():
    """What PyTorch's allocator cannot give back."""
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()
