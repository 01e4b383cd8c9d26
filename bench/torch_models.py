"""Graphed PyTorch code against hand-written graphs that do the same, on the CUDA stand-in."""

import contextlib
import gc
import inspect
import itertools
import os
import time
import warnings

from sampling import BUILD, emit, interleave, load_standin, options, row, statement

standin = load_standin()
# Triton links to the driver, and a process that compiled for us would not have it.
os.environ |= {"TRITON_LIBCUDA_PATH": str(BUILD / "standin"), "TORCHINDUCTOR_COMPILE_THREADS": "1"}

import torch  # noqa: E402
import transformers  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import relaunch  # noqa: E402

LAYERS, CAPTURES = (1, 1) if options.quick else (30, 9)
BY_HAND = "static buffers, `replay()` and `clone`"


@contextlib.contextmanager
def without_cublas():
    """It cannot start on the stand-in, so a product of matrices launches one other kernel."""

    def product(a, b, out=None):
        return a.new_ones((*a.shape[:-1], b.shape[-1])) if out is None else out.fill_(1)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name in ("mm", "mm.out", "bmm", "bmm.out"):
                library.impl(name, product, "CUDA")
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            yield


def captured(function):
    """As in PyTorch's manual, but with one warm-up, and without emptying the allocator."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
        graph.capture_begin()
        output = function()
        graph.capture_end()
    torch.cuda.current_stream().wait_stream(side)
    return graph, output


def hits(text, names, graphed, **others):
    """Times `text` with each function as `f`."""
    loops = {side: statement(text, f=f, **names) for side, f in {"ours": graphed, **others}.items()}
    for loop in loops.values():
        loop(8)
    before = graphed.stats()
    standin.drop_graph_launches(True)
    samples = interleave(**loops)
    standin.drop_graph_launches(False)
    after = graphed.stats()
    if after.replays - before.replays != after.calls - before.calls:
        raise RuntimeError(f"the calls were not replayed: {graphed.explain()}")
    return samples


def small_rows():
    def step(x, y, z):
        return torch.addcmul(x, y, z)

    def three():
        return [torch.zeros(4, 8, device="cuda") for _ in range(3)]

    a, b, c = three()
    graph, output = captured(lambda: step(a, b, c))

    def on_fixed(x, y, z):
        graph.replay()
        return output.clone()

    def on_fresh(x, y, z):
        a.copy_(x)
        b.copy_(y)
        c.copy_(z)
        graph.replay()
        return output.clone()

    samples = hits("f(*inputs)", {"inputs": (a, b, c)}, relaunch.graphed(step), peer=on_fixed)
    yield row("PyTorch: 3 fixed tensors, one result (stand-in)", BY_HAND, 0.8, samples)
    # There are more of them than a cache has graphs, so each address is as good as new.
    names = {"inputs": itertools.cycle([three() for _ in range(1000)])}
    samples = hits("f(*next(inputs))", names, relaunch.graphed(step), peer=on_fresh)
    yield row("PyTorch: 3 fresh tensors, one result (stand-in)", BY_HAND, 0.7, samples)


class Llama:
    def __init__(self):
        sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 32}
        config = transformers.LlamaConfig(num_hidden_layers=LAYERS, num_attention_heads=2, **sizes)
        self.model = transformers.LlamaForCausalLM(config).cuda().eval()
        self.cache = transformers.StaticCache(config=config, max_cache_len=16)
        takes_cache = "cache" in inspect.signature(self.model.forward).parameters
        self.cache_name = "cache" if takes_cache else "past_key_values"
        self.inputs = self.new_inputs()
        self.model(**self.inputs)  # This allocates the cache.

    def new_inputs(self):
        tokens, positions = (torch.ones(1, 1, dtype=torch.long, device="cuda") for _ in range(2))
        return {"input_ids": tokens, "position_ids": positions, self.cache_name: self.cache}

    def by_hand(self):
        graph, output = captured(lambda: self.model(**self.inputs))
        tokens, positions = self.inputs["input_ids"], self.inputs["position_ids"]
        logits = output.logits

        def step(input_ids, position_ids, **cache):
            tokens.copy_(input_ids)
            positions.copy_(position_ids)
            graph.replay()
            return logits.clone()

        return step

    def compiled(self):
        function = torch.compile(self.model, mode="reduce-overhead", fullgraph=True)

        def step(**inputs):
            torch.compiler.cudagraph_mark_step_begin()
            return function(**inputs).logits.clone()

        return step


def decode_rows(llama):
    names = {"inputs": itertools.cycle([llama.new_inputs() for _ in range(1000)])}
    name = f"PyTorch: a step of a {LAYERS}-layer Llama, with keywords and a `ModelOutput`"
    graphed = relaunch.graphed(llama.model, guards=False)
    samples = hits("f(**next(inputs))", names, graphed, peer=llama.by_hand())
    yield row(f"{name}, `guards=False` (stand-in)", BY_HAND, 1.0, samples)
    samples = hits("f(**next(inputs))", names, relaunch.graphed(llama.model), peer=llama.compiled())
    if torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError("torch.compile made no CUDA graph, so its time means nothing")
    yield row(f"{name} (stand-in)", '`torch.compile(mode="reduce-overhead")`', 0.25, samples)


class Unchanged(TorchDispatchMode):
    """The least that watching PyTorch's operations from Python can cost."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return operator(*args, **kwargs or {})


def capture_rows(llama):
    def ours():
        graphed = relaunch.graphed(llama.model)
        graphed(**llama.inputs), graphed(**llama.inputs)
        if not graphed.stats().captures:
            raise RuntimeError(f"the step was not captured: {graphed.explain()}")
        return graphed

    def by_hand():
        step = llama.by_hand()
        step(**llama.inputs)
        return step

    def elapsed(function):
        torch.cuda.synchronize()
        gc.collect()
        start = time.perf_counter_ns()
        _kept = function()
        return time.perf_counter_ns() - start

    def watched_by_hand():
        with Unchanged():
            return by_hand()

    samples = {"ours": [], "peer": [], "floor": []}
    for _ in range(CAPTURES):
        samples["peer"].append(elapsed(by_hand))
        samples["ours"].append(elapsed(ours))
        samples["floor"].append(elapsed(watched_by_hand))
    name = f"PyTorch: the warm-up and capture of a {LAYERS}-layer Llama (stand-in)"
    yield row(name, "a warm-up and a `CUDAGraph`", 3, samples)


@torch.no_grad()
@without_cublas()
def rows():
    llama = Llama()
    return [*small_rows(), *capture_rows(llama), *decode_rows(llama)]


if __name__ == "__main__":
    emit(rows())
