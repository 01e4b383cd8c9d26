"""Times a hand-written decoder, with random weights, in each way of running its step."""

import argparse
import statistics
import sys
import traceback
from typing import NamedTuple

import standin
import static_decoder
import torch
import torch_values
import transformers

import relaunch

PROMPT = [[5, 17, 3, 42]]
COMPILED = "torch.compile"


def eager(decoder):
    return decoder.step


def graphed(decoder):
    return relaunch.graphed(decoder.step, copy=("tokens",), strict=True)


def hand_written(decoder):
    """As in PyTorch's manual: warm up on a side stream, and capture over a fixed input."""
    fixed, side = torch.zeros(1, 1, dtype=torch.long, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        decoder.step(fixed)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = decoder.step(fixed)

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
        self.generate()

    def generate(self):
        return static_decoder.generate(self.decoder, self.step, self.prompt, self.count)


class Result(NamedTuple):
    rate: float  # the median, in tokens a second
    same_tokens: bool | None  # None if they were not compared


def race(contenders, rounds, without_values=()):
    """Times the contenders in turn, prints a row for each, and gives each one's result."""
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(contender.generate())
    expected, results = runs["eager"][0][0], {}
    print(f"\n{'':24}{'tokens/s':>10}{'slowest':>10}{'fastest':>10}{'x eager':>9}  tokens")
    for name, its_runs in runs.items():
        rates = [rate for _, rate in its_runs]
        same = None if name in without_values else all(t == expected for t, _ in its_runs)
        middle = statistics.median(rates)
        results[name] = Result(middle, same)
        speedup = middle / results["eager"].rate
        figures = f"{middle:10.1f}{min(rates):10.1f}{max(rates):10.1f}{speedup:9.2f}"
        verdict = {None: "not compared", True: "the same", False: "DIFFERENT"}[same]
        print(f"{name:24}{figures}  {verdict}")
    print(f"Of eager's {len(expected)} tokens, {len(set(expected))} are distinct.")
    return results


def sum_up(races):
    """Gives the last race in one line, and the faults of all of them.

    torch.compile's fused kernels round in their own way, so other tokens from it are no fault.
    """
    differing = {
        name: None for results in races for name in results if results[name].same_tokens is False
    }
    rates = ", ".join(f"{name} {result.rate:.0f}" for name, result in races[-1].items())
    remark = f"; {COMPILED} gave other tokens" if COMPILED in differing else ""
    faults = [f"{name} gave other tokens" for name in differing if name != COMPILED]
    return f"tokens/s: {rates}{remark}", faults


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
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
    options = parse_options()
    model = make_model(options)
    print(f"GPT-2 with {options.layers} layers of {options.width}, in float32, one token at a time")
    print(f"on {torch.cuda.get_device_name()}; medians of {options.rounds} rounds")

    contenders, failures = {"eager": Contender(eager, model, options.tokens)}, []

    def enter(name, way):
        try:
            contenders[name] = Contender(way, model, options.tokens)
        except Exception:  # the others are still worth timing
            traceback.print_exc()
            failures.append(f"{name} failed")

    enter("hand-written CUDAGraph", hand_written)
    enter("relaunch", graphed)
    # Compiling may use up the time, so the others have a table before it begins.
    races = [race(contenders, options.rounds)]
    enter(COMPILED, compiled)
    if COMPILED in contenders:
        # Triton's kernels give no values on the stand-in.
        races.append(race(contenders, options.rounds, [COMPILED] if standin.find() else []))
        skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
        print(f"torch.compile (reduce-overhead) left {skips} of its graphs without a CUDA graph.")
    if "relaunch" in contenders:
        stats = contenders["relaunch"].step.stats()
        print(f"relaunch replayed {stats.replays} of {stats.calls} steps.")
    line, faults = sum_up(races)
    print("; ".join([*failures, *faults, line]))
    sys.exit(bool(failures or faults))


if __name__ == "__main__":
    main()
