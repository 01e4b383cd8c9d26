"""Times the decoder of examples/decode, with random weights, in each way of running its step."""

import argparse
import runpy
import statistics
import sys
import traceback
from pathlib import Path

import torch
import transformers

import relaunch

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/decode/main.py"))
PROMPT = [[5, 17, 3, 42]]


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


def avoid_cublas():
    """Gives a library that must be kept, in which matrix products are sums of plain products."""

    def product(a, b, *, out=None):
        return torch.sum(a.unsqueeze(-1) * b.unsqueeze(-3), dim=-2, out=out)

    def biased(bias, a, b, *, beta=1, alpha=1, out=None):
        return torch.add(beta * bias, product(a, b), alpha=alpha, out=out)

    library = torch.library.Library("aten", "IMPL")
    for name, function in {"mm": product, "bmm": product, "addmm": biased}.items():
        library.impl(name, function, "CUDA")
        library.impl(f"{name}.out", function, "CUDA")
    return library


class Contender:
    """One way, with a KV cache of its own."""

    def __init__(self, way, model, count):
        self.decoder = EXAMPLE["Decoder"](model, len(PROMPT[0]) + count)
        self.prompt, self.count = torch.tensor(PROMPT).cuda(), count
        self.decoder.step(self.prompt)  # allocates the cache
        self.step = way(self.decoder)
        self.generate()

    def generate(self):
        return EXAMPLE["generate"](self.decoder, self.step, self.prompt, self.count)


def race(contenders, rounds, compares):
    """Prints a row for each, timed in turn, and gives the names of those that differ from eager."""
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(contender.generate())
    expected, differing = runs["eager"][0][0], []
    eager_rate = statistics.median(rate for _, rate in runs["eager"])
    print(f"\n{'':24}{'tokens/s':>10}{'slowest':>10}{'fastest':>10}{'x eager':>9}  tokens")
    for name, results in runs.items():
        rates = [rate for _, rate in results]
        same = all(tokens == expected for tokens, _ in results)
        if compares and not same:
            differing.append(name)
        verdict = "not compared" if not compares else "the same" if same else "DIFFERENT"
        middle = statistics.median(rates)
        figures = f"{middle:10.1f}{min(rates):10.1f}{max(rates):10.1f}{middle / eager_rate:9.2f}"
        print(f"{name:24}{figures}  {verdict}")
    if compares:
        print(f"Of eager's {len(expected)} tokens, {len(set(expected))} are distinct.")
    return differing


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("layers", 6), ("width", 768), ("vocabulary", 50257), ("tokens", 128):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.layers, options.rounds) < 1 or not 4 <= options.tokens <= 1000:
        parser.error("it needs a layer, a round, and from 4 to 1000 tokens")
    if options.width < 64 or options.width % 64 or options.vocabulary < 64:
        parser.error("the width is a multiple of 64, and the vocabulary at least 64")
    # The stand-in runs neither cuBLAS nor PyTorch's kernels, so there the tokens mean nothing.
    on_gpu = "stand-in" not in torch.cuda.get_device_name()
    _library = None if on_gpu else avoid_cublas()
    model = make_model(options)
    print(f"GPT-2 with {options.layers} layers of {options.width}, in float32, one token at a time")
    print(f"on {torch.cuda.get_device_name()}; medians of {options.rounds} rounds")

    contenders, faults = {"eager": Contender(eager, model, options.tokens)}, []

    def enter(name, way):
        try:
            contenders[name] = Contender(way, model, options.tokens)
        except Exception:  # the others are still worth timing
            traceback.print_exc()
            faults.append(f"{name} failed")

    enter("hand-written CUDAGraph", hand_written)
    enter("relaunch", graphed)
    # Compiling may use up the time, so the others have a table before it begins.
    faults += [f"{name} gave other tokens" for name in race(contenders, options.rounds, on_gpu)]
    enter("torch.compile", compiled)
    if "torch.compile" in contenders:
        race(contenders, options.rounds, on_gpu)  # its fused kernels round in their own way
        skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
        print(f"torch.compile (reduce-overhead) left {skips} of its graphs without a CUDA graph.")
    if faults:
        sys.exit("; ".join(faults))
    stats = contenders["relaunch"].step.stats()
    print(f"relaunch replayed {stats.replays} of {stats.calls} steps")


if __name__ == "__main__":
    main()
