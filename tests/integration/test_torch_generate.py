"""relaunch.transformers: a model's own `generate` replays, and gives what it gave before."""

import copy
import gc
import pickle
import threading
import weakref

import pytest
import torch
import transformers
from torch_decoders import tiny_model
from torch_helpers import warns

import relaunch
from relaunch._adapters.transformers import layout, steps

pytestmark = [
    pytest.mark.filterwarnings("error::relaunch.GraphWarning"),
    pytest.mark.usefixtures("torch_values"),
]

SCORES = {"return_dict_in_generate": True, "output_logits": True}


def prompts(rows, length, padded=0, on_the_right=False):
    ids, mask = torch.randint(1, 64, (rows, length)), torch.ones(rows, length, dtype=torch.long)
    mask[0, slice(length - padded, None) if on_the_right else slice(padded)] = 0
    return {"input_ids": ids.cuda(), "attention_mask": mask.cuda()}


def generate(model, inputs, count=5, **options):
    """The tokens, and the logits from which each was chosen."""
    options = {"eos_token_id": None, "pad_token_id": 0, **SCORES, **options}
    output = model.generate(**inputs, max_new_tokens=count, **options)
    return output.sequences.cpu(), torch.stack(output.logits).cpu()


def same_as_before(model, program):
    """Runs `program(model)` before and after the model is graphed, and gives its statistics."""

    def run(model):
        torch.manual_seed(1)
        return list(program(model))

    expected = run(copy.deepcopy(model))
    assert expected and relaunch.transformers.graphed(model) is model
    torch.testing.assert_close(run(model), expected, rtol=1e-4, atol=1e-4)
    return relaunch.transformers.stats(model)


@pytest.mark.parametrize("name", ["gpt2", "llama", "sliding", "mixed", "t5"])
def test_prompts_and_batches_of_different_sizes_share_a_graph(name):
    def program(model):
        for rows, length, padded in (3, 5, 2), (4, 11, 0), (3, 1, 0):
            inputs = prompts(rows, length, padded, name == "t5")
            yield generate(model, inputs, do_sample=rows == 4)
        yield generate(model, {"input_ids": prompts(4, 7)["input_ids"]}, do_sample=True)

    stats = same_as_before(tiny_model(name).cuda(), program)
    assert (stats.calls, stats.captures, stats.replays) == (16, 1, 14)


@pytest.mark.downloads
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2", "google-t5/t5-small"]
)
def test_a_pretrained_model_generates_the_same_tokens(name):
    is_t5 = "t5" in name
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.padding_side = "right" if is_t5 else "left"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = ["translate English to German: The house is small.", "One, two,", "Water boils at"]

    def program(model):
        for batch, do_sample in (texts, False), ([*texts[1:], "A cat", "It is"], True):
            inputs = tokenizer(batch, return_tensors="pt", padding=True).to("cuda")
            tokens = model.generate(**inputs, max_new_tokens=4, do_sample=do_sample).cpu()
            assert len(set(tokens[:, -4:].flatten().tolist())) > 4
            yield tokens

    stats = same_as_before(kind.from_pretrained(name, dtype=torch.float32).cuda(), program)
    assert (stats.captures, stats.replays) == (1, 4)


@pytest.mark.parametrize("name", ["llama", "sliding"])
def test_the_cache_grows_to_the_next_size(name, monkeypatch):
    monkeypatch.setattr(layout, "_LEAST_LENGTH", 8)
    stats = same_as_before(
        tiny_model(name).cuda(), lambda model: [generate(model, prompts(2, 4, 1), 16)]
    )
    assert (stats.captures, stats.replays) == (3, 9)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sliding", {"num_beams": 3}),
        ("t5", {"num_beams": 3}),
        ("t5", {"do_sample": True, "num_return_sequences": 2, "top_p": 0.9}),
        ("sliding", {"repetition_penalty": 1.5, "eos_token_id": [*range(12)], "min_new_tokens": 4}),
    ],
)
def test_other_ways_of_choosing_tokens_replay(name, options):
    def program(model):
        yield generate(model, prompts(2, 6, 2, name == "t5"), 6, **options)

    assert same_as_before(tiny_model(name).cuda(), program).replays >= 1


@pytest.mark.parametrize("options", [{"guidance_scale": 2.0}, {"prompt_lookup_num_tokens": 2}])
def test_calls_of_the_model_that_are_no_plain_steps_still_work(options):
    def program(model):
        yield generate(model, {"input_ids": prompts(1, 3)["input_ids"].repeat(1, 2)}, 8, **options)

    assert same_as_before(tiny_model("llama").cuda(), program).replays >= 1


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize("name", ["llama", "sliding"])
def test_a_cache_that_the_caller_keeps_is_its_own_and_can_be_continued(name):
    def program(model):
        caches = [transformers.DynamicCache(config=model.config) for _ in range(2)]
        chats = [prompts(1, 3)["input_ids"] for _ in caches]
        for turn in range(4):
            cache, chat = caches[turn % 2], chats[turn % 2]
            tokens, logits = generate(model, {"input_ids": chat}, past_key_values=cache)
            chats[turn % 2] = torch.cat([tokens, tokens[:, :2]], dim=1).cuda()
            assert type(cache.layers[0]).__module__ == "transformers.cache_utils"
            yield logits, cache.get_seq_length(), cache.layers[-1].values.cpu()

    assert same_as_before(tiny_model(name).cuda(), program).replays == 14


