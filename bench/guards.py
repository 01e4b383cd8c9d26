"""The guards of a 30-layer Llama against those of torch.compile, on the CUDA stand-in."""

import inspect
import sys

from sampling import ROOT, emit, interleave, load_standin, options, require_replays, row, statement

LAYERS = 2 if options.quick else 30


def rows(standin):
    import torch
    import transformers
    from torch._dynamo.eval_frame import _debug_get_cache_entry_list

    import relaunch

    torch.set_grad_enabled(False)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 32}
    config = transformers.LlamaConfig(num_hidden_layers=LAYERS, num_attention_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config).cuda().eval()
    takes_cache = "cache" in inspect.signature(model.forward).parameters
    cache = transformers.StaticCache(config=config, max_cache_len=16)
    arguments = {
        "model": model,
        "tokens": torch.ones(1, 1, dtype=torch.long).cuda(),
        "inputs": {"cache" if takes_cache else "past_key_values": cache},
    }

    def step(model, tokens, inputs):
        return model(tokens, **inputs).logits

    step(**arguments)  # This allocates the cache.
    torch.compile(step, backend="eager", fullgraph=True)(**arguments)
    (compiled,) = _debug_get_cache_entry_list(step.__code__)
    if not compiled.guard_manager.check(arguments):
        raise RuntimeError("torch.compile's guards stopped early, so their time means nothing")

    guarded, unguarded = (relaunch.graphed(step, outputs="reuse", guards=g) for g in (True, False))
    ours, floor = (
        statement("f(model, tokens, inputs)", f=f, **arguments) for f in (guarded, unguarded)
    )
    ours(3), floor(3)
    standin.drop_graph_launches(True)
    peer = statement("check(arguments)", check=compiled.guard_manager.check, arguments=arguments)
    samples = interleave(ours=ours, peer=peer, floor=floor)
    require_replays(guarded), require_replays(unguarded)
    name = f"Python: a whole hit of a {LAYERS}-layer Llama, with its guards (stand-in)"
    yield row(name, "`torch.compile`'s guards alone", 0.25, samples)


if __name__ == "__main__":
    controls = load_standin()
    sys.path.insert(0, str(ROOT / "tests" / "support"))
    import torch_values

    with torch_values.computed():  # The stand-in has no cuBLAS.
        emit(rows(controls))
