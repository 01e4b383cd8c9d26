"""A tensor-parallel MLP whose ranks capture together and replay together.

    torchrun --standalone --nproc-per-node 2 examples/tensor_parallel/main.py

Each rank holds a slice of every layer's hidden units, and an all-reduce adds up their outputs. On
GPUs that is NCCL, inside the graph. On the CPU it is gloo, which is host code, so a graph break.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist

import relaunch

LAYERS, WIDTH, HIDDEN = 3, 16, 48
BUCKETS = [1, 2, 4, 8]

# PyTorch's CPU operations are host code too, so there the products are kernels of our own.
CPU_KERNELS = """
#include <stdint.h>

void product(int64_t rows, int64_t inner, int64_t columns, int32_t relu,
             const double *x, const double *w, double *y) {
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = 0; j < columns; j++) {
      double sum = 0;
      for (int64_t k = 0; k < inner; k++) sum += x[i * inner + k] * w[k * columns + j];
      y[i * columns + j] = relu && sum < 0 ? 0 : sum;
    }
  }
}
"""


def small_integers(seed, *shape):
    """Sums of these are exact in any order, so any number of ranks gives the same bits."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-2, 3, shape, generator=generator, dtype=torch.float64)


def whole_weights():
    return [
        (small_integers(2 * layer, WIDTH, HIDDEN), small_integers(2 * layer + 1, HIDDEN, WIDTH))
        for layer in range(LAYERS)
    ]


def on_one_rank(x):
    for up, down in whole_weights():
        x = (x @ up).relu() @ down
    return x


def all_reduce(x):
    dist.all_reduce(x)


class Shard:
    def __init__(self, rank, ranks, device):
        mine = slice(HIDDEN * rank // ranks, HIDDEN * (rank + 1) // ranks)
        self.weights = [
            (up[:, mine].contiguous().to(device), down[mine].contiguous().to(device))
            for up, down in whole_weights()
        ]
        on_cpu = device.type == "cpu"
        self.kernels = relaunch.compile(CPU_KERNELS) if on_cpu else None
        self.all_reduce = relaunch.eager(all_reduce) if on_cpu else all_reduce

    def product(self, x, w, relu):
        if self.kernels is None:
            return (x @ w).relu() if relu else x @ w
        y = x.new_empty((len(x), w.shape[1]))
        self.kernels.product(len(x), *w.shape, int(relu), x, w, y)
        return y

    def forward(self, x):
        for up, down in self.weights:
            x = self.product(self.product(x, up, relu=True), down, relu=False)
            self.all_reduce(x)
        return x


def serve(shard, device, steps):
    forward = relaunch.graphed(
        shard.forward,
        buckets={"batch": BUCKETS},
        pad={"x": relaunch.Pad({0: "batch"}, fill=0)},
        trim={0: "batch"},
        strict=True,  # A rank that cannot replay raises, so it never falls out of step.
    )
    # Every rank captures the same graphs in the same order, and after the seal none captures alone.
    for batch in reversed(BUCKETS):
        forward.precapture(torch.zeros(batch, WIDTH, dtype=torch.float64, device=device))
    forward.seal()

    wrong = 0
    for step in range(steps):
        x = small_integers(100 + step, 1 + step * 3 % BUCKETS[-1], WIDTH)
        wrong += not torch.equal(forward(x.to(device)).cpu(), on_one_rank(x))
    stats = forward.stats()
    forward.clear()  # NCCL does not end a communicator while a graph uses it
    return stats, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--cpu", action="store_true", help="even if each rank could have a GPU")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")
    device = torch.device("cpu")
    if not options.cpu and torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)

    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    stats, wrong = serve(Shard(rank, ranks, device), device, options.steps)
    dist.destroy_process_group()
    sys.stdout.write(
        f"rank {rank} of {ranks} on {device}: {stats.captures} captures, {stats.replays} replays, "
        f"{stats.eager} eager; "
        f"{options.steps - wrong} of {options.steps} results equal one rank's\n"
    )
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
