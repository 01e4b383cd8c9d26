"""Times a whole training step of a perceptron with Adam, on a new batch each time."""

import argparse
import time

import races
import torch
import torch_values
from torch import nn

import relaunch

BATCH = 32


class Contender:
    """One way, with a model of its own. Each run begins from the same weights."""

    def __init__(self, way, options):
        torch.manual_seed(0)
        blocks = [
            (nn.Linear(options.width, options.width), nn.Tanh()) for _ in range(options.layers)
        ]
        self.model = nn.Sequential(*(layer for block in blocks for layer in block)).cuda()
        self.optimizer = torch.optim.Adam(self.model.parameters(), capturable=True)
        self.first_weights = {name: t.clone() for name, t in self.model.state_dict().items()}
        self.batches = torch.randn(options.steps, 2, BATCH, options.width).cuda()
        self.step = way(self)

    def loss(self, x, target):
        return nn.functional.mse_loss(self.model(x), target)

    def plain_step(self, x, target):
        self.optimizer.zero_grad()
        loss = self.loss(x, target)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def stats(self):
        return self.step.stats()

    def run(self):
        self.model.load_state_dict(self.first_weights)
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        torch.cuda.synchronize()
        start = time.perf_counter()
        losses = torch.stack([self.step(*batch) for batch in self.batches]).tolist()
        return losses, len(losses) / (time.perf_counter() - start)


def eager(contender):
    return contender.plain_step


def hand_written(contender):
    fixed_x, fixed_target = contender.batches[0].clone()
    graph, loss = races.captured(
        lambda: contender.plain_step(fixed_x, fixed_target), contender.optimizer.zero_grad
    )

    def step(x, target):
        fixed_x.copy_(x)
        fixed_target.copy_(target)
        graph.replay()
        return loss.clone()

    return step


def graphed(contender):
    return relaunch.graphed(contender.plain_step, strict=True)


def compiled(contender):
    """Both passes are CUDA graphs. The optimizer stays eager, since its gradients move."""
    loss_of = torch.compile(contender.loss, mode="reduce-overhead")

    def step(x, target):
        torch.compiler.cudagraph_mark_step_begin()
        contender.optimizer.zero_grad()
        loss = loss_of(x, target)
        loss.backward()
        contender.optimizer.step()
        return loss.detach().clone()

    return step


@torch_values.computed()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("layers", 8), ("width", 256), ("steps", 200), ("rounds", 5):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if min(vars(options).values()) < 1:
        parser.error("each number must be at least 1")
    print(f"A perceptron with {options.layers} layers of {options.width}, in float32, with Adam")
    ways = races.Ways(eager, hand_written, graphed, compiled)
    races.compete(lambda way: Contender(way, options), ways, options.rounds, "steps/s", "losses")


if __name__ == "__main__":
    main()
