"""examples/decode, and a decoder that is written by hand, give the tokens of the eager run."""

import sys

import pytest
import tokenizers
import torch
import transformers
from static_decoder import generate
from torch_decoders import decoder_on_cuda, tiny_model
from torch_helpers import example, warns

import relaunch

REPLAYS = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["main.py", *arguments])
    example("decode").main()


def generated_by_transformers(name, prompt, count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    inputs = tokenizer(prompt, return_tensors="pt")
    return tokenizer.decode(model.generate(**inputs, max_new_tokens=count, eos_token_id=None)[0])


@pytest.mark.downloads
def test_distilgpt2_decodes_what_transformers_generates(monkeypatch, capsys):
    prompt = "The heat equation"
    with warns("on cpu"):
        run_example(monkeypatch, "--device=cpu", f"--prompt={prompt}", "--tokens=8")
    output = capsys.readouterr().out
    assert output.startswith(generated_by_transformers("distilbert/distilgpt2", prompt, 8) + "\n")
    assert output.count("tokens/s") == 2 and "the tokens are the same" in output


@pytest.fixture
def saved_model(tmp_path):
    """A folder with a tiny GPT-2, whose tokens are 64 single characters."""
    characters = {chr(ord("0") + number): number for number in range(64)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(characters, merges=[]))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    tiny_model("gpt2").save_pretrained(tmp_path)
    return tmp_path


@REPLAYS
def test_on_cuda_it_replays_and_decodes_what_transformers_generates_on_the_cpu(
    torch_values, saved_model, monkeypatch, capsys
):
    run_example(monkeypatch, f"--model={saved_model}", "--prompt=HEAT", "--tokens=10")
    output = capsys.readouterr().out
    expected = generated_by_transformers(saved_model, "HEAT", 10)
    assert len(set(expected[4:])) > 3
    assert output.startswith(expected + "\n")
    assert "16 steps replayed" in output and "the tokens are the same" in output


def test_a_folder_with_no_model_gets_one_line(monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match=r"^cannot load [^\n]*$"):
        run_example(monkeypatch, "--device=cpu", f"--model={tmp_path}")


@REPLAYS
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_replayed_step_gives_eagers_tokens_for_each_prompt(torch_values, name):
    decoder, first = decoder_on_cuda(name)
    step = relaunch.graphed(decoder.step, copy=("tokens",))
    for prompt in (first, torch.tensor([[9, 8, 7, 6, 5]]).cuda()):
        tokens, _ = generate(decoder, step, prompt, 8)
        assert tokens == generate(decoder, decoder.step, prompt, 8)[0]
        assert len(set(tokens)) > 2
    assert (step.stats().captures, step.stats().replays) == (1, 12)


def test_a_cache_that_counts_on_the_host_is_refused_and_its_count_stays_right(torch_values):
    decoder, prompt = decoder_on_cuda("sliding")
    step = relaunch.graphed(decoder.step, copy=("tokens",))
    with warns("cumulative_length"):
        tokens, _ = generate(decoder, step, prompt, 4)
    assert (decoder.cache.get_seq_length(), step.stats().replays) == (6, 0)
    assert tokens == generate(decoder, decoder.step, prompt, 4)[0]
