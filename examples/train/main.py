"""Trains a small classifier, with forward, backward and Adam in one CUDA graph.

    python examples/train/main.py
    torchrun --standalone --nproc-per-node 2 examples/train/main.py

Under torchrun the model is in DistributedDataParallel, and each rank sees other batches.
"""

import argparse
import os
import sys
import time
import warnings

import torch
import torch.distributed as dist
from torch import nn

import relaunch

BATCH = 64
DDP_TIMED_STEPS = 11  # DistributedDataParallel waits for the device in these.


def two_spirals(generator, device):
    labels = torch.randint(2, (BATCH,), generator=generator)
    radii = torch.rand(BATCH, generator=generator)
    angles = 4 * radii + torch.pi * labels
    points = radii[:, None] * torch.stack([angles.cos(), angles.sin()], dim=1)
    return points.to(device), labels.to(device)


def train(wrap, steps, device):
    """Gives the losses, the step, and the number of steps in a second."""
    torch.manual_seed(0)
    layers = nn.Linear(2, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 2)
    model = nn.Sequential(*layers).to(device)
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    # One graph follows the schedule, because the rate is a tensor.
    rate = torch.tensor(0.02, device=device)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, capturable=device.type == "cuda")
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def plain_step(points, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(points), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    graphed_step, first_graphed = wrap(plain_step), DDP_TIMED_STEPS if dist.is_initialized() else 0
    generator = torch.Generator().manual_seed(dist.get_rank() if dist.is_initialized() else 0)
    losses, start = [], time.perf_counter()
    for number in range(steps):
        step = graphed_step if number >= first_graphed else plain_step
        losses.append(step(*two_spirals(generator, device)))
        scheduler.step()
    return torch.stack(losses).cpu(), graphed_step, steps / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--cpu", action="store_true", help="even if each rank could have a GPU")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    device = torch.device("cpu")
    if not options.cpu and torch.cuda.device_count() >= int(os.getenv("LOCAL_WORLD_SIZE", "1")):
        device = torch.device("cuda", int(os.getenv("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
        # PyTorch 2.11 cannot capture DistributedDataParallel if it was made on the default stream.
        torch.cuda.set_stream(torch.cuda.Stream())
    if "LOCAL_RANK" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    warnings.filterwarnings("ignore", "This instance was constructed with capturable")
    expected, _, eager_rate = train(lambda step: step, options.steps, device)
    losses, step, rate = train(relaunch.graphed, options.steps, device)
    replays, are_same = step.stats().replays, torch.allclose(losses, expected, atol=1e-5)
    step.clear()  # NCCL does not end a communicator while a graph uses it.
    if dist.is_initialized():
        dist.destroy_process_group()
    sys.stdout.write(
        f"on {device} the loss went from {losses[0]:.3f} to {losses[-1]:.3f}, "
        f"{'as' if are_same else 'NOT as'} it did eagerly; {replays} of {options.steps} steps "
        f"replayed; {rate:.0f} steps/s against {eager_rate:.0f}\n"
    )
    sys.exit(0 if are_same else 1)


if __name__ == "__main__":
    main()
