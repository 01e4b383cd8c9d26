"""use_torch_stream, and PyTorch's devices, streams and tensors as arguments."""

import ctypes
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import relaunch
from relaunch import get_raw_stream, use_torch_stream

pytestmark = pytest.mark.usefixtures("torch_values")

SOURCE = """
#include <relaunch/ffi.h>

void read_stream(const float *x, uint64_t address) {
  *(rln_stream *)address = rln_stream_current((rln_device){RLN_DEVICE_CUDA, 0});
}

int __tvm_ffi_read_stream_packed(void *self, const rln_value *args, int32_t n, rln_value *result) {
  read_stream(NULL, args[1].as.integer);
  return 0;
}

void twice(int64_t n, float *x) {
  for (int64_t i = 0; i < n; i++) x[i] *= 2;
}
"""


@pytest.fixture(scope="module")
def k():
    return relaunch.compile(SOURCE)


def both(index=0):
    """PyTorch's current stream, and ours."""
    return torch.cuda.current_stream(index).cuda_stream, get_raw_stream(f"cuda:{index}")


def stream_seen_by(launcher, tensor):
    seen = ctypes.c_size_t(1)
    launcher(tensor, ctypes.addressof(seen))
    return seen.value


@pytest.mark.parametrize("wrap", [torch.cuda.stream, lambda stream: stream])
def test_python_and_c_read_one_handle(k, wrap):
    stream, x = torch.cuda.Stream(), relaunch.empty(1, "float32", "cuda")
    with use_torch_stream(wrap(stream)) as context:
        assert type(context) is relaunch.TorchStreamContext
        assert {*both(), stream_seen_by(k.read_stream, x)} == {stream.cuda_stream}
    assert both() == (0, 0)


@pytest.mark.parametrize("wrap", [torch.cuda.stream, lambda stream: stream])
def test_tvm_ffi_reads_that_handle_too(k, wrap):
    import tvm_ffi

    stream, x = torch.cuda.Stream(), relaunch.empty(1, "float32", "cuda")
    through_tvm_ffi = tvm_ffi.convert(k.read_stream_packed)
    with use_torch_stream(wrap(stream)):
        assert tvm_ffi.get_raw_stream(tvm_ffi.device("cuda:0")) == stream.cuda_stream
        assert stream_seen_by(through_tvm_ffi, x) == stream.cuda_stream


def test_with_no_argument_it_follows_the_stream_current_at_entry():
    stream, context = torch.cuda.Stream(), use_torch_stream()
    with torch.cuda.stream(stream):
        assert both() == (stream.cuda_stream, 0)
        with context:
            assert both() == (stream.cuda_stream,) * 2
        assert both() == (stream.cuda_stream, 0)


def test_it_nests_with_tvm_ffis():
    import tvm_ffi

    outer, inner = torch.cuda.Stream(), torch.cuda.Stream()
    with use_torch_stream(torch.cuda.stream(outer)):
        with tvm_ffi.use_torch_stream(torch.cuda.stream(inner)):
            assert both() == (inner.cuda_stream,) * 2
        assert both() == (outer.cuda_stream,) * 2


def test_our_launches_go_into_a_graph_of_pytorchs():
    x, y = torch.zeros(3, device="cuda"), torch.zeros(3, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with use_torch_stream(torch.cuda.graph(graph)):
        assert torch.cuda.is_current_stream_capturing()
        relaunch.from_dlpack(y).copy_(x)
    assert both() == (0, 0)
    x.copy_(torch.arange(3.0))
    assert y.tolist() == [0, 0, 0]
    graph.replay()
    assert y.tolist() == [0, 1, 2]


def test_one_context_nests_in_itself_and_is_shared_by_threads():
    stream, inside = torch.cuda.Stream(), threading.Barrier(2)
    shared = use_torch_stream(torch.cuda.stream(stream))

    def visit(own):
        with use_torch_stream(own):
            with shared:
                with shared:
                    inside.wait(30)
                assert both() == (stream.cuda_stream,) * 2
            assert both() == (own.cuda_stream,) * 2
        return both()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(visit, [torch.cuda.Stream(), torch.cuda.Stream()])) == [(0, 0)] * 2


def test_the_device_of_entry_is_the_one_restored(standin):
    stream = torch.cuda.Stream(1)
    with use_torch_stream(torch.cuda.stream(stream)):
        assert relaunch.device(torch.device("cuda")) == relaunch.device("cuda:1")
        torch.cuda.set_device(0)
        assert (both(0), both(1)) == ((0, 0), (stream.cuda_stream,) * 2)
    assert (both(0), both(1), torch.cuda.current_device()) == ((0, 0), (0, 0), 0)
    assert relaunch.device(torch.device("cuda")) == relaunch.device("cuda:0")


