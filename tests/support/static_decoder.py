"""Greedy decoding as an engine writes it by hand, with a static KV cache and no `generate`."""

import inspect
import time

import torch
import transformers


class Decoder:
    """A model and a static KV cache, so that each step runs the same kernels on the same memory."""

    def __init__(self, model, length):
        self.model = model
        self.cache = transformers.StaticCache(config=model.config, max_cache_len=length)
        self.position = torch.zeros(1, dtype=torch.long, device=model.device)
        # Releases of transformers differ in what they call the cache, and in who counts positions.
        parameters = inspect.signature(model.forward).parameters
        self.cache_name = "cache" if "cache" in parameters else "past_key_values"
        self.takes_positions = "cache_position" in parameters

    def reset(self):
        self.cache.reset()
        self.position.zero_()

    def step(self, tokens):
        """Feeds `tokens` and returns the next one. Nothing here reads the device on the host."""
        inputs = {self.cache_name: self.cache}
        if self.takes_positions:
            inputs["cache_position"] = self.position + torch.arange(
                tokens.shape[1], device=tokens.device
            )
            self.position.add_(tokens.shape[1])
        logits = self.model(tokens, use_cache=True, **inputs).logits
        return logits[:, -1].argmax(dim=-1, keepdim=True)


@torch.no_grad()
def generate(decoder, step, prompt, count):
    """Gives `count` tokens, and how many a second `step` made. The prompt is read eagerly."""
    decoder.reset()
    tokens = [decoder.step(prompt)]
    tokens[0].cpu()  # waits for the prompt
    start = time.perf_counter()
    for _ in range(count - 1):
        tokens.append(step(tokens[-1]))
    tokens = torch.cat(tokens, dim=1)[0].tolist()
    return tokens, (count - 1) / (time.perf_counter() - start)
