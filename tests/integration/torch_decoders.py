"""Tiny transformers models with random weights, and a hand-written decoder for them."""

import torch
import transformers
from static_decoder import Decoder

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
    "mixed": lambda: transformers.Gemma2Config(
        sliding_window=4, head_dim=16, **_COMMON, **_LAYERS, **_HEADS
    ),
    "t5": lambda: transformers.T5Config(
        d_model=32,
        d_ff=32,
        d_kv=16,
        num_layers=2,
        num_heads=2,
        vocab_size=64,
        decoder_start_token_id=0,
    ),
}


def tiny_model(name):
    torch.manual_seed(0)
    kind = transformers.AutoModelForSeq2SeqLM if name == "t5" else transformers.AutoModelForCausalLM
    return kind.from_config(_CONFIGS[name]()).eval()


def decoder_on_cuda(name):
    """Gives the decoder and a prompt."""
    return Decoder(tiny_model(name).cuda(), 16), torch.tensor([[1, 2, 3]]).cuda()
