"""Tiny transformers models with random weights, in the decoder of examples/decode."""

import torch
import transformers
from torch_helpers import example

decode = example("decode")

# Large, untied weights make each token depend on those before it.
_COMMON = {
    "vocab_size": 64,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "initializer_range": 0.3,
    "tie_word_embeddings": False,
}
_LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
_HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1}
_CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, **_COMMON),
    "llama": lambda: transformers.LlamaConfig(**_COMMON, **_LAYERS, **_HEADS),
    "sliding": lambda: transformers.MistralConfig(sliding_window=8, **_COMMON, **_LAYERS, **_HEADS),
}


def tiny_model(name):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(_CONFIGS[name]()).eval()


def decoder_on_cuda(name):
    """Gives the decoder and a prompt."""
    return decode.Decoder(tiny_model(name).cuda(), 16), torch.tensor([[1, 2, 3]]).cuda()
