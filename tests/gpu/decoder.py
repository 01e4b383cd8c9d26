"""Times a hand-written decoder, with random weights, in each way of running its step."""

import argparse
import functools

import races
import static_decoder
import torch
import torch_values
import transformers

import relaunch

PROMPT = [[5, 17, 3, 42]]


def eager(decoder):
    return decoder.step


def graphed(decoder):
    return relaunch.graphed(decoder.step, strict=True)


def hand_written(decoder):
    fixed = torch.zeros(1, 1, dtype=torch.long, device="cuda")
    graph, output = races.captured(lambda: decoder.step(fixed))

    def step(tokens):
        fixed.copy_(tokens)
        graph.replay()
        return output.clone()

    return step


def compiled(decoder):
    torch._dynamo.mark_static_address(decoder.position)
    function = torch.compile(decoder.step, mode="reduce-overhead")

    def step(tokens):
        torch.compiler.cudagraph_mark_step_begin()
        return function(tokens).clone()

    return step


def make_model(options):
    """By default of distilgpt2's shape. Large, untied weights make its tokens vary."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_layer=options.layers,
        n_embd=options.width,
        n_head=options.width // 64,
        vocab_size=options.vocabulary,
        bos_token_id=0,
        eos_token_id=0,
        initializer_range=0.1,
        tie_word_embeddings=False,
    )
    return transformers.GPT2LMHeadModel(config).eval().to("cuda")


class Contender:
    """One way, with a KV cache of its own."""

    def __init__(self, way, model, count):
        self.decoder = static_decoder.Decoder(model, len(PROMPT[0]) + count)
        self.prompt, self.count = torch.tensor(PROMPT).cuda(), count
        self.decoder.step(self.prompt)  # allocates the cache
        self.step = way(self.decoder)

    def stats(self):
        return self.step.stats()

    def run(self):
        return static_decoder.generate(self.decoder, self.step, self.prompt, self.count)


def parse_options(description):
    parser = argparse.ArgumentParser(description=description)
    for name, default in ("layers", 6), ("width", 768), ("vocabulary", 50257), ("tokens", 128):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.layers, options.rounds) < 1 or not 4 <= options.tokens <= 1000:
        parser.error("it needs a layer, a round, and from 4 to 1000 tokens")
    if options.width < 64 or options.width % 64 or options.vocabulary < 64:
        parser.error("the width is a multiple of 64, and the vocabulary at least 64")
    return options


@torch.no_grad()
@torch_values.computed()
def main():
    options = parse_options(__doc__)
    model = make_model(options)
    print(f"GPT-2 with {options.layers} layers of {options.width}, in float32, one token at a time")
    ways = races.Ways(eager, hand_written, graphed, compiled)
    make = functools.partial(Contender, model=model, count=options.tokens)
    races.compete(make, ways, options.rounds, "tokens/s", "tokens")


if __name__ == "__main__":
    main()