def test_both_streams_are_restored_after_a_broken_capture(run_python):
    # In a process of its own, since PyTorch stays damaged.
    run_python(
        """
        import pytest, relaunch, torch
        x = torch.zeros(1, device="cuda")
        with pytest.raises(RuntimeError, match="captur"):
            with relaunch.use_torch_stream(torch.cuda.graph(torch.cuda.CUDAGraph())):
                x.item()
        assert torch.cuda.current_stream().cuda_stream == relaunch.get_raw_stream("cuda") == 0
        """,
        cuda=True,
    )


def test_a_context_that_fails_half_way_in_leaves_both_streams():
    class Failing(torch.cuda.StreamContext):
        def __enter__(self):
            super().__enter__()
            raise OSError("half-way")

    with pytest.raises(OSError, match="half-way"), use_torch_stream(Failing(torch.cuda.Stream())):
        pytest.fail("the block ran")
    assert both() == (0, 0)


def test_pytorchs_context_is_left_if_ours_cannot_be_entered(monkeypatch):
    exits = []

    class Noting(torch.cuda.StreamContext):
        def __exit__(self, kind, *rest):
            exits.append(kind)
            super().__exit__(kind, *rest)

    def fail(stream):
        raise KeyboardInterrupt

    monkeypatch.setattr(relaunch.stream, "use_stream", fail)
    with pytest.raises(KeyboardInterrupt), use_torch_stream(Noting(torch.cuda.Stream())):
        pytest.fail("the block ran")
    assert (both(), exits) == ((0, 0), [KeyboardInterrupt])


def test_an_exception_is_swallowed_only_if_pytorchs_context_says_so():
    class Forgiving(torch.cuda.StreamContext):
        def __exit__(self, *exception):
            super().__exit__(*exception)
            return True

    with use_torch_stream(Forgiving(torch.cuda.Stream())):
        raise KeyError
    with pytest.raises(KeyError), use_torch_stream(torch.cuda.stream(torch.cuda.Stream())):
        raise KeyError
    assert both() == (0, 0)


def test_use_stream_takes_a_torch_stream_and_leaves_pytorchs_alone():
    stream = torch.cuda.Stream()
    with relaunch.use_stream(stream):
        assert both() == (0, stream.cuda_stream)
    with pytest.raises(ValueError, match="use_stream.*use_torch_stream"):
        relaunch.use_raw_stream("cuda", stream)
    with pytest.raises(TypeError, match="not int"):
        use_torch_stream(stream.cuda_stream)


def test_a_torch_device_or_dtype_is_taken_wherever_ours_is():
    assert relaunch.device(torch.device("cpu")) == relaunch.device("cpu:0")
    with relaunch.use_raw_stream(torch.device("cuda:1"), 5):
        assert get_raw_stream("cuda:1") == 5
    t = relaunch.empty(2, torch.bfloat16, torch.device("cuda:0"))
    assert (t.dtype, t.device) == ("bfloat16", relaunch.device("cuda:0"))
    with pytest.raises(ValueError, match="meta"):
        relaunch.device(torch.device("meta"))


@pytest.mark.parametrize("name", ["read_stream", "read_stream_packed"])
def test_a_launcher_given_torch_tensors_gets_pytorchs_stream_unless_ours_is_set(k, name):
    x, stream = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        assert stream_seen_by(k[name], x) == stream.cuda_stream
        assert get_raw_stream("cuda") == 0
        with relaunch.Stream("cuda") as ours:
            assert stream_seen_by(k[name], x) == ours.handle


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tensors_cross_both_ways_without_a_copy(device):
    source = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4).to(device)[1:, ::2]
    t = relaunch.from_dlpack(source)
    assert (t.shape, t.strides, t.dtype) == ((2, 2), (4, 2), "bfloat16")
    back = torch.from_dlpack(t)
    assert (back.data_ptr(), back.stride()) == (source.data_ptr(), source.stride())
    assert torch.from_dlpack(t.to("cpu")).tolist() == [[4, 6], [8, 10]]


def test_a_kernel_takes_cpu_tensors_and_parameters(k):
    x, parameter = torch.ones(4), torch.nn.Parameter(torch.ones(2))
    k.twice(2, x[2:])
    k.twice(2, parameter)
    assert (x.tolist(), parameter.tolist()) == ([1, 1, 2, 2], [2, 2])


def test_memory_stays_when_a_torch_tensor_is_given_other_storage():
    source = np.arange(3.0)
    alive, x = weakref.ref(source), torch.from_numpy(source)
    t = relaunch.from_dlpack(x)
    del source
    x.data = torch.zeros(1)
    assert alive() is not None
    assert t.numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, dtype=torch.complex64).conj(),
        lambda: torch.ones(2, dtype=torch.complex64).conj().imag,
        lambda: torch.ones(2).to_sparse(),
        lambda: torch.ones(2, device="meta"),
    ],
    ids=["conjugate", "negative", "sparse", "meta"],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(make):
    with pytest.raises((BufferError, RuntimeError)):
        relaunch.from_dlpack(make())
