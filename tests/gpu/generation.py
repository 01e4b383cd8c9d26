"""Times transformers' own `generate`, prompt included, with random weights."""

import copy
import time

import decoder
import races
import torch
import torch_values

import relaunch


class Contender:
    def __init__(self, way, model, count):
        self.model, self.count = copy.deepcopy(model), count
        self.generate = way(self.model, count)

    def stats(self):
        return relaunch.transformers.stats(self.model)

    def run(self):
        start = time.perf_counter()
        tokens = self.generate()
        return tokens, self.count / (time.perf_counter() - start)


def eager(model, count, **options):
    prompt = torch.tensor(decoder.PROMPT).cuda()
    options |= {"attention_mask": torch.ones_like(prompt), "max_new_tokens": count}
    options |= {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    return lambda: model.generate(prompt, **options)[0, -count:].tolist()


def hand_written(model, count):
    """`generate` has no place for a graph, so this is a loop of the program's own."""
    contender = decoder.Contender(decoder.hand_written, model, count)
    return lambda: contender.run()[0]


def graphed(model, count):
    return eager(relaunch.transformers.graphed(model), count)


def compiled(model, count):
    """With a static cache, `generate` compiles its step with mode="reduce-overhead"."""
    return eager(model, count, cache_implementation="static")


@torch.no_grad()
@torch_values.computed()
def main():
    options = decoder.parse_options(__doc__)
    model = decoder.make_model(options)
    print(f"`generate` of GPT-2 with {options.layers} layers of {options.width}, in float32")
    ways = races.Ways(eager, hand_written, graphed, compiled)
    races.compete(
        lambda way: Contender(way, model, options.tokens),
        ways,
        options.rounds,
        "tokens/s",
        "tokens",
    )


if __name__ == "__main__":
    main()
