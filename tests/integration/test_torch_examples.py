"""examples/decode and examples/tensor_parallel, and ranks that share a collective."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import transformers
from torch_helpers import without_cublas

import relaunch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / name / "main.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def decode():
    return example("decode")


def run_decode(decode, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["main.py", "--device", "cpu", *arguments])
    decode.main()


def test_distilgpt2_decodes_what_transformers_generates(decode, monkeypatch, capsys):
    name, prompt = "distilbert/distilgpt2", "The heat equation"
    with pytest.warns(relaunch.GraphWarning, match="on the CPU"):
        run_decode(decode, monkeypatch, "--prompt", prompt, "--tokens", "8")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8)
    output = capsys.readouterr().out
    assert output.startswith(tokenizer.decode(tokens[0]) + "\n")
    assert output.count("tokens/s") == 2 and "the tokens are the same" in output


def test_a_folder_with_no_model_gets_one_line(decode, monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match=r"^cannot load [^\n]*$"):
        run_decode(decode, monkeypatch, "--model", str(tmp_path))


SMALL = {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": 0}
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1}
CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, **SMALL),
    "llama": lambda: transformers.LlamaConfig(**SMALL, **LAYERS, **HEADS),
    "sliding": lambda: transformers.MistralConfig(sliding_window=8, **SMALL, **LAYERS, **HEADS),
}


def decoder_on_cuda(decode, name):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]()).cuda().eval()
    return decode.Decoder(model, 16), torch.tensor([[1, 2, 3]]).cuda()


@pytest.mark.filterwarnings("error::relaunch.GraphWarning")
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_decoding_step_replays_on_cuda(decode, cuda, on_gpu, name):
    decoder, prompt = decoder_on_cuda(decode, name)
    step = relaunch.graphed(decoder.step, copy=("tokens",), check=4)
    with without_cublas(on_gpu):
        tokens, _ = decode.generate(decoder, step, prompt, 12)
        # The stand-in runs no kernel of PyTorch's, so its tokens mean nothing.
        assert not on_gpu or tokens == decode.generate(decoder, decoder.step, prompt, 12)[0]
    assert (step.stats().replays, step.stats().checks, step.stats().mismatches) == (9, 2, 0)


def test_a_replayed_step_runs_the_kernels_of_an_eager_one(decode, standin):
    decoder, prompt = decoder_on_cuda(decode, "gpt2")
    step, token = relaunch.graphed(decoder.step), prompt[:, :1]

    def kernels(function):
        torch.cuda.synchronize()
        standin.trace_start()
        function(token)
        torch.cuda.synchronize()
        return [
            line.split(" args=")[0] for line in standin.trace().splitlines() if " args=" in line
        ]

    with without_cublas(False), torch.no_grad():
        decoder.step(prompt)
        step.precapture(token)
        eager, replayed = kernels(decoder.step), kernels(step)
    assert len(eager) > 50 and replayed == eager and step.stats().replays == 1


def test_a_cache_that_counts_on_the_host_is_refused_and_its_count_stays_right(decode, cuda, on_gpu):
    decoder, prompt = decoder_on_cuda(decode, "sliding")
    step = relaunch.graphed(decoder.step, copy=("tokens",))
    with without_cublas(on_gpu), pytest.warns(relaunch.GraphWarning, match="cumulative_length"):
        decode.generate(decoder, step, prompt, 4)
    assert (decoder.cache.get_seq_length(), step.stats().replays) == (6, 0)


def torchrun(script, *arguments):
    """Two ranks, which meet on the loopback interface. Gives their lines."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    done = subprocess.run(
        [*launcher, "--local-addr=127.0.0.1", "--nproc-per-node=2", script, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return sorted(done.stdout.splitlines())


def test_two_ranks_over_gloo_equal_one():
    assert torchrun(EXAMPLES / "tensor_parallel/main.py", "--cpu") == [
        f"rank {rank} of 2 on cpu: 4 captures, 40 replays, 0 eager; "
        "40 of 40 results equal one rank's"
        for rank in range(2)
    ]


DIFFERENT_HISTORIES = """
import sys
import pytest, torch, torch.distributed as dist, relaunch

dist.init_process_group("gloo")
rank, reductions = dist.get_rank(), []
add = relaunch.compile("void add(const float *x, float *y) { *y += *x; }").add

@relaunch.eager
def all_reduce(y, alone):
    if not alone:
        reductions.append(dist.all_reduce(y))

@relaunch.graphed(strict=True, max_graphs=4)
def step(x, y, alone=False):
    add(x, y)
    all_reduce(y, alone)

x, y = torch.full((1,), rank + 1.0), torch.zeros(1)
if rank:  # this one has filled its cache with work of its own
    others = [torch.zeros(1) for _ in range(4)]
    for other in others * 3:
        step(x, other, True)
step.precapture(x, y)
step.seal()
before = step.stats()
for _ in range(5):
    step(x, y)
    if rank:  # a call that would leave the graphs raises before it reaches the collective
        with pytest.raises(relaunch.NotReplayedError, match="sealed"):
            step(x, y.clone())
after = step.stats()
step.clear()
dist.destroy_process_group()
counts = len(reductions), after.replays - before.replays, after.captures - before.captures
sys.stdout.write(f"{y.item()} {counts}\\n")
"""


def test_ranks_with_different_histories_stay_in_step(tmp_path):
    (tmp_path / "ranks.py").write_text(DIFFERENT_HISTORIES)
    assert torchrun(tmp_path / "ranks.py") == ["189.0 (6, 5, 0)"] * 2


@pytest.fixture
def one_rank(on_gpu, monkeypatch):
    """NCCL cannot run on the stand-in; PyTorch's fake back end takes the same way to it."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    backend = "nccl" if on_gpu else "fake"
    dist.init_process_group(
        f"cpu:gloo,cuda:{backend}", store=dist.HashStore(), rank=0, world_size=1
    )
    yield
    dist.destroy_process_group()


def test_on_cuda_the_collective_is_inside_the_graph(cuda, on_gpu, one_rank):
    tensor_parallel, device = example("tensor_parallel"), torch.device("cuda", 0)
    with without_cublas(on_gpu):
        stats, wrong = tensor_parallel.serve(tensor_parallel.Shard(0, 1, device), device, 8)
    assert (stats.captures, stats.replays, stats.eager) == (4, 8, 0)
    assert not on_gpu or not wrong


def test_a_host_collective_that_is_no_break_is_refused(one_rank):
    step, x = relaunch.graphed(lambda x: dist.all_reduce(x)), torch.ones(1)
    with pytest.warns(relaunch.GraphWarning, match="allreduce_ on the CPU"):
        step(x)
