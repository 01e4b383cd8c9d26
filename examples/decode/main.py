"""`generate` of a transformers model, as it is and under relaunch.

python examples/decode/main.py --prompt "The heat equation" --tokens 64
"""

import argparse
import sys
import time

import torch
import transformers

import relaunch


def timed_generate(model, inputs, count):
    start = time.perf_counter()
    tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False, eos_token_id=None)
    return tokens[0].tolist(), count / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name, or a folder")
    parser.add_argument("--prompt", default="The fastest way to launch a kernel is")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        model = transformers.AutoModelForCausalLM.from_pretrained(options.model).to(options.device)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {options.model}: {str(error).splitlines()[0]}")
    inputs = tokenizer(options.prompt, return_tensors="pt").to(model.device)
    length, limit = inputs.input_ids.shape[1], getattr(model.config, "max_position_embeddings", 0)
    if not length or options.tokens < 1 or 0 < limit < length + options.tokens:
        parser.error("give a prompt and at least one token, which together fit the model")

    # Each way runs twice, and the second run is timed.
    expected, eager_rate = [timed_generate(model, inputs, options.tokens) for _ in range(2)][-1]
    model = relaunch.transformers.graphed(model)  # This line is all that a program needs.
    tokens, rate = [timed_generate(model, inputs, options.tokens) for _ in range(2)][-1]

    replays = relaunch.transformers.stats(model).replays
    print(tokenizer.decode(tokens), end="\n\n")
    print(f"eager:   {eager_rate:.1f} tokens/s on {model.device}")
    print(f"graphed: {rate:.1f} tokens/s, {replays} steps replayed")
    if tokens != expected:
        sys.exit("the tokens differ from eager's")
    print("the tokens are the same")


if __name__ == "__main__":
    main()
