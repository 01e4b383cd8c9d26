"""PyTorch's own kernels are captured. On the stand-in they give no values, so they are counted."""

import warnings

import pytest
import standin as standin_module
import torch
from static_decoder import generate
from torch_decoders import decoder_on_cuda
from torch_helpers import IDIOMS, NO_WARNINGS, RANDOM_OPERATIONS, new

import relaunch

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.fixture
def matrix_products():
    """cuBLAS cannot run on the stand-in, so there matrix products launch PyTorch's own kernels."""
    if not standin_module.find():
        yield
        return

    def product(a, b):
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("mm", product, "CUDA")
            library.impl("bmm", product, "CUDA")
            library.impl("addmm", lambda bias, a, b: bias + product(a, b), "CUDA")
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            yield


@NO_WARNINGS
def test_every_call_runs_its_kernels_once_and_a_hit_is_one_graph_launch(standin, any_torch_stream):
    step, x = relaunch.graphed(lambda x: x.add_(1).mul_(2).relu_()), new()
    torch.cuda.synchronize()
    launches = standin.calls("cuGraphLaunch")
    standin.trace_start()
    assert all(step(x) is x for _ in range(7))
    torch.cuda.synchronize()
    # Older releases fill a generator's state as a capture begins.
    assert len([k for k in standin.trace().splitlines() if "FillFunctor" not in k]) == 3 * 7
    assert standin.calls("cuGraphLaunch") - launches == 6


@NO_WARNINGS
def test_a_transposed_argument_is_copied_by_one_kernel(standin):
    step, x = relaunch.graphed(lambda x: x.clone(), copy=("x",)), new(size=900).view(30, 30).T
    for _ in range(3):
        step(x)
    torch.cuda.synchronize()
    before = standin.kernels_run()
    assert step(x).shape == (30, 30)
    torch.cuda.synchronize()
    assert standin.kernels_run() - before == 2  # in, and back


@NO_WARNINGS
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", IDIOMS)
def test_check_mode_finds_two_captures_of_a_common_operation_alike(matrix_products, mode, name):
    step, arguments = relaunch.graphed(IDIOMS[name], check=2), (new(), new(size=1).zero_().long())
    with mode():
        for _ in range(5):
            step(*arguments)
    assert (step.stats().replays, step.stats().checks, step.stats().mismatches) == (3, 1, 0)


@NO_WARNINGS
@pytest.mark.parametrize("name", RANDOM_OPERATIONS)
def test_a_replay_moves_the_generator_as_far_as_the_eager_kernels_do(name):
    def offsets(function):
        generator = torch.cuda.default_generators[0].manual_seed(0)
        return [(function(x), generator.get_offset())[1] for _ in range(5)]

    x, step = new(0.5, size=64), relaunch.graphed(RANDOM_OPERATIONS[name])
    expected = offsets(RANDOM_OPERATIONS[name])
    assert (offsets(step), len(set(expected)), step.stats().replays) == (expected, 5, 3)


@pytest.mark.filterwarnings("error::relaunch.GraphWarning")
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_check_mode_finds_two_captures_of_a_decoding_step_alike(matrix_products, name):
    decoder, prompt = decoder_on_cuda(name)
    step = relaunch.graphed(decoder.step, copy=("tokens",), check=4)
    generate(decoder, step, prompt, 12)
    assert (step.stats().replays, step.stats().checks, step.stats().mismatches) == (9, 2, 0)


def test_a_replayed_decoding_step_runs_the_kernels_of_an_eager_one(matrix_products, standin):
    decoder, prompt = decoder_on_cuda("gpt2")
    step, token = relaunch.graphed(decoder.step), prompt[:, :1]

    def kernels(function):
        torch.cuda.synchronize()
        standin.trace_start()
        function(token)
        torch.cuda.synchronize()
        return [
            line.split(" args=")[0] for line in standin.trace().splitlines() if " args=" in line
        ]

    with torch.no_grad():
        decoder.step(prompt)
        step.precapture(token)
        eager, replayed = kernels(decoder.step), kernels(step)
    assert len(eager) > 50 and replayed == eager and step.stats().replays == 1


def test_a_tvm_ffi_kernel_allocates_pytorchs_memory_only_on_pytorchs_stream(cuda):
    allocate = relaunch.compile("""
        #include <dlfcn.h>
        #include <relaunch/ffi.h>
        int __tvm_ffi_allocate(void *self, const rln_value *args, int32_t n, rln_value *result) {
          int (*alloc)(const rln_tensor *, rln_object **) = dlsym(0, "TVMFFIEnvTensorAlloc");
          const rln_tensor *like;
          rln_object *made;
          if (rln_value_to_tensor(&args[0], &like) || alloc(like, &made)) return -1;
          rln_object_release(made);
          return 0;
        }
    """).allocate
    x = torch.empty(4, device="cuda")

    def allocations_by_pytorch():
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        allocate(x)
        return torch.cuda.memory_stats()["allocation.all.allocated"] - before

    assert allocations_by_pytorch() == 1
    with torch.cuda.stream(torch.cuda.Stream()):
        assert allocations_by_pytorch() == 1
    with relaunch.Stream(cuda):
        assert allocations_by_pytorch() == 0