def test_a_change_to_the_model_or_the_mode_is_followed():
    def program(model):
        inputs = prompts(1, 4)
        with torch.inference_mode():
            yield generate(model, inputs)
        yield generate(model, inputs)
        model.model.norm.variance_epsilon = 1.0
        yield generate(model, inputs)
        model.lm_head.weight.data = model.lm_head.weight.data.flip(0)
        yield generate(model, inputs)
        yield generate(model.double(), inputs)

    assert same_as_before(tiny_model("llama").cuda(), program).replays == 10


def test_a_hook_sees_the_real_batch():
    def program(model):
        steering = torch.randn(3, 1, 32).cuda()
        model.model.norm.register_forward_hook(lambda module, args, output: output + steering)
        yield generate(model, prompts(3, 4))

    assert same_as_before(tiny_model("llama").cuda(), program).replays == 2


def test_threads_generate_at_the_same_time():
    model, inputs, results = tiny_model("llama").cuda(), [prompts(1, 3), prompts(1, 5)], {}
    expected = {index: generate(model, each) for index, each in enumerate(inputs)}
    relaunch.transformers.graphed(model)
    turn, barrier = threading.Lock(), threading.Barrier(2, timeout=60)

    def take_turns(tokens, scores):
        # The stand-in's values are computed in Python, and so for one thread at a time.
        torch.cuda.synchronize()
        turn.release()
        barrier.wait()
        turn.acquire()
        return scores

    def work(index):
        with turn:
            results[index] = generate(model, inputs[index], logits_processor=[take_turns])

    threads = [threading.Thread(target=work, args=[index]) for index in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
    assert relaunch.transformers.stats(model).replays == 4


def fail_with_a_static_cache(model):
    def check(module, args, inputs):
        caches = [each for each in inputs.values() if isinstance(each, transformers.Cache)]
        if caches[0].is_compileable:
            raise NotImplementedError("not this cache")

    model.model.layers[1].register_forward_pre_hook(check, with_kwargs=True)


UNSUPPORTED = {
    "no cache": (None, {"use_cache": False}),
    "StaticCache": (None, {"cache_implementation": "static", "disable_compile": True}),
    "output_hidden_states": (None, {"output_hidden_states": True}),
    "not this cache": (fail_with_a_static_cache, {}),
    "can use a static cache": (lambda model: setattr(model, "_can_compile_fullgraph", False), {}),
}


@pytest.mark.parametrize("text", UNSUPPORTED)
def test_what_cannot_be_replayed_warns_once_and_runs_as_before(text):
    change, options = UNSUPPORTED[text]

    def program(model):
        if change:
            change(model)
        return [generate(model, prompts(1, 4), **options) for _ in range(2)]

    with warns(text) as caught:
        stats = same_as_before(tiny_model("llama").cuda(), program)
    assert (sum(text in str(each.message) for each in caught), stats.replays) == (1, 0)
    assert stats.eager >= 8


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_generates_with_its_own_weights(duplicate):
    plain, inputs = tiny_model("llama").cuda(), prompts(1, 4)
    model = relaunch.transformers.graphed(copy.deepcopy(plain))
    generate(model, inputs)
    other = duplicate(model)
    for each in other, plain:
        each.lm_head.weight.data.neg_()
    torch.testing.assert_close(generate(other, inputs), generate(plain, inputs))
    assert relaunch.transformers.stats(other).replays == 2
    assert list(model.state_dict()) == list(plain.state_dict())


def test_memory_is_bounded_and_goes_with_clear_and_with_the_model(monkeypatch):
    monkeypatch.setattr(steps, "_ALWAYS_KEPT_BYTES", 0)
    monkeypatch.setattr(steps, "_MAX_SHARES", 1)
    model = relaunch.transformers.graphed(tiny_model("llama").cuda())
    for rows in 1, 2, 4:
        generate(model, prompts(rows, 3))
    gc.collect()
    stats = relaunch.transformers.stats(model)
    assert (stats.captures, stats.graphs) == (3, 1)
    relaunch.transformers.clear(model)
    assert relaunch.transformers.stats(model).bytes == 0
    generate(model, prompts(1, 3))
    weights = weakref.ref(model.lm_head.weight.untyped_storage())
    torch.cuda.synchronize()
    del model
    gc.collect()
    assert weights() is None


def test_other_objects_get_a_clear_error():
    with pytest.raises(TypeError, match="a Linear is no GenerationMixin"):
        relaunch.transformers.graphed(torch.nn.Linear(1, 1))
    with pytest.raises(TypeError, match="not from relaunch.transformers.graphed"):
        relaunch.transformers.stats(tiny_model("llama"))
